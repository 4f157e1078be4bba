"""The `kafka` section's secrets and deadlines, which need no broker."""

import socket

import pytest

import rollbook
from rollbook.infra.local_kafka.jars import java_environment
from rollbook.infra.log.kafka.credentials import credentials
from rollbook.retrieval.git import program
from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.kafka import KafkaConfig

LOGIN = {"mechanism": "PLAIN", "username": "ada"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sasl: {mechanism: PLAIN, username: ada, password: hunter2}", "give `password_env` or `password_file`"),
        ("sasl: {mechanism: PLAIN, username: ada, password_env: hunter2!}", "not the password itself"),
        ("sasl: {mechanism: PLAIN, username: ada, password_env: [hunter2]}", "not the password itself"),
        ("sasl: {mechanism: PLAIN, username: ada, password_env: hunter2}", "is not set"),
        ("sasl: {mechanism: PLAIN, username: ada, password_env: NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE is not set"),
        ("sasl: {mechanism: PLAIN, username: ada}", "needs one of"),
        ("sasl: {mechanism: GSSAPI, username: ada, password_file: p}", "SCRAM-SHA-512"),
        ("sasl: {mechanism: PLAIN, username: ada, password_file: absent}", "password_file: .*absent: cannot be read"),
        ("sasl: ada:hunter2", "keys with values"),
        ("sasl:", "keys with values"),
        ("bootstrap: ada:hunter2@broker:9092", "no user or password"),
        ('tls: {ca_file: "a\\0"}', "ca_file: .* is not a file's name"),
        ("tls:", "is empty"),
        ("tls: {cert_file: c, key_password: hunter2}", "give `key_password_env`"),
        ("tls: {key_file: k}", "no `cert_file`"),
        ("tls: {ca_file: rollbook.yaml}", "ca_file: .*rollbook.yaml has no certificate"),
        ("tls: {cert_file: rollbook.yaml}", "rollbook.yaml has no certificate"),
        ("min_insync_replicas: 4", "cannot be above `replicas`"),
        ("timeout: 0", "greater than 0"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_repeated(tmp_path, line, cause):
    (tmp_path / "rollbook.yaml").write_text(f"kafka:\n  {line}\n")
    with pytest.raises(ConfigurationError, match=cause) as raised:
        credentials(load_config(tmp_path / "rollbook.yaml").kafka, tmp_path)
    assert "hunter2" not in str(raised.value)


def password_in(folder, content):
    (folder / "password").write_bytes(content)
    return credentials(KafkaConfig(sasl=LOGIN | {"password_file": "password"}), folder)["sasl_plain_password"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["", "\n", "\r\n", "\n\n"])
def test_a_password_file_is_read_as_editors_save_it(tmp_path, encoding, end):
    assert password_in(tmp_path, f" sésame #1 {end}".encode(encoding)) == " sésame #1 "


@pytest.mark.parametrize("content", [b"", b"\n", b"ada\nhunter2\n", b"hunter2\xe9", "hunter2".encode("utf-16-le")])
def test_a_file_that_holds_no_one_password_is_refused(tmp_path, content):
    with pytest.raises(ConfigurationError, match=r"kafka\.sasl\.password_file: .*password") as raised:
        password_in(tmp_path, content)
    assert "hunter2" not in str(raised.value)


def test_programs_that_get_our_environment_do_not_get_the_passwords(monkeypatch):
    for name in ("A_KAFKA_PASSWORD", "A_KEY_PASSWORD", "NO_SECRET"):
        monkeypatch.setenv(name, "value")
    tls = {"cert_file": "client.pem", "key_password_env": "A_KEY_PASSWORD"}
    KafkaConfig(tls=tls, sasl=LOGIN | {"password_env": "A_KAFKA_PASSWORD"})
    for environment in (java_environment(), program._environment({})):
        assert environment.keys() & {"A_KAFKA_PASSWORD", "A_KEY_PASSWORD", "NO_SECRET"} == {"NO_SECRET"}


def test_a_broker_that_accepts_and_stays_silent_ends_every_command_and_the_client(project):
    tasks = project.tasks([{"prompt": "?"}])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        project.configure(kafka={"bootstrap": address, "connect_timeout": 0.05})
        said = f"no Kafka broker answers at {address} (no answer in 0.05 seconds)"
        for command in (
            ["submit", tasks, "--run", "run"],
            ["run", tasks, "--run", "run"],
            ["serve"],
            ["status"],
            ["sql", "SELECT 1"],
            ["show", "episode"],
            ["export", "--run", "run", "-o", "-"],
            *([name, "run"] for name in ("seal", "resume", "cancel", "revalidate", "report")),
        ):
            assert said in project.cli(*command, status=2).err
        with pytest.raises(rollbook.LogError) as raised:
            rollbook.connect(project.file)
        assert said in str(raised.value)
