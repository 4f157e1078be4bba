"""One real broker with TLS, SASL, ACLs and Kafka's own default retention. Its tests are few, since each worker that
gets one starts a broker."""

import asyncio
import json
import logging
import random
import re
import shlex
import subprocess
import uuid
from contextlib import closing

import pytest
from kafka.admin import KafkaAdminClient

import rollbook
from rollbook.cli.doctor.kafka import examine_kafka
from rollbook.infra.local_kafka import free_port
from rollbook.infra.local_kafka.jars import java_environment
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import LogError, LogInterrupted
from rollbook.schemas.topics import Partition, Topic
from tests.support.cluster import KafkaCluster
from tests.support.kafka_admin import Administrator
from tests.support.kafka_tools import kafka_tool
from tests.support.records import written
from tests.support.scripted import script

pytestmark = pytest.mark.kafka

PASSWORD = " sésame ouvre "
SCRAM_PASSWORD = "hunter2-hunter2"
TLS = {"ca_file": "ca.pem"}
CLIENT = {**TLS, "cert_file": "client.pem", "key_file": "client.key", "key_password_env": "KEY_PASSWORD"}
PLAIN = {"mechanism": "PLAIN", "username": "ada", "password_file": "password"}
SCRAM = {"mechanism": "SCRAM-SHA-512", "username": "ada", "password_env": "KAFKA_PASSWORD"}

# As docs/how-to/cluster.md lists them
NEEDED = {"topic": ["Read", "Write"], "group": ["Read"], "transactional_id": ["Write"]}
CONVENIENT = {"topic": ["Create", "DescribeConfigs"]}

STEPS = Partition(Topic.STEPS, 0)


def certify(folder, name, *options):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "2"]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    signed = "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"
    certify(folder, "ca", "-nodes")
    certify(folder, "stranger", "-nodes")
    certify(folder, "broker", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    certify(folder, "client", "-passout", "pass:open-the-key", *signed)
    (folder / "keystore.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())
    return folder


@pytest.fixture(scope="module")
def secured(tmp_path_factory, certificates):
    login = "org.apache.kafka.common.security."
    escaped = PASSWORD.encode("unicode_escape").decode().replace("\\x", "\\u00")
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": f'{login}plain.PlainLoginModule required user_ada="{escaped}";',
        "listener.name.login.scram-sha-256.sasl.jaas.config": f"{login}scram.ScramLoginModule required;",
        "listener.name.login.scram-sha-512.sasl.jaas.config": f"{login}scram.ScramLoginModule required;",
        "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.clear.scram-sha-512.sasl.jaas.config": f"{login}scram.ScramLoginModule required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client",
        "log.retention.ms": 7 * 86_400_000,
    }
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name=ada,password={SCRAM_PASSWORD}]" for bits in (256, 512)]
    with KafkaCluster(
        tmp_path_factory.mktemp("secured"),
        1,
        listeners={"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"},
        advertised={"ASTRAY": [free_port()]},
        settings=settings,
        format_arguments=users,
    ) as cluster:
        yield cluster


@pytest.fixture
def prefix():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def administrator(secured, prefix):
    return Administrator(secured.bootstrap, prefix)


@pytest.fixture
def use(project, secured, certificates, prefix, monkeypatch):
    """Points the project at one of the listeners. Its files are as an editor on Windows saves them."""
    for name in ("ca.pem", "client.pem", "client.key", "stranger.pem", "stranger.key"):
        text = (certificates / name).read_text().replace("\n", "\r\n")
        (project.folder / name).write_bytes(text.encode("utf-8-sig"))
    (project.folder / "password").write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
    monkeypatch.setenv("KAFKA_PASSWORD", f"{SCRAM_PASSWORD}\n")
    monkeypatch.setenv("KEY_PASSWORD", "open-the-key")
    monkeypatch.setenv("WRONG_PASSWORD", "hunter3-hunter3")

    def use(listener, host="127.0.0.1", **settings):
        project.configure(kafka={"bootstrap": f"{host}:{secured.port(1, listener)}", "prefix": prefix, **settings})
        return load_config(project.file)

    return use


