import json

import pytest

from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.recorded_settings import record_of

CLEAN = "corpus: cases\nsampling:\n  max_tokens: 7\nagents:\n  léser:\n    tools: [read]\n"


def load(tmp_path, content):
    path = tmp_path / "rollbook.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config(path)


def test_paths_are_relative_to_the_file(tmp_path):
    config = load(tmp_path, CLEAN)
    assert (config.home, config.corpus) == (tmp_path / ".rollbook", tmp_path / "cases")


@pytest.mark.parametrize("saved", [CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), CLEAN.replace("\n", "\r\n")])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("home: x\nconcurency: 3\n", "line 2: concurency: unknown key (did you mean 'concurrency'?)"),
        (
            "agents:\n  a:\n    max_turns: 0\n",
            "line 3: agents.a.max_turns: should be greater than or equal to 1, not 0",
        ),
        ("agents:\n  a:\n    tools:\n    - read\n    - grep\n", "line 5: agents.a.tools.1: should be 'search_case'"),
        ("sampling: {temperature: .nan}\n", "line 1: sampling.temperature: should be a finite number"),
        ("\nmodel: {backend: torch}\n", "line 2: model.name: is required"),
        ("model: {name: m, backend: vllm}\n", "line 1: model: the vllm back end needs `urls`"),
        ("kafka: {bootstrap: localhost}\n", "line 1: kafka.bootstrap: expected HOST:PORT"),
        ("home: a\nkafka:\n", "line 2: kafka: is empty"),
        ("sandbox: {kind: none}\n", "line 1: sandbox.kind: should be 'bubblewrap', 'podman'"),
        ("concurrency: yes\n", "line 1: concurrency: should be a whole number"),
        ("home: a\nhome: b\n", "line 2: home: is given twice"),
        ("agents:\n\ta: {}\n", "line 2: found character '\\t'"),
        ("- a list\n", "line 1: should be keys with values"),
        (b"home: a\ncorpus: caf\xe9\n", "line 2: not UTF-8 text"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(ConfigurationError) as raised:
        load(tmp_path, content)
    assert f"{tmp_path / 'rollbook.yaml'}, {message}" in str(raised.value)


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        ("models: {judge: {name: m, url: 'http://h', model: m}}", ""),
        ("kafka: {hosts: []}", " (did you mean 'sandbox.hosts'?)"),
        ("sandbox: {pin: a}", ""),
        ("sandbox: {agent: a}", ""),
        ("sandbox: {memory: 1GB}", " (did you mean 'max_memory_bytes'?)"),
        ("agents: {a: {reward: [{kind: exact, extrct: x}]}}", " (did you mean 'extract'?)"),
        ("agents: {NAME: {env: {kind: 'a:B', sed: task}}}", " (did you mean 'seed'?)"),
        ("agents: {a: {max_tokens: 9}}", " (did you mean 'max_turns' or 'sampling.max_tokens'?)"),
        ("temperature: 0", " (did you mean 'sampling.temperature'?)"),
        ("model: {name: m, concurrency: 2}", " (did you mean 'concurrency' at the top level?)"),
    ],
)
def test_an_unknown_key_is_only_pointed_to_where_it_would_be_known(tmp_path, content, hint):
    with pytest.raises(ConfigurationError) as raised:
        load(tmp_path, content)
    assert str(raised.value).endswith(f": unknown key{hint}")


def test_what_a_run_records_holds_no_address(tmp_path):
    config = load(tmp_path, "model: {name: m, backend: vllm, urls: ['http://me:secret@127.0.0.1:1']}")
    assert json.loads(record_of(config))["model"]["name"] == "m"
    assert "secret" not in record_of(config)


def test_sizes_take_units_and_a_section_may_be_commented_out(tmp_path):
    (tmp_path / "r.yaml").write_text(
        "search:\n  # mode: dense\nsandbox: {max_output_bytes: 8KB, max_disk_bytes: 1 GiB}"
    )
    config = load_config(tmp_path / "r.yaml")
    assert (config.search.mode, config.sandbox.max_output_bytes, config.sandbox.max_disk_bytes) == (None, 8000, 2**30)


def test_a_tilde_before_no_users_name_is_part_of_the_path(tmp_path):
    (file := tmp_path / "rollbook.yaml").write_text("home: ~no-such-user")
    assert load_config(file).home == tmp_path / "~no-such-user"
