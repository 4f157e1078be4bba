"""What `run` says of tools."""

from contextlib import closing

from rollbook.audit.tool_use import tool_use
from rollbook.cli.results.ledger_access import current_ledger
from tests.support.modules import write_module
from tests.support.scripted import call, script

TOOLS = '''
def multiply(a: float, b: float) -> float:
    """Multiplies."""
    return a * b
'''
IN_CASE = {"case_id": "ferry", "timestep": 2}


def run(project, *tasks):
    printed = project.cli("run", project.tasks(tasks), "--run", "run")
    with closing(current_ledger(project.config)) as ledger:
        return {use.tool: (use.offered, use.calls, use.failures) for use in tool_use(ledger, ["run"])}, printed.err


def test_a_tool_that_mostly_fails_is_named_with_its_commonest_error(project):
    reads = [call("read", path=path) for path in ("absent", "missing", "missing")]
    prompt = script(call("write", path="out/a", content="a"), call("read", path="out/a"), *reads, "done")
    tools, said = run(project, {"prompt": prompt, **IN_CASE})
    assert tools == {
        "read": (True, 4, 3),
        "write": (True, 1, 0),
        "case_status": (True, 0, 0),
        "search_case": (True, 0, 0),
    }
    commonest = project.value("SELECT mode(text) FROM steps WHERE failed")
    assert "missing" in commonest and f"read failed in 3 of 4 calls, most often: {commonest}\n" in said
    assert "Calls: read 4 (3 failed), write 1, case_status 0, search_case 0\n" in said and "never called" not in said


def test_a_tool_of_ones_own_that_is_never_called_is_named(project):
    project.configure(agents={"reader": {"tools": ["case_status", "read", f"{write_module(project, TOOLS)}:multiply"]}})
    tools, said = run(project, {"prompt": script(call("case_status"), "done"), **IN_CASE})
    assert tools["multiply"] == (True, 0, 0) and "Offered, and never called: multiply\n" in said


def test_a_rows_own_tools_replace_its_agents_and_all_are_named_if_none_is_called(project):
    tools, said = run(project, {"prompt": script("done"), "tools": ["read", "write"]})
    assert tools == {"read": (True, 0, 0), "write": (True, 0, 0)}
    assert "Offered, and never called: read, write\n" in said


def test_a_healthy_run_with_a_stray_call_says_nothing_of_tools(project):
    tools, said = run(project, {"prompt": script(call("case_status"), call("invented"), "done"), **IN_CASE})
    assert tools["invented"] == (False, 1, 1) and tools["case_status"] == (True, 1, 0)
    assert [words for words in ("failed in", "never called", "Calls:") if words in said] == []