async def test_every_way_in_works_and_every_wrong_one_names_its_cause(
    use, administrator, certificates, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    administrator.allow("ada", **NEEDED)

    async def round_trip(config):
        async with open_log(config) as log, log.claim("group") as writer:
            [record] = await log.fetch(await writer.commit([Entry(STEPS, None, b"hello")]))
            assert record.value == b"hello"

    await round_trip(use("TLS", tls=TLS))
    await round_trip(use("MUTUAL", tls=CLIENT))
    await round_trip(use("LOGIN", tls=TLS, sasl=PLAIN))
    await round_trip(use("LOGIN", tls=TLS, sasl=SCRAM | {"mechanism": "scram-sha-256"}))
    await round_trip(use("CLEAR", sasl=SCRAM))

    wrong = {"username": "ada", "password_env": "WRONG_PASSWORD"}
    for listener, settings, cause in [
        ("LOGIN", {"tls": TLS, "sasl": SCRAM | wrong}, "the password is wrong"),
        ("LOGIN", {"tls": TLS, "sasl": {"mechanism": "PLAIN", **wrong}}, "the password is wrong"),
        ("LOGIN", {"tls": TLS}, "wants a login"),
        ("CLEAR", {}, "wants a login"),
        ("CLEAR", {"sasl": PLAIN}, "does not offer PLAIN"),
        ("PLAINTEXT", {"sasl": SCRAM}, "takes no SASL login"),
        ("TLS", {"tls": True}, "certificate is not trusted"),
        ("TLS", {"tls": {"ca_file": "stranger.pem"}}, "certificate is not trusted"),
        ("TLS", {"tls": TLS, "host": "localhost"}, "is for another name"),
        ("TLS", {}, "this port speaks TLS"),
        ("PLAINTEXT", {"tls": TLS}, "speaks no TLS"),
        ("MUTUAL", {"tls": TLS}, "kafka.tls.cert_file"),
        ("MUTUAL", {"tls": {**TLS, "cert_file": "stranger.pem", "key_file": "stranger.key"}}, "kafka.tls.cert_file"),
        ("ASTRAY", {}, "connection refused.*advertised.listeners"),
        ("MUTUAL", {"tls": CLIENT | {"key_password_env": "WRONG_PASSWORD"}}, "the key's password is wrong"),
        ("MUTUAL", {"tls": CLIENT | {"key_password_env": None}}, "client.key is encrypted"),
        ("MUTUAL", {"tls": CLIENT | {"key_file": "stranger.key"}}, "stranger.key is not the key of"),
    ]:
        with pytest.raises(rollbook.RollbookError, match=cause) as raised:
            await round_trip(use(listener, **settings))
        assert "hunter" not in str(raised.value)

    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))  # as if the system trusted it
    await round_trip(use("TLS", tls=True))
    assert "SaslHandShakeRequest" in caplog.text and "ouvre" not in caplog.text and "hunter" not in caplog.text


def test_a_run_with_the_fewest_rights_survives_a_killed_broker_and_leaks_no_password(
    project, use, administrator, secured, model
):
    use("LOGIN", tls=TLS, sasl=SCRAM)
    tasks = project.tasks([{"prompt": script(f"answer {number}"), "answer": "answer"} for number in range(3)])
    printed = []

    def cli(*arguments, status=0):
        printed.append("".join(project.cli(*arguments, status=status)))
        return printed[-1]

    assert "kafka-topics.sh" in cli("submit", tasks, "--run", "run", status=2)
    assert "may not make them" in cli("doctor", status=1)
    administrator.create({})  # with the broker's seven days
    administrator.allow("ada", topic=["Read"])
    assert "not allowed" in cli("submit", tasks, "--run", "run", status=2)
    administrator.allow("ada", **NEEDED)
    assert "may not see the settings" in cli("doctor")
    assert "3 accepted" in cli("run", tasks, "--run", "run")

    administrator.allow("ada", **CONVENIENT)
    assert "deletes records after 7 days" in cli("doctor", status=1)
    administrator.alter({"retention.ms": -1})
    assert "over TLS, as ada by SCRAM-SHA-512" in cli("doctor")

    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        batches.commit(next(batches))
        secured.kill(1)
        with pytest.raises(LogInterrupted, match="connection refused"):
            rollbook.connect(project.file)
        secured.start(1)
        for batch in batches:
            batches.commit(batch)
    assert [row["batch"] for row in project.sql("FROM updates ORDER BY batch")] == [0, 1, 2]

    recorded = json.dumps(project.sql("FROM runs")) + "".join(printed)
    files = [file.read_bytes() for file in project.config.home.rglob("*") if file.is_file()]
    assert SCRAM_PASSWORD not in recorded and not any(SCRAM_PASSWORD.encode() in data for data in files)


