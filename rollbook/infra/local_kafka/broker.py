"""Starts, finds and stops the broker of one folder."""

import base64
import fcntl
import logging
import re
import subprocess
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import psutil
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from rollbook.infra.local_kafka.jars import (
    FORMER_KAFKA_VERSION,
    find_jars,
    find_java,
    java_environment,
    version_for_new_data,
)
from rollbook.infra.local_kafka.processes import has_exited, outwait_killed, stop, wait_until
from rollbook.infra.local_kafka.readiness import takes_transactions
from rollbook.infra.local_kafka.settings import write_settings
from rollbook.infra.ports import address_of, bind_error, free_port
from rollbook.schemas.errors import ConfigurationError

logger = logging.getLogger(__name__)

_START_TIMEOUT_S = 120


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
            address = address_of(state.port)
            # Whoever started it may have been killed before it was ready, and it may be on its way out itself:
            # a process still looks alive for a moment after kill -9, and for seconds after SIGTERM.
            if not self._becomes_ready(lambda: takes_transactions(address), lambda: has_exited(process)):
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
            logger.info("Stopping Kafka at %s", address_of(state.port))
            stop(process)
            return True

    def address(self) -> str | None:
        """Where the broker listens, or None if it is not running."""
        state = self._read_state()
        return address_of(state.port) if state and self._process(state) else None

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
            outwait_killed(last.pid)
        if port is None:
            port = last.port if last and bind_error(last.port) is None else free_port()
        elif problem := bind_error(port):
            raise ConfigurationError(f"Kafka cannot listen on {address_of(port)}: {problem}. Choose another port.")
        address = address_of(port)
        logger.info("Starting Kafka at %s, with its data in %s", address, self.folder)
        write_settings(self.folder, port)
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
        if not wait_until(lambda: exited() or ready(), _START_TIMEOUT_S):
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
