"""A single-node Apache Kafka broker on loopback, which outlives the process that starts it."""

import base64
import fcntl
import logging
import os
import re
import socket
import struct
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import psutil
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from rollbook.infra.kafka_jars import (
    FORMER_KAFKA_VERSION,
    find_jars,
    find_java,
    java_environment,
    missing_requirement,
    version_for_new_data,
)
from rollbook.schemas.errors import ConfigurationError

__all__ = ["BROKER_DEFAULTS", "LOG4J", "LocalKafka", "free_port", "missing_requirement", "takes_transactions"]

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_START_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 30

# compose.yaml repeats these, and a test keeps the two equal.
BROKER_DEFAULTS = {
    "node.id": "1",
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    # The log is the record of a run, so nothing in it expires.
    "log.retention.ms": "-1",
    "offsets.retention.minutes": str(100 * 365 * 24 * 60),
    "message.max.bytes": str(16 * 2**20),
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    # A dead writer's open transaction holds back every reader until this sweep finds it.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    # After kill -9, the new broker cannot register until the old one's lease has run out.
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
    # One node has nobody to hand its partitions to. Left without a leader, they would meet KAFKA-20734.
    "controlled.shutdown.enable": "false",
    # The default takes 128 MiB of the heap at start.
    "log.cleaner.dedupe.buffer.size": str(16 * 2**20),
}

