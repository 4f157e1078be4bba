"""The `monitoring` section."""

from typing import Annotated, Literal

from pydantic import Field

from rollbook.schemas.sections.base import Seconds, Section


class MonitoringConfig(Section):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535, strict=True)] | None = None
    lag_seconds: Seconds = 5.0
    stall_seconds: Seconds = 120.0
    log_format: Literal["text", "json"] = "text"
