import copy
import json
import random

import msgspec
import pytest

from rollbook.schemas import codec
from rollbook.schemas.errors import InputError, UnreadableRecord
from rollbook.schemas.identity import short_hash
from rollbook.schemas.rows import native as rows
from rollbook.schemas.rows.native import row_fingerprint, task_fingerprint, task_of
from rollbook.schemas.rows.records import task_from_record
from rollbook.schemas.rows.shapes import Shapes
from rollbook.schemas.topics import Position, Topic

POSITION = Position(Topic.TASKS, 0, 0)
FUNCTION = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {"at": {}}}}
TOOL = {"type": "function", "function": FUNCTION}
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"at": "sea"}'}}
HISTORY = [
    {"role": "system", "content": "Be brief.\nBe right."},
    {"role": "user", "content": "Who?"},
    {"role": "assistant", "content": "Let me see.", "reasoning_content": "Hm.", "tool_calls": [CALL]},
    {"role": "tool", "content": "Fog.", "tool_call_id": "c1"},
]
THOUGHT = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
BANK = {"case_id": "c", "timestep": 1, "prompt_id": "p", "split": "eval", "prompt_source": "free"}
BANK |= {"prompt_text": "Who?", "skill_card_text": None}
PICTURE = {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AA"}]}


def read(given, **options):
    return msgspec.to_builtins(Shapes(**options).row(copy.deepcopy(given)))


def gym(given, **request):
    return {"responses_create_params": {"input": given, **request}}


def user(content):
    return {"role": "user", "content": content}


@pytest.mark.parametrize(
    "given",
    [
        {"prompt": [user("Who?")], "agent_name": "a"},
        {"Prompt": "Who?", "agent_ref": {"type": "responses_api_agents", "name": "a"}},
        {"messages": [{"content": [{"type": "text", "text": "Who?"}], "role": "user"}], "agent": "a", "tools": []},
        {"question": "Who?", "agent": "a"},
        {"problem": "Who?", "agent": "a"},
        {**gym("Who?"), "agent_ref": {"name": "a"}},
        {**gym([{"type": "message", **user([{"type": "input_text", "text": "Who?"}])}], tools=None), "agent": "a"},
    ],
)
def test_every_shape_gives_the_same_row(given):
    assert read(given) == {"prompt": "Who?", "agent": "a"}


def test_responses_items_become_the_chat_that_they_stand_for():
    parts = [{"type": "input_text", "text": text} for text in ("Be brief.", "Be right.")]
    items = [
        {"role": "developer", "content": parts},
        user("Who?"),
        THOUGHT,
        {
            "id": "m",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Let me see.", "annotations": []}],
        },
        {"type": "function_call", "call_id": "c1", "name": "look", "arguments": '{"at":"sea"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Fog."},
    ]
    expected = {"prompt": HISTORY, "tools": [TOOL]}
    assert read(gym(items, tools=[{"type": "function", **FUNCTION}])) == expected
    assert read({"messages": HISTORY, "tools": [TOOL]}) == read(expected) == expected
    assert read(gym("Who?", instructions="Be brief.\nBe right."))["prompt"] == HISTORY[:2]


def test_a_gym_rows_other_keys_are_all_kept_for_the_grader():
    others = {"id": 7, "expected_answer": 10**30, "metadata": {"a": [None]}, "timestep": 3, "image": "x", "samples": 0}
    shapes = Shapes()
    row = shapes.row({**gym("Who?", temperature=0.5), **others})
    assert (row.id, row.answer, row.timestep, row.image) == ("7", 10**30, None, None)
    assert row.metadata == others | {"responses_create_params": {"temperature": 0.5}}
    assert "temperature is not obeyed" in str(shapes.notes)


def test_a_verl_row_gives_its_answer_split_and_tools():
    others = {"data_source": "gsm8k", "reward_model": {"ground_truth": "007"}}
    others["extra_info"] = {"split": "test", "tools_kwargs": {"look": {"create_kwargs": {}}, "another_rows": None}}
    given = {"prompt": HISTORY[:2], "agent_name": "a", **others}
    expected = {"prompt": HISTORY[:2], "agent": "a", "answer": "007", "split": "eval", "tools": ["look"]}
    assert read(given) == read({**given, "images": None}, is_table=True) == expected | {"metadata": others}


def test_a_tables_padding_and_json_cells_are_undone():
    padded = {**FUNCTION, "strict": None, "parameters": {"type": "object", "properties": {"at": {}, "other": None}}}
    given = {"messages": [{**user("Who?"), "tool_calls": None}], "tools": [{"function": padded}], "id": None}
    assert read(given, is_table=True) == {"prompt": "Who?", "tools": [TOOL]}
    cells = {"id": "007", "case_id": " c", "timestep": "5.0", "split": "Validation ", "answer": "08", "level": "01"}
    cells |= {"prompt": json.dumps(HISTORY), "metadata": '{"n": 1}', "tools": '["look"]'}
    assert read(cells, is_table=True, cells_are_text=True) == {
        **{"id": "007", "case_id": "c", "timestep": 5, "split": "eval", "answer": "08"},
        **{"prompt": HISTORY, "metadata": {"level": "01", "n": 1}, "tools": ["look"]},
    }


def test_named_columns_go_before_the_usual_ones():
    row = read(
        {"Task Text": "Who?", "prompt": "p", "gold": 1, "answer": 2}, prompt_column="task text", answer_column="gold"
    )
    assert row == {"prompt": "Who?", "answer": 1, "metadata": {"prompt": "p", "answer": 2}}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (gym([]), "responses_create_params.input: is empty"),
        (gym("", instructions="Be brief."), "input: is empty"),
        (gym([PICTURE]), "input.0.content.0: holds an image"),
        (gym(HISTORY[:1]), "must end with a user message"),
        (gym([{"type": "web_search_call"}]), "input.0.type: should be"),
        (gym([user("a"), {"type": "function_call", "name": "f", "arguments": "{"}]), "input.1.arguments: not JSON"),
        (gym("a", tools=[{"type": "web_search"}]), "tools.0: is of type 'web_search'"),
        (gym("a", tools=[FUNCTION, {"name": "look"}]), "tools.1: another tool is called 'look'"),
        ({"responses_create_params": 3}, "should be keys with values"),
        ({"messages": HISTORY[:3]}, "messages: must end with a user message"),
        ({"messages": [user([{"type": "image_url", "image_url": {"url": "x"}}])]}, "holds an image"),
        ({"question": "a", "image": "cat.PNG"}, "image: holds an image"),
        ({"prompt": "<image>", "reward_model": {}, "images": [{"path": "a"}]}, "images: holds an image"),
        ({"question": "a", "split": "hard"}, "split: should be 'train' or 'eval'"),
        ({"question": "a", "level": 1, "metadata": {"level": 2}}, "level: is given twice"),
        ({"prompt": [{**user("a"), "contnet": 1}]}, r"prompt.0.contnet: unknown key \(did you mean 'content'"),
        ({"prompt": "a", "level": 1}, "level: unknown key.*--prompt-column prompt"),
        ({"text": "a"}, "the row has text.*--prompt-column"),
    ],
)
def test_a_row_that_cannot_be_run_names_its_key_and_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        read(given)