LOG4J = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=[%d] %p %m (%c)%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.server.name=kafka.server.KafkaRaftServer
logger.server.level=INFO
"""


class _State(BaseModel):
    """The last start. It stays after `down`, to remember the port and the version."""

    format: Literal[1]
    pid: PositiveInt
    port: PositiveInt
    kafka_version: str = Field(FORMER_KAFKA_VERSION, pattern=r"^\d+\.\d+\.\d+$")


class LocalKafka:
    """The broker whose data, settings and log are in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.log_file = self.folder / "broker.log"
        self._state_file = self.folder / "state.json"

    def up(self, port: int | None = None) -> str:
        """Start the broker unless it is running, and return its address once it takes transactions.

        With no `port`, it takes the one that it last used if that is free, and otherwise any free one.
        """
        if port is not None and not 0 < port < 65536:
            raise ConfigurationError(f"Kafka's port must be from 1 to 65535, not {port}.")
        with self._locked():
            state = self._read_state()
            if state is None or (process := self._process(state)) is None:
                return self._start(port, state)
            address = _address(state.port)
            # Whoever started it may have been killed before it was ready, and it may be on its way out itself:
            # a process still looks alive for a moment after kill -9, and for seconds after SIGTERM.
            if not self._becomes_ready(lambda: takes_transactions(address), lambda: _has_exited(process)):
                return self._start(port, state)
            if port not in (None, state.port):
                raise ConfigurationError(
                    f"The Kafka broker in {self.folder} is already running on port {state.port}. "
                    f"Stop it before starting it on port {port}."
                )
            return address

    def down(self) -> bool:
        """Stop the broker and wait for it to exit, keeping its data. False if it was not running."""
        if self.address() is None:
            return False
        with self._locked():
            state = self._read_state()
            if state is None or (process := self._process(state)) is None:
                return False
            logger.info("Stopping Kafka at %s", _address(state.port))
            _stop(process)
            return True

    def address(self) -> str | None:
        """Where the broker listens, or None if it is not running."""
        state = self._read_state()
        return _address(state.port) if state and self._process(state) else None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise ConfigurationError(f"Cannot run a Kafka broker in {self.folder}: {error}") from None

    def _read_state(self) -> _State | None:
        try:
            return _State.model_validate_json(self._state_file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ConfigurationError(f"Cannot read {self._state_file}: {error.strerror}") from None
        except ValidationError:
            raise ConfigurationError(
                f"{self._state_file} is damaged, or in a format from another version of Rollbook. "
                "Stop the broker if it is running, then delete that file; the topics are not in it."
            ) from None

    def _write_state(self, state: _State) -> None:
        draft = self._state_file.with_suffix(".tmp")
        draft.write_text(state.model_dump_json())
        draft.replace(self._state_file)

    def _process(self, state: _State) -> psutil.Process | None:
        """Pids are reused and folders are copied, so only a broker that works in this very folder is ours."""
        with suppress(psutil.Error, OSError):
            process = psutil.Process(state.pid)
            if "kafka.Kafka" in process.cmdline() and self.folder.samefile(process.cwd()):
                return process
        return None

    def _start(self, port: int | None, last: _State | None) -> str:
        is_new = not (self.folder / "data" / "meta.properties").exists()
        version = version_for_new_data() if is_new else last.kafka_version if last else FORMER_KAFKA_VERSION
        java, jars = find_java(), find_jars(version)
        if last is not None:
            _outwait_killed(last.pid)
        if port is None:
            port = last.port if last and _bind_error(last.port) is None else free_port()
        elif problem := _bind_error(port):
            raise ConfigurationError(f"Kafka cannot listen on {_address(port)}: {problem}. Choose another port.")
        address = _address(port)
        logger.info("Starting Kafka at %s, with its data in %s", address, self.folder)
        self._write_settings(port)
        if self.log_file.exists():
            self.log_file.replace(self.folder / "broker.previous.log")
        if is_new:
            self._format(java, jars)
        child = self._spawn(java, jars, "kafka.Kafka", "server.properties")
        try:
            self._write_state(_State(format=1, pid=child.pid, port=port, kafka_version=version))
            # Its own log must agree, because another broker may have won the port in the meantime.
            if not self._becomes_ready(
                lambda: "Kafka Server started" in self._read_log() and takes_transactions(address),
                lambda: child.poll() is not None,
            ):
                raise self._failure("exited while starting")
        except BaseException:
            child.kill()
            child.wait()
            raise
        # A caller that lives on must not be left with a zombie.
        threading.Thread(target=child.wait, name="kafka-reaper", daemon=True).start()
        return address

    def _write_settings(self, port: int) -> None:
        while (controller_port := free_port()) == port:
            pass
        settings = BROKER_DEFAULTS | {
            "listeners": f"PLAINTEXT://{_address(port)},CONTROLLER://{_address(controller_port)}",
            "advertised.listeners": f"PLAINTEXT://{_address(port)}",
            "controller.quorum.voters": f"1@{_address(controller_port)}",
            # Relative, so the folder's name needs no escaping. No escape would save one with a comma.
            "log.dirs": "data",
        }
        (self.folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        (self.folder / "log4j2.properties").write_text(LOG4J)

    def _format(self, java: Path, jars: Path) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        arguments = ["format", f"--cluster-id={cluster_id}", "--config=server.properties"]
        with self._spawn(java, jars, "kafka.tools.StorageTool", *arguments) as tool:
            try:
                if tool.wait(_START_TIMEOUT_S) != 0:
                    raise self._failure("could not format its storage")
            except subprocess.TimeoutExpired:
                raise self._failure(f"did not format its storage within {_START_TIMEOUT_S} s") from None
            finally:
                tool.kill()

    def _spawn(self, java: Path, jars: Path, *arguments: str) -> subprocess.Popen[bytes]:
        options = [
            "-Xmx1g",
            "-XX:TieredStopAtLevel=1",
            "-XX:+ExitOnOutOfMemoryError",
            "-Djava.net.preferIPv4Stack=true",
            "-Dlog4j2.configurationFile=log4j2.properties",
        ]
        with self.log_file.open("ab") as log:
            return subprocess.Popen(
                [java, *options, "-cp", jars / "*", *arguments],
                cwd=self.folder,
                env=java_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _becomes_ready(self, ready: Callable[[], bool], exited: Callable[[], bool]) -> bool:
        """Wait for either, and return False if the broker exited."""
        if not _wait_until(lambda: exited() or ready(), _START_TIMEOUT_S):
            raise self._failure(f"did not answer within {_START_TIMEOUT_S} s")
        return not exited()

    def _read_log(self) -> str:
        try:
            return self.log_file.read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return ""

    def _failure(self, what: str) -> ConfigurationError:
        return ConfigurationError(f"The Kafka broker {what}: {_cause(self._read_log())}\nIts log is {self.log_file}")


def _cause(log: str) -> str:
    """The first exception after the first error, with its root cause. Later ones come from shutting down."""
    error = re.search(r"^\[[^]]*\] (ERROR|FATAL) ", log, re.MULTILINE)
    entry = re.split(r"\n(?=\[\d{4}-)", log[error.start() :])[0] if error else log
    exceptions = re.findall(r"^(?:Caused by: |Exception in thread \S+ )?([\w.$]+(?:Exception|Error)\b.*)", entry, re.M)
    if exceptions:
        return ", caused by ".join(dict.fromkeys([exceptions[0], exceptions[-1]]))
    return " ".join(entry.strip().splitlines()[-3:]) or "it wrote nothing"


def _address(port: int) -> str:
    return f"{_HOST}:{port}"


def free_port() -> int:
    with socket.create_server((_HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _bind_error(port: int) -> str | None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        return os.strerror(error.errno) if error.errno else str(error)
    return None


def _wait_until(condition: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def _has_exited(process: psutil.Process) -> bool:
    """A zombie counts once its last thread has gone: until then it holds its ports and file locks."""
    try:
        return not process.is_running() or (process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1)
    except psutil.NoSuchProcess:
        return True


def _outwait_killed(pid: int) -> None:
    """Just after kill -9, a broker has lost its command line but not yet its port."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.name() == "java" and (process.status() == psutil.STATUS_ZOMBIE or not process.cmdline()):
            _wait_until(lambda: _has_exited(process), _STOP_TIMEOUT_S)


def _stop(process: psutil.Process) -> None:
    for send_signal in (process.terminate, process.kill):
        with suppress(psutil.NoSuchProcess):
            send_signal()
        if _wait_until(lambda: _has_exited(process), _STOP_TIMEOUT_S):
            return
    raise ConfigurationError(f"The Kafka broker (pid {process.pid}) is still running after SIGKILL.")


def takes_transactions(address: str) -> bool:
    """Whether a one-node cluster has loaded its transaction and group coordinators, which asking sets off.

    It speaks the protocol itself because a client library would log every refusal as an error.
    """
    host, _, port = address.rpartition(":")
    name = struct.pack(">h", 14) + b"rollbook-ready"
    # API key, version, body, and where the error code is in the reply.
    requests = [
        (10, 1, name + b"\x01", slice(8, 10)),  # FindCoordinator, for a transaction
        (10, 1, name + b"\x00", slice(8, 10)),  # FindCoordinator, for a group
        (22, 1, name + struct.pack(">i", 1000), slice(8, 10)),  # InitProducerId
        (9, 3, name + struct.pack(">i", -1), slice(-2, None)),  # OffsetFetch, for all topics
    ]
    try:
        with socket.create_connection((host, int(port)), timeout=5) as connection, connection.makefile("rb") as replies:
            for key, version, body, error_code in requests:
                request = struct.pack(">hhi", key, version, 0) + name + body
                connection.sendall(struct.pack(">i", len(request)) + request)
                (size,) = struct.unpack(">I", replies.read(4))
                if size > 1024 or replies.read(size)[error_code] != b"\0\0":
                    return False
    except (OSError, struct.error):
        return False
    return True
