"""The `monitoring` section."""

from typing import Annotated, Literal

from pydantic import Field

from rollbook.schemas.sections.base import Seconds, Section


class MonitoringConfig(Section):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address for `port`. There is no authentication."""
    port: Annotated[int, Field(ge=0, le=65535, strict=True)] | None = None
    """Where metrics and health are served. 0 picks a free one, and without any they are not served."""
    lag_seconds: Seconds = 5.0
    """How often lag is measured."""
    stall_seconds: Seconds = 120.0
    """How long the event loop may stand still before `/healthz` fails."""
    log_format: Literal["text", "json"] = "text"
    """`json` writes one object a line."""
