import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollbook.producers.checking import read_tasks
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text
from tests.support.events import row_from_task
from tests.support.needs import shared_data

ROWS = [
    {"id": "007", "prompt": "Wer fährt?\u2028", "agent": "reader", "answer": 10**30, "metadata": {"a": [{"b": None}]}},
    {"prompt": "Who?", "agent": "reader", "case_id": "ferry", "timestep": 2, "samples": 3},
]
CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def read(project, content, **options):
    path = project.folder / "tasks.jsonl"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [row_from_task(task) for task in read_tasks(project.config, path, "run", **options)]


def test_rows_arrive_unchanged_and_a_dry_run_can_be_submitted_again(project):
    first, second = read(project, CLEAN, samples=5)
    assert first == {**ROWS[0], "split": "train", "samples": 5}
    assert second == {**ROWS[1], "split": "train", "id": second["id"]}
    dry_run = project.cli("submit", project.folder / "tasks.jsonl", "--run", "run", "-n", 5, "--dry-run").out
    assert read(project, dry_run) == [first, second]
    assert not project.config.home.exists()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", " \n\n"),
        CLEAN.rstrip("\n"),
        CLEAN.replace("\n", "\n\ufeff", 1),
        CLEAN.replace('"timestep": 2', '"timestep": 2.0'),
        CLEAN.replace('"timestep": 2', '"timestep": "2", "split": null'),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(project, saved):
    assert read(project, saved) == read(project, CLEAN)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "a"', "not JSON"),
        ('"text"', "should be keys with values"),
        ('{"agent": "reader"}', "prompt: is required"),
        ('{"prompt": " ", "agent": "reader"}', "prompt: is empty"),
        ('{"prompt": 7, "agent": "reader"}', "prompt: should be text or a list"),
        ('{"prompt": [{"role": "tool", "content": "a"}]}', "prompt.0: is a tool's result"),
        ('{"prompt": "\\ud800", "agent": "reader"}', "prompt"),
        ('{"prompt": "a", "prompt": "b"}', "prompt: is given twice"),
        ('{"prompt": "a", "agent": "raeder"}', "agent: rollbook.yaml has no agent 'raeder' (did you mean 'reader'?)"),
        ('{"prompt": "a", "timstep": 1}', "timstep: unknown key (did you mean 'timestep'?)"),
        ('{"prompt": "a", "case_id": "ferry"}', "case_id and timestep go together"),
        ('{"prompt": "a", "agent": "reader", "case_id": "fery", "timestep": 1}', "case_id: "),
        ('{"prompt": "a", "agent": "reader", "case_id": "ferry", "timestep": 9}', "timestep: case 'ferry' has no"),
        ('{"prompt": "a", "case_id": "ferry", "timestep": true}', "timestep: should be a whole number"),
        ('{"prompt": "a", "agent": "reader", "case_id": "held-out", "timestep": 1, "split": "train"}', "split: is"),
        ('{"prompt": "a", "split": "test"}', "split: should be 'train' or 'eval'"),
        ('{"prompt": "a", "samples": 0}', "samples: should be greater"),
        ('{"prompt": "a", "answer": NaN}', "answer: cannot be kept as JSON"),
        ('{"prompt": "a", "agent": "reader", "id": "007"}', "id: '007' is already the id of"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep"),
        pytest.param('{"prompt": "a", "answer": ' + "[" * 101 + "]" * 101 + "}", "nested too deeply", id="101 levels"),
    ],
)
def test_a_bad_row_is_named_by_file_line_key_and_cause(project, line, cause):
    with pytest.raises(InputError) as raised:
        read(project, f"{CLEAN}\n{line}\n")
    assert str(raised.value).startswith(f"{project.folder / 'tasks.jsonl'}, line 4: {cause}")


def test_several_bad_rows_are_reported_together_up_to_a_limit(project):
    with pytest.raises(InputError) as raised:
        read(project, "{\n" * 50)
    assert "line 10:" in str(raised.value) and str(raised.value).endswith("and more after that")


def test_a_row_past_the_size_limit_is_refused(project, monkeypatch):
    monkeypatch.setattr(json_text, "MAX_ROW_BYTES", 100)
    with pytest.raises(InputError, match="line 1: longer than a row may be"):
        read(project, CLEAN)


def test_a_page_that_is_missing_is_found_before_any_work(project):
    (project.folder / "corpus/train/cases/ferry/timestep-2/pages/page_0001.md").unlink()
    with pytest.raises(InputError, match=r"line 2: .*page_0001\.md: cannot be read"):
        read(project, CLEAN)


def test_equal_rows_are_separate_tasks_and_ids_survive_reordering(project):
    a, b = (json.dumps({"prompt": prompt}) + "\n" for prompt in "ab")
    ids = [row["id"] for row in read(project, a + b + a, agent="reader")]
    assert len(set(ids)) == 3
    assert [row["id"] for row in read(project, b + a + a, agent="reader")] == [ids[1], ids[0], ids[2]]


def test_the_agent_option_overrides_rows_and_says_so(project, caplog):
    assert read(project, '{"prompt": "a", "agent": "theirs"}', agent="reader")[0]["agent"] == "reader"
    assert "'theirs'" in caplog.text


