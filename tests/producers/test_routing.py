import json

import pytest

import rollbook
from rollbook.infra.log.base import Entry
from rollbook.producers.checking import read_tasks
from rollbook.producers.routing import Router
from rollbook.schemas.errors import InputError
from rollbook.schemas.rows.records import task_from_record
from rollbook.schemas.topics import Partition, Position, Topic

# A contract: users' files rely on every cell. Each is the agent and the rule, for a row with a, with b and with none.
TABLE = [
    ({}, None, [("a", "row"), ("b", "row"), None]),
    ({"a": "x"}, None, [("x", "map"), ("b", "row"), None]),
    ({"a": "x", "_default": "y"}, None, [("x", "map"), ("y", "default"), ("y", "default")]),
    ({}, "z", [("z", "default"), ("z", "default"), ("z", "default")]),
    ({"a": "x"}, "z", [("x", "map"), ("z", "default"), ("z", "default")]),
    ({"a": "b", "b": "x"}, None, [("b", "map"), ("x", "map"), None]),
    ({"a": "a", "_default": "y"}, "y", [("a", "map"), ("y", "default"), ("y", "default")]),
]
CELLS = [
    (agent_map, agent, asked, expected)
    for agent_map, agent, routes in TABLE
    for asked, expected in zip(("a", "b", None), routes, strict=True)
]


@pytest.fixture
def project(project):
    project.configure(agents={**project.settings["agents"], **{name: {} for name in "abxyz"}})
    return project


def row(asked):
    return {"prompt": "Who?", "agent": asked, "answer": "Marta"}


def foreign(asked):
    return json.dumps({"run": "run", **row(asked)}).encode()


def dry_run(project, asked, *options, status=0):
    return project.cli("submit", project.tasks(map(row, asked)), "--run", "run", "--dry-run", *options, status=status)


def route(make):
    try:
        task = make()
    except InputError as error:
        assert "the row names none" in str(error)
        return None
    return task.agent, task.routed_by, task.asked_agent


@pytest.mark.parametrize(("agent_map", "agent", "asked", "expected"), CELLS)
def test_the_table_holds_for_arguments_flags_the_configuration_and_the_topic(
    project, agent_map, agent, asked, expected
):
    def of_a_file(**options):
        return route(lambda: read_tasks(project.config, [row(asked)], "run", agent=agent, **options).task(0))

    recorded = expected and (*expected, asked)
    assert of_a_file(agent_map=agent_map) == recorded
    flags = [f"--agent-map={old}={new}" for old, new in agent_map.items()] + ([f"--agent={agent}"] if agent else [])
    printed = dry_run(project, [asked], *flags, status=0 if expected else 2).out
    assert (json.loads(printed)["agent"] if printed else None) == (expected and expected[0])
    project.configure(agent_map=agent_map)
    assert of_a_file() == recorded
    project.configure(agent_map=agent_map | ({"_default": agent} if agent else {}))
    sent = task_from_record(foreign(asked), Position(Topic.TASKS, 0, 0))
    assert route(lambda: Router(project.config).route(sent)) == recorded


def test_the_only_agent_takes_the_rows_that_name_none_and_no_others(project):
    project.configure(agents={"a": {}})
    assert route(lambda: read_tasks(project.config, [row(None)], "run").task(0)) == ("a", "default", None)
    sent = task_from_record(foreign(None), Position(Topic.TASKS, 0, 0))
    assert route(lambda: Router(project.config).route(sent)) == ("a", "default", None)
    assert "has no agent 'b'" in dry_run(project, "b", status=2).err


def test_a_flag_replaces_the_configured_entry_for_its_name_alone(project):
    project.configure(agent_map={"a": "x", "b": "x"})
    assert [json.loads(line)["agent"] for line in dry_run(project, "ab", "--agent-map=b=y").out.splitlines()] == [*"xy"]


