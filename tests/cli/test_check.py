import codecs
import io
import json
import uuid

import pytest

from rollbook.cli.main import main
from rollbook.cli.results.export_polar import conversations
from rollbook.pins import result_files
from tests.support.logs import embedded_only
from tests.support.needs import shared_data
from tests.support.scripted import call, refusal, script
from tests.support.tiny_tokenizer import decode, encode

TRACES = ("clean.json", "missing-evidence.json", "other-estate.json", "thinking-on.json")


@pytest.fixture
def gsj():
    return shared_data("gsj")


@pytest.fixture
def check(tmp_path, monkeypatch, capfd):
    """In a folder with no configuration. Gives the exit status, the JSON and the messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, piped=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped)))
        status, printed = main(["check", "--json", *map(str, arguments)]), capfd.readouterr()
        return status, json.loads(printed.out or "null"), printed.err

    return run


@pytest.mark.parametrize("pins", ["pins.gsj.json", "pins.thinking-on.gsj.json"])
@pytest.mark.parametrize("name", TRACES)
def test_real_traces_get_the_findings_that_their_makers_give(check, gsj, pins, name):
    expected = json.loads((gsj / "expected-findings.json").read_text())[pins][name]
    session_id = json.loads((gsj / "traces" / name).read_text())["session_id"]
    status, checked, _ = check(gsj / "traces" / name, "--pins", gsj / pins)
    assert (status, checked) == (1 if expected else 0, [{"session_id": session_id, "findings": expected}])


def as_lines(results):
    return "".join(json.dumps(result) + "\n" for result in results)


FORMS = {
    "an envelope": lambda results: json.dumps({"task_id": "t", "results": results}).encode(),
    "a list": lambda results: json.dumps(results, indent=2).encode(),
    "lines": lambda results: as_lines(results).encode(),
    "lines of envelopes": lambda results: as_lines({"results": [result]} for result in results).encode(),
    "joined files": lambda results: "".join("\ufeff" + json.dumps(result, indent=1) for result in results).encode(),
    "from Windows": lambda results: codecs.BOM_UTF8 + ("\n" + as_lines(results)).replace("\n", "\r\n\r\n").encode(),
    "UTF-16": lambda results: json.dumps(results, indent=1, ensure_ascii=False).encode("utf-16"),
    "gsj's quarantine": lambda results: as_lines({"findings": [], "session_result": r} for r in results).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike_from_a_file_and_from_standard_input(check, gsj, tmp_path, form):
    files, pins = [gsj / "traces" / name for name in TRACES[:2]], ("--pins", gsj / "pins.gsj.json")
    data = FORMS[form]([json.loads(file.read_text()) for file in files])
    (tmp_path / "results").write_bytes(data)
    expected = check(*files, *pins)
    assert expected[0] == 1 and len(expected[1]) == 2
    assert check("results", *pins) == check("-", *pins, piped=data) == check(*pins, piped=data) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "results: holds no results"),
        (b'{"results": []}', "results: holds no results"),
        (b'{"session_id": "a"}\n\n{"session_id": \n', "results, line 3, column 16: not JSON"),
        (b'\n{\n"session_id": "a",,\n}', "results, line 3, column 19: not JSON"),
        (b'[{"session_id": "a"}, 7]', "results, line 1, result 2: not a Polar result"),
        (b'{"episode_id": "a", "traces": []}', "export with --format polar"),
        (b'{\n"session_id": "\xe9"}', "results, line 2: not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"session_id": ' + b"9" * 5000 + b"}", "too many digits"),
        (b'{"session_id": "' + b"a" * 200_000 + b'"}', "one JSON document may have"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_used_exits_2_with_its_place(check, tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(result_files, "MAX_DOCUMENT", 150_000)
    (tmp_path / "results").write_bytes(data)
    status, checked, message = check("results")
    assert (status, checked) == (2, None) and cause in message


def test_pins_that_cannot_be_used_exit_2_and_never_fall_through(check, gsj, tmp_path, monkeypatch):
    clean, document = gsj / "traces/clean.json", json.loads((gsj / "pins.gsj.json").read_text())
    (tmp_path / "rollbook.yaml").write_text(f"pins: {json.dumps(str(gsj / 'pins.gsj.json'))}")
    assert check(clean)[0] == 0
    monkeypatch.setenv("GSJ_PINS_PATH", "mine.json")
    status, _, message = check(clean)
    assert status == 2 and "mine.json" in message
    document["pins"]["tool_roster_hash"] = []
    (tmp_path / "mine.json").write_text(json.dumps(document))
    status, _, message = check(clean)
    assert status == 2 and "mine.json" in message and "tool_roster_hash" in message
    assert check("absent.json", "--pins", gsj / "pins.gsj.json")[0] == 2


def test_without_pins_it_says_so(check, gsj):
    status, _, message = check(gsj / "traces/thinking-on.json")
    assert status == 0 and "unpinned" in message


def test_what_a_result_says_cannot_act_on_the_terminal(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "result").write_text(json.dumps({"session_id": "\x1b[2J\ud800", "status": "\x1b]0;"}))
    assert main(["check", "result"]) == 1
    assert capfd.readouterr().out.splitlines() == [
        r"result, line 1: \x1b[2J\ud800 is quarantined",
        r"    ADM1:status_not_completed:\x1b]0;",
        "    ADM3:trajectory_missing",
    ]


GATES = """
import sys, threading

