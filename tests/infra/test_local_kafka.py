import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import yaml
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from rollbook.infra.local_kafka import LocalKafka, free_port, missing_requirement
from rollbook.infra.local_kafka.jars import FORMER_KAFKA_VERSION, KAFKA_VERSION, find_jars
from rollbook.infra.local_kafka.readiness import takes_transactions
from rollbook.schemas.errors import ConfigurationError
from tests.support import broker as sources
from tests.support.needs import unavailable

pytestmark = pytest.mark.kafka

ROOT = Path(__file__).parents[2]
CORE_JAR = f"kafka_2.13-{KAFKA_VERSION}.jar"


@pytest.fixture
def kafka(tmp_path: Path) -> Iterator[LocalKafka]:
    """A broker that can start and has not, in a folder whose name Java's properties files would mangle."""
    if missing := missing_requirement():
        unavailable(missing)
    find_jars()  # now, since a test may set Java options that Maven cannot run with
    broker = LocalKafka(tmp_path / "my runs\\u, é日本")
    yield broker
    broker.down()


@pytest.fixture
def programs(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The only folder on PATH, on a machine with a stand-in for Java 17 and nothing else."""
    folder = tmp_path / "bin"
    folder.mkdir()
    install(folder / "java", "echo 'openjdk version \"17.0.15\" 2025-04-15' >&2")
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.delenv("KAFKA_HOME", raising=False)
    return folder


def install(program: Path, script: str) -> None:
    program.write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
    program.chmod(0o755)


def process_of(kafka: LocalKafka) -> psutil.Process:
    return psutil.Process(json.loads((kafka.folder / "state.json").read_text())["pid"])


def port_of(address: str) -> int:
    return int(address.removeprefix("127.0.0.1:"))


async def commit(address: str, value: bytes) -> None:
    producer = AIOKafkaProducer(bootstrap_servers=address, transactional_id="writer", max_request_size=16 * 2**20)
    async with producer, producer.transaction():
        await producer.send_and_wait("events", value, partition=0)


async def read(address: str, count: int) -> list[bytes]:
    consumer = AIOKafkaConsumer(
        "events", bootstrap_servers=address, auto_offset_reset="earliest", isolation_level="read_committed"
    )
    async with asyncio.timeout(60), consumer:
        return [(await consumer.getone()).value for _ in range(count)]


def test_one_broker_from_first_start_to_kill_and_restart(kafka: LocalKafka) -> None:
    assert kafka.address() is None
    assert kafka.down() is False
    assert not kafka.folder.exists()

    # Two callers race to start it and then exit, in a locale that cannot spell the folder, with JMX asked for.
    script = "import sys, pathlib, rollbook.infra.local_kafka as k; print(k.LocalKafka(pathlib.Path(sys.argv[1])).up())"
    jmx = "-Dcom.sun.management.jmxremote"
    environment = os.environ | {"LC_ALL": "C", "JAVA_TOOL_OPTIONS": f"{jmx}.host=127.0.0.1 {jmx}.port={free_port()}"}
    command = [sys.executable, "-c", script, str(kafka.folder)]
    callers = [subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) for _ in "ab"]
    first, second = (caller.communicate()[0].strip() for caller in callers)
    assert first == second == kafka.address()
    assert takes_transactions(first)
    process = process_of(kafka)
    listeners = [each.laddr[0] for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    assert listeners == ["127.0.0.1", "127.0.0.1"]

    assert kafka.up() == kafka.up(port_of(first)) == first
    assert process_of(kafka) == process
    with pytest.raises(ConfigurationError, match=f"already running on port {port_of(first)}"):
        kafka.up(free_port())

    copy = LocalKafka(kafka.folder.with_name("copy"))
    copy.folder.mkdir()
    shutil.copy(kafka.folder / "state.json", copy.folder)
    assert copy.down() is False

    large = b"x" * (15 * 2**20)
    asyncio.run(commit(first, large))
    assert kafka.down() is True
    assert kafka.address() is None
    assert kafka.down() is False

    # Taking the old port shows that `down` freed it, and makes the broker move.
    with socket.create_server(("127.0.0.1", port_of(first))):
        moved = kafka.up()
    assert moved != first
    asyncio.run(commit(moved, b"before the kill"))

    process_of(kafka).kill()
    assert kafka.up() == moved
    asyncio.run(commit(moved, b"after the kill"))
    assert asyncio.run(read(moved, 3)) == [large, b"before the kill", b"after the kill"]
    assert str(find_jars() / "*") in process_of(kafka).cmdline()


def test_data_keeps_the_kafka_that_made_it(kafka: LocalKafka, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("KAFKA_HOME", raising=False)
    with monkeypatch.context() as formerly:
        formerly.setattr("rollbook.infra.local_kafka.jars.KAFKA_VERSION", FORMER_KAFKA_VERSION)
        address = kafka.up()
    asyncio.run(commit(address, b"kept"))
    assert asyncio.run(read(address, 1)) == [b"kept"]  # this version can lose a marker that a stop finds unwritten
    pid = process_of(kafka).pid
    kafka.down()
    (kafka.folder / "state.json").write_text(json.dumps({"format": 1, "pid": pid, "port": port_of(address)}))

    assert asyncio.run(read(kafka.up(), 1)) == [b"kept"]
    assert str(find_jars(FORMER_KAFKA_VERSION) / "*") in process_of(kafka).cmdline()


@pytest.mark.parametrize(
    ("state", "has_data", "version"),
    [
        (None, False, KAFKA_VERSION),
        ({}, False, KAFKA_VERSION),
        ({"kafka_version": KAFKA_VERSION}, True, KAFKA_VERSION),
        ({}, True, FORMER_KAFKA_VERSION),
        (None, True, FORMER_KAFKA_VERSION),
    ],
)
def test_which_kafka_a_folder_gets(programs: Path, tmp_path: Path, state, has_data: bool, version: str) -> None:
    install(programs / "mvn", 'echo "[ERROR] $(grep -A1 kafka_2.13 pom.xml | tail -1)"; exit 1')
    if state is not None:
        (tmp_path / "state.json").write_text(json.dumps({"format": 1, "pid": 4194305, "port": 1} | state))
    if has_data:
        (tmp_path / "data").mkdir()
        (tmp_path / "data" / "meta.properties").touch()
    with pytest.raises(ConfigurationError, match=f"fetch Kafka {version}: .*<version>{version}<"):
        LocalKafka(tmp_path).up()


@pytest.mark.parametrize("moves", [False, True], ids=["same port", "another port"])
def test_a_broker_that_is_dying_when_asked_for_is_replaced(
    kafka: LocalKafka, monkeypatch: pytest.MonkeyPatch, moves: bool
) -> None:
    kafka.folder.mkdir()
    old_port = free_port()
    lookalike = [sys.executable, "-c", "print(flush=True); open(0).read()", "kafka.Kafka"]
    with subprocess.Popen(lookalike, cwd=kafka.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as dying:
        dying.stdout.readline()
        (kafka.folder / "state.json").write_text(json.dumps({"format": 1, "pid": dying.pid, "port": old_port}))
        assert kafka.address() == f"127.0.0.1:{old_port}"

        def probe_as_it_dies(address: str) -> bool:
            dying.kill()
            return takes_transactions(address)

        monkeypatch.setattr("rollbook.infra.local_kafka.broker.takes_transactions", probe_as_it_dies)
        new_port = free_port() if moves else None
        address = kafka.up(new_port)
    assert port_of(address) == (new_port or old_port)
    assert process_of(kafka).pid != dying.pid
    assert takes_transactions(address)


def test_a_taken_port_is_refused(kafka: LocalKafka) -> None:
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(ConfigurationError, match=f"127.0.0.1:{port}: Address already in use"):
            kafka.up(port)
    assert kafka.address() is None


def test_a_broker_that_dies_at_start_gives_its_cause_and_log(kafka: LocalKafka) -> None:
    (kafka.folder / "data").mkdir(parents=True)
    (kafka.folder / "data" / "meta.properties").write_text("version=1\nnode.id=7\ncluster.id=AAAAAAAAAAAAAAAAAAAABw\n")
    with pytest.raises(ConfigurationError, match=r"exited while starting: .*node id 7") as raised:
        kafka.up()
    assert str(kafka.log_file) in str(raised.value)
    assert kafka.address() is None


@pytest.mark.parametrize("port", [0, -1, 65536])
def test_an_impossible_port_is_refused(tmp_path: Path, port: int) -> None:
    with pytest.raises(ConfigurationError, match="from 1 to 65535"):
        LocalKafka(tmp_path).up(port)


def test_a_file_in_place_of_the_folder_is_refused(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    with pytest.raises(ConfigurationError, match="Cannot run a Kafka broker in"):
        LocalKafka(tmp_path / "file").up()


def test_a_reused_pid_is_left_alone(tmp_path: Path) -> None:
    with subprocess.Popen([sys.executable, "-c", "open(0).read()"], cwd=tmp_path, stdin=subprocess.PIPE) as other:
        (tmp_path / "state.json").write_text(json.dumps({"format": 1, "pid": other.pid, "port": free_port()}))
        assert LocalKafka(tmp_path).address() is None
        assert LocalKafka(tmp_path).down() is False
    assert other.returncode == 0


@pytest.mark.parametrize("state", ["", "[]", '{"format": 1}', '{"format": 2, "pid": 4194305, "port": 1}'])
def test_an_unreadable_state_file_is_named(tmp_path: Path, state: str) -> None:
    (tmp_path / "state.json").write_text(state)
    with pytest.raises(ConfigurationError, match=r"state\.json is damaged, or in a format"):
        LocalKafka(tmp_path).address()


@pytest.mark.parametrize(
    ("jar", "problem"),
    [
        ("other.jar", "has no libs/kafka_"),
        ("kafka_2.13-3.9.1.jar", "holds Kafka 3"),
        ("kafka_2.13-7.6.0-ccs.jar", "holds Kafka 3"),
    ],
)
def test_a_wrong_kafka_home_does_not_fall_back(
    programs: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, jar: str, problem: str
) -> None:
    install(programs / "mvn", f"mkdir libs && touch libs/{CORE_JAR}")
    (tmp_path / "libs").mkdir()
    (tmp_path / "libs" / jar).touch()
    monkeypatch.setenv("KAFKA_HOME", str(tmp_path))
    with pytest.raises(ConfigurationError, match=f"KAFKA_HOME .* {problem}") as raised:
        LocalKafka(tmp_path / "kafka").up()
    assert missing_requirement() == str(raised.value)


def test_kafka_home_needs_no_maven(programs: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    assert "Install Maven" in str(missing_requirement())
    (tmp_path / "libs").mkdir()
    (tmp_path / "libs" / "kafka_2.13-4.0.0.jar").touch()
    monkeypatch.setenv("KAFKA_HOME", str(tmp_path))
    assert missing_requirement() is None
    assert find_jars() == tmp_path / "libs"


def test_no_java(programs: Path, tmp_path: Path) -> None:
    (programs / "java").unlink()
    with pytest.raises(ConfigurationError, match=r"no java on PATH\. Install Java 17") as raised:
        LocalKafka(tmp_path / "kafka").up()
    assert missing_requirement() == str(raised.value)


@pytest.mark.parametrize("version", ["1.8.0_402", "11.0.2"])
def test_old_java(programs: Path, version: str) -> None:
    install(programs / "java", f"echo 'openjdk version \"{version}\"' >&2")
    assert f"is Java {version}, too old" in str(missing_requirement())


def test_only_a_whole_download_is_cached(programs: Path, tmp_path: Path) -> None:
    cache = tmp_path / "cache" / "rollbook"
    install(programs / "mvn", f"mkdir libs; touch libs/{CORE_JAR}; echo '[ERROR] connection reset'; exit 1")
    with pytest.raises(ConfigurationError, match="connection reset"):
        find_jars()
    assert list(cache.iterdir()) == []

    install(programs / "mvn", f"mkdir libs; touch libs/{CORE_JAR}")
    jars = find_jars()
    assert list(cache.iterdir()) == [jars] == [cache / f"kafka-{KAFKA_VERSION}"]

    (programs / "mvn").unlink()
    assert find_jars() == jars


def test_the_order_of_broker_sources(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def chosen() -> str:
        with sources.kafka_broker(tmp_path) as address:
            return address

    local = Mock(up=Mock(return_value="local"))
    monkeypatch.setenv("ROLLBOOK_TEST_KAFKA", "given")
    monkeypatch.setattr(sources, "docker_answers", lambda: True)
    monkeypatch.setattr(sources, "container_broker", lambda: nullcontext("container"))
    monkeypatch.setattr(sources, "missing_requirement", lambda: None)
    monkeypatch.setattr(sources, "LocalKafka", lambda folder: local)
    assert chosen() == "given"

    monkeypatch.delenv("ROLLBOOK_TEST_KAFKA")
    assert chosen() == "container"

    monkeypatch.setattr(sources, "docker_answers", lambda: False)
    assert chosen() == "local"
    local.down.assert_called_once()

    monkeypatch.setattr(sources, "missing_requirement", lambda: "Install Java.")
    for ci, outcome in [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]:
        monkeypatch.setenv("CI", ci)
        # Both are caught, or a wrong skip would skip this test.
        with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="Install Java") as raised:
            chosen()
        assert raised.type is outcome


def test_compose_has_the_settings_that_tests_use_and_opens_its_former_volumes() -> None:
    service = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["kafka"]
    assert service["image"] == f"apache/kafka:${{ROLLBOOK_KAFKA:-{FORMER_KAFKA_VERSION}}}"
    assert service["ports"] == ["127.0.0.1:9092:9092"]
    assert service["environment"] == sources.container_environment(9092)