def test_every_unknown_name_is_listed_at_once_and_nothing_is_published(project):
    names = [f"theirs_{number}" for number in range(30)]
    file = project.tasks(map(row, ["a", "raeder", None, *names, "raeder", "raeder", None]))
    first, second, *others = project.cli("submit", file, "--run", "run", status=2).err.splitlines()
    assert first.startswith(f"error: {file}, line 2: agent: rollbook.yaml has no agent 'raeder' (did you mean 'reader'")
    assert "--agent-map raeder=reader" in first and "3 rows" in first
    assert "line 3: agent: the row names none" in second and "2 rows" in second
    assert all(f"'{name}'" in line for name, line in zip(names, others, strict=True))
    assert project.sql("SELECT * FROM runs") == []


def test_a_file_without_agents_is_told_once_to_copy_the_workers(project):
    project.configure(agents={})
    [said] = dry_run(project, ["a", "b", None], status=2).err.splitlines()
    assert "has no `agents`" in said and "a copy of their file" in said and "--agent" not in said


def test_rows_that_name_no_agent_leave_the_map_unused_without_a_warning(project):
    assert dry_run(project, [None], "--agent=z", "--agent-map=theirs=x").err == ""


def test_a_name_of_something_else_is_told_apart(project):
    project.configure(services={"gym": {"url": "http://127.0.0.1:1"}})
    kinds = {project.config.model.name: "the model", "search_case": "a tool", "gym": "a service", "model": "a section"}
    said = dry_run(project, kinds, status=2).err
    assert all(f"{name!r} exists but is not an agent: it is {kind}" in said for name, kind in kinds.items())


def test_overridden_names_and_unused_entries_are_warned_of_once(project):
    unused, overridden = sorted(
        dry_run(project, ["a", "b", "b", "their", "z", None], "--agent=z", "--agent-map=theirs=x").err.splitlines(),
        reverse=True,
    )
    assert overridden == "Agent 'z' runs rows that asked for 'a', 'b', 'their'"
    assert unused == "agent_map: no row asks for 'theirs' (did you mean 'their'?)"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--agent=x --agent-map=_default=y", "--agent x means `_default: x`, but agent_map has `_default: y`"),
        ("--agent-map=a=x --agent-map=a=y", "gives 'a' to both 'x' and 'y'"),
        ("--agent-map=a", "takes OLD=NEW"),
        ("--agent-map=a=", "takes OLD=NEW"),
        ("--agent=raeder", "no agent 'raeder' (did you mean 'reader'?). It comes from `_default` or --agent"),
        ("--agent-map=a=raeder --skip-invalid", "It comes from the entry for 'a'"),
    ],
)
def test_a_faulty_map_is_refused(project, flags, cause):
    assert cause in dry_run(project, "ab", *flags.split(), status=2).err


@pytest.mark.parametrize("agent_map", [["a"], {"a": None}, {"a": ""}])
def test_a_faulty_map_in_python_is_refused(project, agent_map):
    with rollbook.connect(project.file) as book, pytest.raises(InputError, match="agent_map: should"):
        book.submit([row("a")], run="run", agent_map=agent_map)


def test_foreign_tasks_are_routed_or_dead_lettered_in_a_files_words(project):
    project.configure(agent_map={"theirs": "reader"})
    with rollbook.connect(project.file) as book:
        entries = [Entry(Partition(Topic.TASKS, 0), None, foreign(name)) for name in ("theirs", "raeder")]
        book._background.run(book._inner._log.append(entries))
    project.cli("run", project.tasks([row("theirs")]), "--run", "other")
    [cause] = [letter["cause"] for letter in project.sql("SELECT cause FROM dead_letters")]
    assert cause in dry_run(project, ["raeder"], status=2).err
    assert "has no agent 'raeder'" in project.cli("status").out
    routes = project.sql("SELECT asked_agent, agent, routed_by FROM tasks")
    assert routes == [{"asked_agent": "theirs", "agent": "reader", "routed_by": "map"}] * 2
