"""The `kafka` section."""

from typing import Annotated

from pydantic import StringConstraints, field_validator

from rollbook.schemas.section import Section


class KafkaConfig(Section):
    bootstrap: str = "127.0.0.1:9092"
    prefix: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "rollbook"

    @field_validator("bootstrap")
    @classmethod
    def _hosts_with_ports(cls, bootstrap: str) -> str:
        addresses = [address.strip() for address in bootstrap.split(",")]
        for address in addresses:
            host, _, port = address.rpartition(":")
            if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
                raise ValueError(f"expected HOST:PORT, or several with commas between them, not {address!r}")
        return ",".join(addresses)
