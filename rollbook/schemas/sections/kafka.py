"""The `kafka` section. It names where secrets are, and its errors repeat nothing that might be one."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, field_validator, model_validator

from rollbook.schemas.secrets import withheld_variable
from rollbook.schemas.sections.base import Count, Seconds, Section


def _text(value: object) -> object:
    if not isinstance(value, str):
        raise ValueError("should be the name of an environment variable, not the password itself")
    return value


SecretVariable = Annotated[str, AfterValidator(withheld_variable), BeforeValidator(_text)]
_Replicas = Annotated[Count, Field(lt=2**15)]
_Wait = Annotated[Seconds, Field(le=86_400)]


def _keys_without_inline(secret: str, section: object) -> object:
    if not isinstance(section, dict | Section):
        raise ValueError("should be keys with values")
    if isinstance(section, dict) and secret in section:
        raise ValueError(f"may not hold the `{secret}` itself; give `{secret}_env` or `{secret}_file`")
    return section


class TlsConfig(Section):
    ca_file: Path | None = None
    """The only authorities to trust, as PEM or DER. The broker's name is always checked against its certificate."""
    cert_file: Path | None = None
    """A client certificate, as PEM."""
    key_file: Path | None = None
    """Its key, unless that is in `cert_file`."""
    key_password_env: SecretVariable | None = None
    """The variable that holds an encrypted key's password."""
    key_password_file: Path | None = None
    """Or the file that does."""

    @model_validator(mode="after")
    def _key_has_its_certificate(self) -> Self:
        if self.cert_file is None and (self.key_file or self.key_password_env or self.key_password_file):
            raise ValueError("has a key, but no `cert_file`")
        if self.key_password_env and self.key_password_file:
            raise ValueError("takes `key_password_env` or `key_password_file`, not both")
        return self


class SaslConfig(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    """Kerberos and OAuth are not supported."""
    username: Annotated[str, StringConstraints(min_length=1)]
    """The user to log in as."""
    password_env: SecretVariable | None = None
    """The variable that holds the password. Give this or `password_file`, and never the password itself."""
    password_file: Path | None = None
    """The file that holds the password. It is read again on reconnecting, so it can be renewed."""

    @field_validator("mechanism", mode="before")
    @classmethod
    def _in_any_case(cls, mechanism: object) -> object:
        return mechanism.upper() if isinstance(mechanism, str) else mechanism

    @model_validator(mode="after")
    def _has_one_password(self) -> Self:
        if (self.password_env is None) == (self.password_file is None):
            raise ValueError("needs one of `password_env` and `password_file`")
        return self


class KafkaConfig(Section):
    bootstrap: str = "127.0.0.1:9092"
    """Brokers as `HOST:PORT`, with commas between them."""
    prefix: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "rollbook"
    """What the names of topics and groups start with."""
    tls: TlsConfig | None = None
    """Encrypts the connections. `true` trusts the system's authorities."""
    sasl: SaslConfig | None = None
    """The login. It works with or without `tls`."""
    replicas: _Replicas | None = None
    """Copies of each topic that Rollbook makes. By default 3, or all of fewer brokers."""
    min_insync_replicas: _Replicas | None = None
    """How many of them must have a record before it counts as written. By default 2 of three or more, else 1."""
    connect_timeout: _Wait = 20.0
    """Seconds to wait for a broker's first answer."""
    timeout: _Wait = 60.0
    """Seconds for which a read or a write waits out a broker's fault."""

    @field_validator("bootstrap")
    @classmethod
    def _hosts_with_ports(cls, bootstrap: str) -> str:
        if "@" in bootstrap:
            raise ValueError("should hold no user or password; `kafka.sasl` is for those")
        addresses = [address.strip() for address in bootstrap.split(",")]
        for address in addresses:
            host, _, port = address.rpartition(":")
            if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
                raise ValueError(f"expected HOST:PORT, or several with commas between them, not {address!r}")
        return ",".join(addresses)

    @field_validator("tls", mode="before")
    @classmethod
    def _tls_is_on_or_off(cls, tls: object) -> object:
        if tls is None:  # or a slip of indentation would quietly send everything in the clear
            raise ValueError("is empty; say `true` to trust the system's authorities, or give a `ca_file`")
        if isinstance(tls, bool):
            return {} if tls else None
        return _keys_without_inline("key_password", tls)

    @field_validator("sasl", mode="before")
    @classmethod
    def _sasl_holds_no_password(cls, sasl: object) -> object:
        return _keys_without_inline("password", sasl)

    @model_validator(mode="after")
    def _enough_replicas(self) -> Self:
        if (self.min_insync_replicas or 1) > (self.replicas or 3):
            raise ValueError(f"`min_insync_replicas` cannot be above `replicas`, which is {self.replicas or 3}")
        return self