ODD = [
    None,
    True,
    0,
    1,
    -1,
    5.0,
    2.5,
    1e22,
    2**31,
    10**30,
    "",
    " ",
    "5",
    "eval",
    'é"\\\n\x00\x1f\u2028😀',
    "a\x7f",
    "x" * 1001,
]
ODD += [[], {}, [1], {"a": 1e-7}, [{}], HISTORY, [TOOL], ["look"], "[", "{}"]


def mutated(value, chance):
    if chance.random() < 0.06:
        return copy.deepcopy(chance.choice(ODD))
    if isinstance(value, dict):
        return {key: mutated(item, chance) for key, item in value.items() if chance.random() > 0.03}
    return [mutated(item, chance) for item in value] if isinstance(value, list) else value


def test_any_row_is_refused_in_words_or_becomes_a_task_that_the_topic_takes_as_it_is():
    chance, taken = random.Random(0), 0
    native = {"id": "a", "prompt": "Who?", "case_id": "c", "timestep": 1, "answer": 1, "samples": 2, "epoch": 1}
    items = [user([{"type": "input_text", "text": "a"}]), {"type": "function_call", "name": "f", "arguments": "{}"}]
    shapes = [
        native,
        {"messages": HISTORY, "tools": [TOOL], "metadata": {}, "split": "train", "image": "alpine"},
        {
            **gym([*items, {"type": "function_call_output", "output": "b"}], tools=[FUNCTION]),
            "agent_ref": {"name": "a"},
        },
        {"prompt": [user("a")], "reward_model": {"ground_truth": 1}, "extra_info": {"tools_kwargs": {"f": {}}}},
        BANK,
        gym([user("a"), THOUGHT, THOUGHT, {**HISTORY[2], "content": ""}, HISTORY[3]]),
    ]
    for _ in range(6000):
        try:
            row = Shapes(is_table=chance.random() < 0.5).row(mutated(chance.choice(shapes), chance))
        except InputError:
            continue
        row.id, taken = row.id or "t", taken + 1
        task = task_of(row, "run")
        assert task_from_record(codec.encode(task), POSITION) == task
        assert row_fingerprint(row) == task_fingerprint(task)
        assert Shapes().row(msgspec.to_builtins(row)) == row
    assert 1500 < taken < 5000