def test_doctor_names_every_missing_right_and_a_refused_one_ends_a_server_at_once(project, use, administrator):
    use("CLEAR", sasl=SCRAM)
    tasks = project.tasks([{"prompt": script("yes")}])

    def lacking():
        checks = json.loads(project.cli("doctor", "--json", status=1).out)["checks"]
        [rights] = [check for check in checks if check["name"] == "rights"]
        return rights["detail"].partition(" lacks ")[2]

    assert lacking() == "Read and Write on topics, Read on groups, Write on transactional ids"
    # Being able to see a group or an id is not enough, though it is all that finding its coordinator takes.
    administrator.allow("ada", topic=["Read", *CONVENIENT["topic"]], group=["Describe"], transactional_id=["Describe"])
    assert lacking() == "Write on topics, Read on groups, Write on transactional ids"
    administrator.allow("ada", topic=["Write"])
    for command, kind in [(["run", tasks, "--run", "run"], "group"), (["serve"], "transactional_id")]:
        process = project.start(*command)
        _, said = process.communicate(timeout=120)
        assert process.returncode == 2 and said.count("not allowed") == 1 and "will start again" not in said, said
        assert "Traceback" not in said and "`rollbook doctor`" in said
        assert lacking().startswith("Read on groups" if kind == "group" else "Write on transactional ids")
        administrator.allow("ada", **{kind: NEEDED[kind]})
    assert re.search(r"^ok +rights: ", project.cli("doctor").out, re.MULTILINE)


@pytest.mark.slow
def test_doctors_own_commands_grant_enough_and_it_disturbs_no_live_writer(project, use, secured, prefix, tmp_path):
    config = use("CLEAR", sasl=SCRAM)
    printed = project.cli("doctor", status=1).out
    commands = re.findall(r"^ +(kafka-acls\.sh .*\\\n.*)", printed, re.MULTILINE)
    (project.folder / "admin.properties").write_text("")
    tool = f'acls() {{ {shlex.join(kafka_tool("AclCommand", tmp_path))} "$@"; }}\n'
    as_administrator = "\n".join(commands).replace(config.kafka.bootstrap, secured.bootstrap)
    lines = tool + as_administrator.replace("kafka-acls.sh", "acls")
    subprocess.run(["sh", "-ec", lines], cwd=project.folder, env=java_environment(), check=True)

    async def beside_a_writer():
        async with open_log(config) as log, log.claim("group") as writer:
            await writer.commit([Entry(STEPS, None, b"before")])
            checks = await examine_kafka(config, config.kafka)
            await writer.commit([Entry(STEPS, None, b"after")])
            everything = [each for topic in Topic for each in log.partitions(topic)]
            return checks, [record.value async for record in log.scan(dict.fromkeys(everything, 0))]

    checks, values = asyncio.run(beside_a_writer())
    assert [check.ok for check in checks] == [True, True] and values == [b"before", b"after"]
    with closing(KafkaAdminClient(bootstrap_servers=secured.bootstrap)) as client:
        known = str((client.list_groups(), client.list_transactions(), client.list_topics()))
    assert f"{prefix}.group" in known and "doctor" not in known


def test_import_needs_no_further_rights_and_prune_goes_on_once_it_may_delete(project, use, administrator):
    project.cli("run", project.tasks([{"prompt": script("yes")}]), "--run", "run", "-n", 3)
    exported = project.exported("run")
    administrator.create({"retention.ms": -1})
    administrator.allow("ada", **NEEDED)
    use("LOGIN", tls=TLS, sasl=SCRAM)
    project.cli("kafka", "import")
    assert project.exported("run") == exported

    assert "cannot delete records: this user is not allowed" in project.cli("prune", "run", status=2).err
    administrator.allow("ada", topic=["Delete"])
    project.cli("prune", "run")
    assert written(project, Topic.STEPS, Topic.CALLBACKS) == []


async def test_a_limit_that_this_user_may_not_see_is_found_by_trying(use, administrator):
    administrator.create({"max.message.bytes": 30_000})
    administrator.allow("ada", **NEEDED)
    value = random.Random(0).randbytes(300_000)
    async with open_log(use("CLEAR", sasl=SCRAM)) as log:
        [record] = await log.fetch(await log.append([Entry(STEPS, None, value)]))
        assert record.value == value
        with pytest.raises(LogError, match="not allowed"):
            await log.delete_before({STEPS: 1})
        administrator.allow("ada", topic=["Delete"])
        await log.delete_before({STEPS: 1})
        assert await log.starts([STEPS]) == {STEPS: 1}


async def test_a_password_that_is_renewed_in_its_file_is_taken_up(project, use, administrator):
    def renew(password):
        administrator.set_password("grace", password)
        (project.folder / "password").write_text(password)

    renew("first")
    administrator.allow("grace", topic=NEEDED["topic"] + CONVENIENT["topic"])
    login = {"mechanism": "SCRAM-SHA-512", "username": "grace", "password_file": "password"}
    async with open_log(use("CLEAR", sasl=login)) as log:
        renew("second")
        await log.append([Entry(STEPS, None, b"written")])
        assert [record.value async for record in log.scan({STEPS: 0})] == [b"written"]