def test_a_case_under_eval_makes_an_eval_task(project):
    assert read(project, '{"prompt": "a", "case_id": "held-out", "timestep": 1}', agent="reader")[0]["split"] == "eval"


def test_the_real_task_bank_is_read(project):
    corpus = shared_data("gsj/corpus")
    project.configure(corpus=str(corpus))
    tasks = [
        row_from_task(task) for task in read_tasks(project.config, corpus / "taskbank.parquet", "r", agent="reader")
    ]
    assert [row["split"] for row in tasks] == ["train"] * 9 + ["eval"] * 3
    assert (tasks[0]["id"], tasks[0]["timestep"]) == ("case_0001/5/skill:summarize", 5)
    assert tasks[0]["prompt"] == (corpus / "skills/summarize/SKILL.md").read_text()


def test_a_task_banks_free_prompts_are_read_and_its_faults_named(project):
    def bank(*rows):
        return parquet(rows)

    row = {"case_id": "ferry", "timestep": 1, "prompt_id": "free:a", "split": "train", "prompt_source": "free"}
    row |= {"prompt_text": "Who?", "skill_card_text": None}
    assert read(project, bank(row), agent="reader")[0]["prompt"] == "Who?"
    for content, cause in [
        (bank(row, {**row, "prompt_source": "skill:a"}), "row 2: skill_card_text: is empty"),
        (bank({"text": "a"}), "prompt.*--prompt-column"),
        (bank(row)[:-20], "a damaged Parquet file"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(project, content, agent="reader")


def test_gym_rows_may_share_an_id_and_a_made_id_gives_way_to_a_given_one(project):
    gym = {"id": 0, "responses_create_params": {"input": "a"}}
    tasks = read_tasks(project.config, [{"id": "0-2", "prompt": "a"}, gym, gym], "run", agent="reader")
    assert [task.task_id for task in tasks] == ["0-2", "0", "0-3"]


def test_a_spreadsheet_gives_the_dry_run_of_the_same_rows_in_json(project):
    rows = [{"id": "007", "prompt": "Who; why?", "case_id": "ferry", "timestep": 2, "answer": "Marta"}]
    sheet = (
        'Ferry questions;;\r\n\r\nID;Question;Case ID;Timestep;Answer\r\n007;"Who; why?";ferry;2.0;Marta\r\n;;;;\r\n'
    )
    assert read(project, sheet.encode("utf-16"), agent="reader") == read(project, json.dumps(rows), agent="reader")


def test_a_column_that_is_named_must_exist(project):
    with pytest.raises(InputError, match="no row has 'gold'"):
        read(project, CLEAN, answer_column="gold")


def test_tools_are_checked_for_each_agent_that_is_given_them(project):
    project.configure(agents={"reader": {"tools": ["read"]}, "bare": {}})
    rows = [{"prompt": "a", "tools": ["read"], "agent": name} for name in ("reader", "reader", "bare", "bare")]
    with pytest.raises(InputError, match=r"^.*row 3: tools: agent 'bare' cannot serve 'read'.*\n.*row 4: .*$"):
        read_tasks(project.config, rows, "run")


def parquet(rows):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "content", ["prompt,problem\n,P-18\n", parquet([{"prompt": None, "problem": "P-18"}])], ids=len
)
def test_an_empty_cell_does_not_make_another_column_the_prompt(project, content):
    with pytest.raises(InputError, match=r"(line 2|row 1): prompt: is empty"):
        read(project, content, agent="reader")


def test_a_long_dry_run_comes_in_pieces_of_whole_lines(project):
    tasks = read_tasks(project.config, [{"prompt": "a" * 300_000, "id": number} for number in range(9)], "run")
    pieces = [[json.loads(line)["id"] for line in block.splitlines()] for block in tasks.blocks()]
    assert pieces == [[*"0123"], [*"4567"], ["8"]]


def test_a_title_that_names_a_prompt_column_is_not_the_header(project):
    assert [row["prompt"] for row in read(project, "Problem,Set 3\nid,question\n1,Who?\n", agent="reader")] == ["Who?"]


def test_a_banks_other_columns_are_not_read(project):
    row = {"case_id": "ferry", "timestep": 1, "prompt_id": "a", "split": "train", "prompt_source": "free"}
    row |= {"prompt_text": "Who?", "skill_card_text": None}
    assert read(project, parquet([{**row, "digest": b"\xff"}]), agent="reader") == read(
        project, parquet([row]), agent="reader"
    )


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ('{"prompt": "a", "reward_model": {"ground_truth": {"target": ["x"]}}}', "Some answers are objects"),
        ('{"responses_create_params": {"input": "a"}, "split": "hard"}', "'hard' is not a word for eval"),
        ("question,id\na,1.23457E+17\n", "a spreadsheet has rounded"),
        ("question,anwser,test\na,b,c\n", "kept as metadata: 'anwser' (did you mean 'answer'?), 'test'\n"),
    ],
)
def test_what_may_be_a_mistake_is_warned_of(project, caplog, content, warning):
    read(project, content, agent="reader")
    assert warning in caplog.text
