"""From the `tls` and `sasl` sections to what aiokafka connects with."""

import logging
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollbook.schemas.errors import ConfigurationError, InputError
from rollbook.schemas.files.paths import expanded
from rollbook.schemas.files.text import encoding_of, read_bytes, read_text
from rollbook.schemas.secrets import variable_in_words
from rollbook.schemas.sections.kafka import KafkaConfig, TlsConfig

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----", re.ASCII)


def _holds_no_login(record: logging.LogRecord) -> bool:
    arguments = record.args if isinstance(record.args, tuple) else ()
    return not any(type(argument).__name__.startswith("SaslAuthenticate") for argument in arguments)


# At the level DEBUG, which a trainer may choose for its whole process, aiokafka logs each request whole.
logging.getLogger("aiokafka.conn").addFilter(_holds_no_login)


def credentials(config: KafkaConfig, folder: Path) -> dict[str, Any]:
    """Paths are relative to `folder`. Raises ConfigurationError."""
    found: dict[str, Any] = {"security_protocol": "SSL" if config.tls else "PLAINTEXT"}
    if config.tls:
        found["ssl_context"] = _tls_context(config.tls, folder)
    if sasl := config.sasl:
        found |= {
            "security_protocol": f"SASL_{found['security_protocol']}",
            "sasl_mechanism": sasl.mechanism,
            "sasl_plain_username": sasl.username,
            "sasl_plain_password": _password("sasl.password", sasl.password_env, sasl.password_file, folder),
        }
    return found


@contextmanager
def _setting(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ConfigurationError(f"kafka.{key}: {error}") from None


def _located(file: Path, folder: Path) -> Path:
    return folder / expanded(file)


def _password(key: str, variable: str | None, file: Path | None, folder: Path) -> str | None:
    """Spaces can be part of it. The line ends that an editor or `echo` adds cannot."""
    if variable is not None:
        key, source, text = f"{key}_env", variable_in_words(variable), os.environ.get(variable, "")
    elif file is not None:
        with _setting(key := f"{key}_file"):
            source, text = str(path := _located(file, folder)), read_text(path)
    else:
        return None
    with _setting(key):
        if not (password := text.removeprefix("\ufeff").strip("\r\n")):
            raise InputError(f"{source} is {'not set, or is ' if variable else ''}empty")
        if re.search("[\0\r\n\ud800-\udfff]", password):
            raise InputError(f"{source} should hold the password alone, as one line of UTF-8")
    return password


def _tls_context(tls: TlsConfig, folder: Path) -> ssl.SSLContext:
    with _setting("tls.ca_file"):
        context = _trusting(_located(tls.ca_file, folder)) if tls.ca_file else ssl.create_default_context()
    if tls.cert_file is None:
        return context
    certificate, key = _located(tls.cert_file, folder), _located(tls.key_file or tls.cert_file, folder)
    password = _password("tls.key_password", tls.key_password_env, tls.key_password_file, folder)

    def unlock() -> str:  # without this, OpenSSL would ask on the terminal
        if password is None:
            raise InputError(f"{key} is encrypted; give `key_password_env` or `key_password_file`")
        return password

    with _setting("tls"):
        for file, label in ((certificate, "CERTIFICATE"), (key, "PRIVATE KEY")):
            if f"{label}-----".encode() not in read_bytes(file):
                raise InputError(f"{file} has no {label.lower()} in the PEM format, as ASCII or UTF-8 text")
        try:
            context.load_cert_chain(certificate, key, unlock)
        except (ssl.SSLError, ValueError) as error:
            if "MISMATCH" in str(error) or "NO_CERTIFICATE_ASSIGNED" in str(error):
                raise InputError(f"{key} is not the key of {certificate}") from None
            cause = "the key's password is wrong, or a file is damaged" if password else "a file is damaged"
            raise InputError(f"{certificate} and {key} cannot be loaded: {cause}") from None
    return context


def _trusting(file: Path) -> ssl.SSLContext:
    """Only this file's authorities. Python's own reader refuses a byte-order mark, or a comment that is not ASCII."""
    data = read_bytes(file)
    listed = "\n".join(_CERTIFICATE.findall(data.decode(encoding_of(data), "replace")))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=listed or data)
    except (ssl.SSLError, ValueError):
        raise InputError(f"{file} has no certificate in the PEM or DER format") from None
    return context
