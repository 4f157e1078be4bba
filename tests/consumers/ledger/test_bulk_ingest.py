"""The ledger decodes frequent events in bulk. That must give the rows and dead letters of decoding them one by one."""

import io
import json
import random
import types
from itertools import count
from pathlib import Path
from typing import Annotated, Literal, Union, get_args, get_origin

import fastavro
import numpy as np
import pytest
from pydantic import BaseModel, Field, field_validator

from rollbook.consumers.ledger import decoding, pending
from rollbook.consumers.ledger.columns import COLUMNS_OF
from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.consumers.ledger.pending import BULK_FROM, Pending, one_by_one
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.segments import Segments
from rollbook.consumers.ledger.tables import TABLES
from rollbook.consumers.ledger.writer import catch_up
from rollbook.infra.log.base import Entry, Stretch
from rollbook.infra.log.opening import open_log
from rollbook.schemas import codec, events
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import Partition

each_event = pytest.mark.parametrize("event", COLUMNS_OF, ids=lambda event: event.__name__)

RELEASED = Path(__file__).parents[2] / "schemas" / "released_records.jsonl"
TEXTS = ["", "a", "b", "run", "café ≤ 😀", "\0", "\ufffd", "long " * 30]
NUMBERS = [0, 1, -1, 63, 64, -65, 4096, 4097, 2**31, 2**56, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, 0.1, 5e-324, -1e308, float("inf"), float("nan")]


