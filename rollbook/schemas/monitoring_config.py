"""The `monitoring` section."""

from rollbook.schemas.section import Section


class MonitoringConfig(Section):
    pass