def passes(episode): print("Looking.")
def one(episode): return f"MY1:{episode.case_id}:{episode.polar_result['node_id']}"
def several(episode): yield from ["MY1:a", "MY2:b"]
async def waits(episode): return ["MY1:a"]
def raises(episode): return 1 / 0
def exits(episode): sys.exit(0)
def says_true(episode): return True
def edits(episode): episode.traces[0].loss_mask[0] = 0
def hangs(episode): threading.Event().wait()
def short(episode): return ["MY1:short"] if episode.traces[0].loss_mask.sum() < 4 else []
"""


def own_gates(folder):
    name = f"gates_{uuid.uuid4().hex}"
    (folder / f"{name}.py").write_text(GATES)
    return name


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ("passes", []),
        ("one", ["MY1:case_0001:gsj-node-01"]),
        ("several", ["MY1:a", "MY2:b"]),
        ("waits", ["MY1:a"]),
        ("raises", ["UG1:gate_raised:GATE:ZeroDivisionError: division by zero"]),
        ("exits", ["UG1:gate_raised:GATE:Contained: SystemExit(0)"]),
        ("says_true", ["UG1:gate_raised:GATE:TypeError: a gate returns None, a finding or a list of them, not True"]),
        ("edits", ["UG1:gate_raised:GATE:ValueError: assignment destination is read-only"]),
        ("hangs", ["UG1:gate_timed_out:GATE"]),
    ],
)
def test_a_users_gate_gives_findings_and_is_one_if_it_fails(check, gsj, tmp_path, gate, expected):
    name = f"{own_gates(tmp_path)}:{gate}"
    (tmp_path / "rollbook.yaml").write_text(
        f"gates: {{custom: ['{name}'], timeout: {0.05 if gate == 'hangs' else 60}}}"
    )
    [checked] = check(gsj / "traces/clean.json")[1]
    assert checked["findings"] == [finding.replace("GATE", name) for finding in expected]


def test_a_gate_that_cannot_be_imported_is_an_error_of_the_configuration(check, gsj, tmp_path):
    (tmp_path / "rollbook.yaml").write_text("gates: {custom: ['nowhere:gate']}")
    status, _, message = check(gsj / "traces/clean.json")
    assert status == 2 and "gates.custom: cannot use nowhere:gate" in message


@embedded_only
def test_an_export_in_polars_shape_reads_back_to_the_verdicts_findings(either, model):
    agent = either.settings["agents"]["reader"] | {"system_prompt": "Be brief."}
    either.configure(
        pins="pins.json", agents={"reader": agent}, gates={"custom": [f"{own_gates(either.folder)}:short"]}
    )
    either.cli("pins", "approve")
    searches, respond = script(call("search_case", query="captain"), "Marta"), model.respond
    rows = {
        "searches": {"prompt": searches, "case_id": "ferry", "timestep": 2, "answer": "Marta"},
        "own prompt": {"prompt": [{"role": "system", "content": "Rhyme."}, {"role": "user", "content": "?"}]},
        "short": {"prompt": script("a")},
        "sentinel": {"prompt": script("a sentinel")},
        "fails": {"prompt": "Refuse."},
    }

    def with_a_sentinel(request):
        if "Refuse." in decode(request["prompt"]):
            return refusal(400, "no")
        status, reply = respond(request)
        if len(logprobs := reply["choices"][0]["logprobs"]["token_logprobs"]) == len(encode("a sentinel")) + 1:
            logprobs[1] = -9999
        return status, reply

    model.respond = with_a_sentinel
    either.cli("run", either.tasks([{"id": name, **row} for name, row in rows.items()]), "--run", "r")
    verdicts = either.sql("SELECT episode_id AS session_id, findings FROM episodes ORDER BY task_index")
    assert [[finding[:3] for finding in row["findings"][:1]] for row in verdicts] == [
        *([], ["G2:"], ["MY1"], ["LP3"], ["ADM"])
    ]
    file = either.folder / "results.jsonl"
    either.cli("export", "--run", "r", "--format", "polar", "--all", "-o", file)
    assert json.loads(either.cli("check", file, "--json", status=1).out) == verdicts

    [result], [row] = either.exported("r", "--format", "polar"), either.exported("r")
    [trace] = result["trajectory"]["traces"]
    for name in ("prompt_ids", "response_ids", "loss_mask", "response_logprobs"):
        assert trace[name] == row["traces"][0][name]
    assert [message["content"] for message in trace["prompt_messages"]] == ["Be brief.", searches]
    asked, found, answered = trace["response_messages"]
    assert found["tool_call_id"] == asked["tool_calls"][0]["id"] and "captain is Marta" in found["content"]
    assert (answered["content"], trace["reward"], len(trace["tools"])) == ("Marta", 1, 4)


def test_a_forked_traces_prompt_has_the_turns_that_it_shares():
    def turn(asked, said, trace, forked_from=None, shared=0):
        step = {"kind": "model", "messages_json": json.dumps([{"content": asked}]), "text": said, "trace": trace}
        return step | {"forked_from": forked_from, "shared_tokens": shared, "context_tokens": 3, "sampled_tokens": 2}

    talks = conversations([turn("q1", "a1", 0), turn("q2", "a2", 0), turn("q3", "a3", 1, 0, 5), turn("q4", "a4", 1)], 2)
    assert [[" ".join(message["content"] for message in part) for part in talk] for talk in talks] == [
        ["q1", "a1 q2 a2"],
        ["q1 a1 q3", "a3 q4 a4"],
    ]
