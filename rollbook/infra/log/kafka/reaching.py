"""Finds a broker that answers, or says why none does. aiokafka's own error is the same for every cause."""

import asyncio
import os
import socket
import ssl
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from aiokafka.conn import create_conn, get_ip_port_afi
from aiokafka.errors import IllegalSaslStateError, KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError
from aiokafka.protocol.metadata import MetadataRequest

from rollbook.infra.async_tools import mark_seen
from rollbook.schemas.files.text import without_controls


class Answer(NamedTuple):
    address: str
    cluster_id: str
    brokers: list[str]  # the addresses that the cluster advertises


class Unreachable(Exception):
    def __init__(self, address: str, cause: str, is_refusal: bool = False) -> None:
        super().__init__(cause)
        self.address = address
        self.is_refusal = is_refusal  # trying again will not help


async def first_answer(
    addresses: Iterable[str], credentials: Mapping[str, Any], seconds: float, cluster_id: str | None = None
) -> Answer | list[Unreachable]:
    """All are asked at once, so that a silent one costs no time."""
    asking = [asyncio.create_task(ask(address, credentials, seconds, cluster_id)) for address in addresses]
    try:
        pending = set(asking)
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            outcomes = [task.result() for task in done]
            if answers := [each for each in outcomes if isinstance(each, Answer)]:
                return answers[0]
        return [outcome for task in asking if isinstance(outcome := task.result(), Unreachable)]
    finally:
        for task in asking:
            task.cancel()
            task.add_done_callback(mark_seen)


async def ask(
    address: str, credentials: Mapping[str, Any], seconds: float, cluster_id: str | None = None
) -> Answer | Unreachable:
    try:
        async with asyncio.timeout(seconds):
            answer = await _ask(address, credentials)
    except TimeoutError:
        return Unreachable(address, f"no answer in {seconds:g} seconds")
    except Unreachable as error:
        return error
    if cluster_id not in (None, answer.cluster_id):
        return Unreachable(address, "it now belongs to another cluster, which does not hold this log", True)
    return answer


async def _ask(address: str, credentials: Mapping[str, Any]) -> Answer:
    is_greeted = False
    try:
        host, port, _ = get_ip_port_afi(address)
        with closing(
            await create_conn(host, port, client_id="rollbook", request_timeout_ms=2**31, **credentials)
        ) as to:
            is_greeted = True
            about = (await to.send(MetadataRequest([]))).to_object()
    except (KafkaError, OSError, ValueError) as error:  # SCRAM and bad host names raise ValueError
        raise await _explained(address, credentials, error, is_greeted) from None
    if not about["brokers"]:
        raise Unreachable(address, "it is still starting")
    return Answer(address, about["cluster_id"], [_address(each["host"], each["port"]) for each in about["brokers"]])


def _address(host: str, port: int) -> str:
    return without_controls(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")


async def _explained(address: str, credentials: Mapping[str, Any], error: Exception, is_greeted: bool) -> Unreachable:
    mechanism, uses_tls = credentials.get("sasl_mechanism"), "ssl_context" in credentials
    cause, is_refusal = "", True
    match error:
        case ssl.SSLCertVerificationError() if "mismatch" in error.verify_message:
            cause = "its TLS certificate is for another name. Use the name that the certificate has"
        case ssl.SSLCertVerificationError():
            cause = f"its TLS certificate is not trusted ({error.verify_message}). Check `kafka.tls.ca_file`"
        case SaslAuthenticationFailed():
            user = credentials["sasl_plain_username"]
            cause = f"it refused the {mechanism} login of {user!r}: the user name or the password is wrong"
        case UnsupportedSaslMechanismError():
            cause = f"it does not offer {mechanism}. Check `kafka.sasl.mechanism`"
        case IllegalSaslStateError():
            cause = "this port takes no SASL login. Leave `kafka.sasl` out, or use another port"
        case KafkaError() if not uses_tls and not is_greeted and await _speaks_tls(address):
            cause = "this port speaks TLS. Set `kafka.tls`"
        case _:  # a broker that is going down can cause any of these
            cause, is_refusal = _likely_cause(error, uses_tls, is_greeted and mechanism is None), False
    return Unreachable(address, cause, is_refusal)


def _likely_cause(error: Exception, uses_tls: bool, may_want_login: bool) -> str:
    match error:
        case socket.gaierror() | UnicodeError():
            return "its host name cannot be resolved"
        case KafkaError() if may_want_login:
            return "it hung up after the greeting, as a port does that wants a login. Set `kafka.sasl`"
        case KafkaError() if uses_tls:
            return (
                "it hung up after the TLS handshake, as a port does that wants a client certificate which it trusts."
                " Check `kafka.tls.cert_file`"
            )
        case KafkaError():
            return "it hung up, or does not speak Kafka's protocol"
        case ssl.SSLError() if "ALERT" in (error.reason or ""):
            return f"it refused the TLS handshake ({error.reason}). Check `kafka.tls.cert_file`"
        case ssl.SSLError() | ConnectionResetError() if uses_tls:
            return "it hung up in the TLS handshake, as a port does that speaks no TLS. Check `kafka.tls`"
        case OSError() if error.errno:
            return os.strerror(error.errno).lower()
    return "connection refused" if "Connect call failed" in str(error) else without_controls(str(error))


async def _speaks_tls(address: str) -> bool:
    """Trusting nobody, a handshake gets as far as the certificate."""
    host, port, _ = get_ip_port_afi(address)
    try:
        async with asyncio.timeout(2):
            await asyncio.open_connection(host, port, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return False