@pytest.mark.parametrize("key", rows.Row.__struct_fields__)
def test_the_quick_check_takes_nothing_that_the_careful_one_would_refuse_or_change(key):
    for value in ODD:
        try:
            row = msgspec.convert(fields := {"prompt": "a", key: value}, rows.Row)
        except msgspec.ValidationError:
            continue
        assert repr(rows._coerced(fields)) == repr(row)


@pytest.mark.parametrize("value", [each for each in ODD if each is not None], ids=lambda value: repr(value)[:12])
def test_a_row_without_an_id_gets_the_one_that_earlier_releases_gave_it(value):
    def spelt(value):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    row = Shapes().row({"prompt": f"Who {value}?", "answer": value, "case_id": "c", "timestep": 2})
    assert row_fingerprint(row) == short_hash(spelt([user(f"Who {value}?")]), "c", 2, spelt(value))


def test_the_topic_takes_other_shapes_and_respells_a_foreign_event():
    sent = task_from_record(json.dumps({"run": "run", **gym(HISTORY), "key": 1}).encode(), POSITION)
    assert (json.loads(sent.messages_json), sent.metadata_json) == (HISTORY, '{"key":1}')
    event = sent.model_copy(update={"tools_json": json.dumps([FUNCTION])})
    assert json.loads(task_from_record(codec.encode(event), POSITION).tools_json) == [TOOL]
    with pytest.raises(UnreadableRecord, match="epoch: should be"):
        task_from_record(codec.encode(sent.model_copy(update={"epoch": -1})), POSITION)


@pytest.mark.parametrize(
    "odd",
    [{"tools_json": ""}, {"tools_json": "null"}, {"tools_json": "[]"}, {"metadata_json": "null"}, {"answer_json": ""}],
)
@pytest.mark.parametrize("routed", [True, False])
def test_a_foreign_events_other_spellings_become_ours(odd, routed):
    ours = task_of(Shapes().row({"id": "t", "prompt": "Who?"}), "run").model_copy(update={"routed": routed})
    theirs = ours.model_copy(update={**odd, "messages_json": '"Who?"'})
    assert task_from_record(codec.encode(theirs), POSITION) == ours
    for text in ("", "[]", '{"a": NaN}'):
        with pytest.raises(UnreadableRecord):
            task_from_record(codec.encode(ours.model_copy(update={"metadata_json": text})), POSITION)


def test_a_row_at_the_depth_limit_is_taken_by_the_topic_too():
    def nested(levels):
        return {"a": nested(levels - 1)} if levels > 1 else {}

    row = Shapes().row(
        {"id": 1, "question": "a", "deep": nested(100), "tools": [{"name": "f", "parameters": nested(98)}]}
    )
    assert task_from_record(codec.encode(task := task_of(row, "run")), POSITION) == task


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({**gym("a"), "answer": "worked", "expected_answer": "7"}, {"answer": "7"}),
        ({**gym("a"), "answer": "7", "expected_answer": None}, {"answer": "7"}),
        ({**gym("a"), "Split": "held-out", "agent_name": "x"}, {"split": "eval", "agent": "x"}),
        ({"question": "a", "id": 7.0, "system": "nervous"}, {"id": "7", "prompt": "a"}),
        ({"question": "Who?", "system_prompt": HISTORY[0]["content"]}, {"prompt": HISTORY[:2]}),
        ({"messages": [user("Who?")], "system": HISTORY[0]["content"]}, {"prompt": HISTORY[:2]}),
        ({"prompt": repr(HISTORY), "metadata": "{'a': True}"}, {"prompt": HISTORY, "metadata": {"a": True}}),
        ({"prompt": '[{"x": 1}] has which "role"?'}, {"prompt": '[{"x": 1}] has which "role"?'}),
        ({**BANK, "question": "Another?"}, {"id": "c/1/p", "prompt": "Who?"}),
        ({**BANK, "prompt_source": None, "skill_card_text": "Card."}, {"prompt": "Card."}),
    ],
)
def test_the_right_one_of_several_keys_is_read(given, expected):
    row = read(given, is_table=True)
    assert {key: row[key] for key in expected} == expected


def test_other_rows_keys_do_not_enter_a_tables_prompt():
    padded = {**CALL, "function": {"name": "look", "arguments": {"at": "sea", "other": None}}}
    messages = [*HISTORY[:2], {**HISTORY[2], "tool_calls": [padded]}, HISTORY[3]]
    assert read({"prompt": messages}, is_table=True) == {"prompt": HISTORY}


def test_consecutive_thoughts_are_all_kept():
    assert read(gym([user("a"), THOUGHT, THOUGHT, user("b")]))["prompt"][1]["reasoning_content"] == "Hm.\nHm."
