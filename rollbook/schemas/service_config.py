"""One entry of the `services` section: an HTTP server of tools and rewards, as NeMo Gym's resources servers are."""

from rollbook.schemas.section import Section


class ServiceConfig(Section):
    url: str
    tools: list[str] | None = None  # None is any tool that a row describes