def made_up(annotation, chance, *, valid=True):
    """Avro's value for a type of a model, so that a field that is added is filled in too."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    breaks_a_rule = not valid and chance.random() < 0.1
    if origin in (Union, types.UnionType):
        return made_up(chance.choice(arguments), chance, valid=valid)
    if origin is Literal:
        return chance.choice(TEXTS if breaks_a_rule else arguments)
    if origin is Annotated and arguments[0] is int:
        return chance.choice([-1, 0, events.MAX_SAMPLES + 1] if breaks_a_rule else [1, 2, events.MAX_SAMPLES])
    if origin is Annotated:
        return chance.randbytes(4 * chance.randrange(40) + breaks_a_rule)
    if origin is list:
        return [made_up(arguments[0], chance, valid=valid) for _ in range(chance.randrange(4))]
    if origin is dict:
        return {chance.choice(TEXTS): made_up(arguments[1], chance) for _ in range(chance.randrange(4))}
    if issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        return {name: made_up(field.rebuild_annotation(), chance, valid=valid) for name, field in fields}
    choices = {str: [*TEXTS, str(chance.random())], int: NUMBERS, float: REALS, bool: [True, False]}
    return chance.choice((choices | {types.NoneType: [None]})[annotation])


def encoded(event, values):
    schema = fastavro.parse_schema(json.loads((codec.SCHEMA_FOLDER / codec.schema_file(event)).read_text()))
    buffers = [io.BytesIO() for _ in values]
    for buffer, value in zip(buffers, values, strict=True):
        fastavro.schemaless_writer(buffer, schema, value, strict=True)
    return [codec.header_of(event) + buffer.getvalue() for buffer in buffers]


def samples(event, number, *, valid=True):
    chance = random.Random(event.__name__)
    return encoded(event, [made_up(event, chance, valid=valid) for _ in range(number)])


def mutated(value, chance):
    at = chance.randrange(len(codec.MAGIC) + 8, len(value))
    odd = chance.choice([b"\0", b"\1", b"\2", b"\3", b"\4", b"\x80", b"\xff" * 9, b"\xed\xa0\x80", chance.randbytes(1)])
    before, after = value[:at], value[at:]
    changes = [before + odd + after[len(odd) :]] * 4
    return chance.choice([*changes, before + odd + after, before + after[1:], before, value + odd, value])


def outcome(tabulated):
    """As text, in which NaN equals itself and -0.0 is not 0.0."""
    assert all(table.schema == TABLES[name] for name, table in tabulated.tables.items())
    for table in tabulated.tables.values():
        table.validate(full=True)
    rows = {name: table.sort_by("log_offset").to_pylist() for name, table in tabulated.tables.items()}
    unreadable = [(record.position, str(cause)) for record, cause in tabulated.unreadable]
    return {name: [*map(repr, each)] for name, each in rows.items()}, unreadable


@pytest.fixture
def both_ways(monkeypatch):
    """Asserts that they agree. Gives how many of the records were decoded in bulk, and how many were unreadable."""
    left_over = []
    monkeypatch.setattr(pending, "one_by_one", lambda records: left_over.append(len(records)) or one_by_one(records))

    def compare(event, values):
        stretches = []
        for start in range(0, len(values), 70):
            some = values[start : start + 70]
            offsets, partition = range(2 * start, 2 * (start + len(some)), 2), Partition(event.topic, start % 3)
            stretches.append(Stretch(partition, offsets, [None] * len(some), some, [10**12 + at for at in offsets]))
        records = [stretch.record(index) for stretch in stretches for index in range(len(stretch.values))]
        left_over.clear()
        (waiting := Pending()).add(stretches)
        rows, unreadable = outcome(waiting.take())
        assert (rows, unreadable) == outcome(one_by_one(records))
        return len(values) - sum(left_over), len(unreadable)

    return compare


@each_event
def test_sound_records_are_all_decoded_in_bulk_to_the_same_rows(event, both_ways):
    assert both_ways(event, samples(event, 300)) == (300, 0)


@pytest.mark.parametrize("event", [events.Release, events.Step, events.Verdict])
def test_values_that_the_model_refuses_are_refused(event, both_ways):
    in_bulk, unreadable = both_ways(event, samples(event, 400, valid=False))
    assert unreadable > 10 and in_bulk + unreadable == 400


@each_event
def test_damaged_records_meet_the_same_fate_and_leave_their_neighbours_alone(event, both_ways):
    chance = random.Random(0)
    in_bulk, unreadable = both_ways(event, [mutated(value, chance) for value in samples(event, 200) * 10])
    assert in_bulk > 200 and unreadable > 200


@each_event
def test_records_cut_at_every_byte_are_all_unreadable(event, both_ways):
    whole = max(samples(event, 10), key=len)
    cut = [whole[:end] for end in range(len(whole))] * (1 + BULK_FROM // len(whole))
    assert both_ways(event, cut) == (0, len(cut))


def verdicts(**changes):
    chance = random.Random(0)
    values = [made_up(events.Verdict, chance) for _ in range(BULK_FROM)]
    for name, value in changes.items():
        (values[7] if name in values[7] else values[7]["outcome"])[name] = value
    return encoded(events.Verdict, values)


@pytest.mark.parametrize(
    ("changes", "ours", "theirs"),
    [
        ({"reward_parts": {"one": 1.0, "two": 2.0}}, b"two", b"one"),
        ({"findings": ["x", "y"]}, b"\4\2x\2y\0", b"\2\2x\2\2y\0"),
        ({"findings": ["x", "y"]}, b"\4\2x\2y\0", b"\3\x08\2x\2y\0"),
        ({"findings": ["x"] * 5000}, b"", b""),
    ],
    ids=["a key twice", "two blocks", "a block with its size", "one long list"],
)
def test_avro_that_is_sound_but_unusual_is_read_one_by_one(changes, ours, theirs, both_ways):
    values = [value.replace(ours, theirs) for value in verdicts(**changes)]
    assert both_ways(events.Verdict, values) == (BULK_FROM - 1, 0)


@pytest.mark.parametrize("bad", [b"\xed\xa0\x80a", b"\xc0\xafab", b"\xf4\x90\x80\x80", b"abc\xc3"])
def test_what_is_not_utf8_is_unreadable(bad, both_ways):
    values = [value.replace(b"HERE", bad) for value in verdicts(error="HERE")]
    assert both_ways(events.Verdict, values) == (BULK_FROM - 1, 1)


def test_many_long_lists_are_decoded_in_bulk(both_ways):
    chance = random.Random(0)
    values = [made_up(events.Batch, chance) for _ in range(BULK_FROM)]
    for value in values:
        value["groups"] += [made_up(events.Group, chance) for _ in range(40 - len(value["groups"]))]
    assert both_ways(events.Batch, encoded(events.Batch, values)) == (BULK_FROM, 0)


def test_a_few_records_and_those_on_the_wrong_topic_are_read_one_by_one(both_ways):
    assert both_ways(events.Step, samples(events.Step, BULK_FROM - 1)) == (0, 0)
    assert both_ways(events.Step, samples(events.Attempt, BULK_FROM)) == (0, BULK_FROM)


@each_event
def test_older_versions_and_a_topics_other_events_are_read_one_by_one(event, both_ways):
    names = [other.__name__ for other in events.EVENTS if other.topic == event.topic]
    others = [
        bytes.fromhex(released["record"])
        for released in map(json.loads, RELEASED.read_text().splitlines())
        if released["schema"].split(".")[0] in names and released["schema"] != codec.schema_file(event)
    ]
    assert both_ways(event, (others + samples(event, BULK_FROM)) * 2) == (2 * BULK_FROM, 0)


class Patterned(events.Event):
    name: Annotated[str, Field(pattern="a")]


class Even(events.Event):
    number: Annotated[int, Field(multiple_of=2)]


class Validated(events.Event):
    name: str
    _strip = field_validator("name")(lambda name: name.strip())


@pytest.mark.parametrize("event", [Patterned, Even, Validated])
def test_a_rule_that_bulk_decoding_does_not_know_is_never_passed_over(event, monkeypatch):
    monkeypatch.setattr(decoding, "header_of", lambda event: codec.MAGIC)
    with pytest.raises(TypeError, match="in bulk"):
        decoding.decode_many(event, [codec.MAGIC + b"\0"])


async def test_a_damaged_step_among_many_is_dead_lettered_once(either):
    call = events.ModelCall(
        messages_json="[]", context_ids=np.arange(500), sampled_ids=[1], logprobs=[-1], text="é", finish_reason="stop",
        policy_version=0,
    )  # fmt: skip
    step = {"run": "run", "episode_id": "e", "attempt": 1, "seconds": 1, "model": call, "tool": None}
    entries = [Entry.of(events.Step(**step, step=number)) for number in range(3 * BULK_FROM)]
    entries[5] = Entry(Partition("steps", 0), None, entries[5].value + b"\0")
    async with open_log(either.config) as log:
        await log.append(entries)
        for folder in (either.folder / "first", either.folder / "rebuilt"):
            await catch_up(log, folder)
            ledger = Ledger(folder)
            assert ledger.rows("SELECT step, text, context_tokens FROM steps ORDER BY step") == [
                {"step": at, "text": "é", "context_tokens": 500} for at in range(3 * BULK_FROM) if at != 5
            ]
            assert ledger.rows("SELECT source_offset, cause FROM stored.dead_letters") == [
                {"source_offset": 5, "cause": "a damaged Step: 1 bytes follow its end"}
            ]


@pytest.mark.parametrize("failing", [1, 3])
async def test_nothing_is_published_after_a_write_that_failed(project, monkeypatch, failing):
    monkeypatch.setattr(pending, "_FULL_RECORDS", 1)
    calls, add = count(1), Segments.add

    def add_or_fail(*arguments):
        if next(calls) == failing:
            raise OSError("the disk is full")
        add(*arguments)

    monkeypatch.setattr(Segments, "add", add_or_fail)
    folder, texts = ledger_folder(project.config), [{"run": "run", "pin": "p", "value": "v", "text": "t"}] * 2500
    async with open_log(project.config) as log:
        await log.append([Entry.of(events.PinnedText(**text)) for text in texts])  # three polls
        with pytest.raises(LogError, match="the disk is full"):
            await catch_up(log, folder)
        await catch_up(log, folder)
    assert sorted(row["log_offset"] for row in Ledger(folder).rows("FROM stored.texts")) == list(range(2500))
