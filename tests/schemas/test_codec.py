import io
import json
import random
from pathlib import Path

import fastavro
import numpy as np
import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form

from rollbook.schemas import codec
from rollbook.schemas.derive import avro_schema
from rollbook.schemas.encoding import writer_for
from rollbook.schemas.errors import UnreadableRecord
from rollbook.schemas.events import EVENTS, Attempt, Callback
from rollbook.schemas.topics import Topic
from tests.support import events

# One record for each released schema, as that release wrote it. Lines are added here, and never changed.
RELEASED = [json.loads(line) for line in Path(__file__).with_name("released_records.jsonl").read_text().splitlines()]
BY_NAME = {event.__name__: event for event in EVENTS}


def test_every_topic_has_an_event():
    assert {event.topic for event in EVENTS} == set(Topic)


@pytest.mark.parametrize("event", EVENTS)
def test_a_model_is_its_released_schema(event):
    released = json.loads((codec.SCHEMA_FOLDER / codec.schema_file(event)).read_text())
    assert avro_schema(event) == released, "raise the event's format_version and run `make schemas`"


def test_every_released_schema_has_a_record_from_its_release():
    assert sorted(record["schema"] for record in RELEASED) == sorted(p.name for p in codec.SCHEMA_FOLDER.iterdir())


def holds(now, then):
    """Whether everything that was written is still there. Later versions may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return (now.hex() if isinstance(now, bytes) else now) == then


def as_fastavro_writes(event):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, avro_schema(type(event)), event.model_dump(), strict=True)
    return codec.header_of(type(event)) + body.getvalue()


def any_value(schema, rng, named):
    match schema:
        case "long":
            return rng.choice([0, -1, 63, 64, -64, -65, 2**63 - 1, -(2**63), rng.getrandbits(rng.randrange(1, 63))])
        case "double":
            return rng.choice([0.0, -0.0, float("inf"), rng.random(), 3])
        case "string":
            return "".join(rng.choices("a\0é漢🙂", k=rng.choice([0, 1, 70, 9000])))
        case "bytes":
            return rng.randbytes(rng.choice([0, 4, 400]))
        case "boolean":
            return rng.random() < 0.5
        case str():
            return any_value(named[schema], rng, named)
        case ["null", other]:
            return rng.choice([None, any_value(other, rng, named)])
        case {"type": "array", "items": items}:
            return [any_value(items, rng, named) for _ in range(3)][: rng.randrange(4)]
        case {"type": "map", "values": values}:
            return {f"é{number}": any_value(values, rng, named) for number in range(rng.randrange(3))}
    named[schema["name"]] = schema
    return Fields({field["name"]: any_value(field["type"], rng, named) for field in schema["fields"]})


class Fields(dict):
    """Both as fastavro takes a record, and as the codec does."""

    def __init__(self, fields):
        super().__init__(fields)
        self.__dict__.update(fields)


@pytest.mark.parametrize("event", EVENTS)
def test_any_value_is_written_as_fastavro_writes_it(event):
    rng, schema = random.Random(0), avro_schema(event)
    write, parsed = writer_for(schema), fastavro.parse_schema(schema)
    for _ in range(10):
        value, ours, theirs = any_value(schema, rng, {}), io.BytesIO(), io.BytesIO()
        write(value, ours.write)
        fastavro.schemaless_writer(theirs, parsed, value, strict=True)
        assert ours.getvalue() == theirs.getvalue()


def test_a_number_that_avro_cannot_hold_is_not_written():
    with pytest.raises(OverflowError):
        codec.encode(Attempt(run="run", episode_id="e", attempt=2**63))


@pytest.mark.parametrize("record", RELEASED, ids=lambda record: record["schema"])
def test_records_of_every_release_read_whole(record):
    kind = BY_NAME[record["schema"].split(".")[0]]
    event = codec.decode(kind.topic, bytes.fromhex(record["record"]))
    assert type(event) is kind
    assert holds(event.model_dump(), record["fields"])
    assert codec.decode(kind.topic, codec.encode(event)).model_dump() == event.model_dump()
    assert codec.encode(event) == as_fastavro_writes(event)


@pytest.mark.parametrize("has_default", [True, False])
def test_a_later_version_reads_old_records_only_if_its_new_field_has_a_default(has_default, tmp_path, monkeypatch):
    old = Attempt(run="run", episode_id="e", attempt=2)
    old_record, old_schema = codec.encode(old), avro_schema(Attempt)
    namespace = {"__annotations__": {"host": str}, "__module__": __name__, "format_version": 3}
    later = type("Attempt", (Attempt,), namespace | ({"host": "unknown"} if has_default else {}))
    (tmp_path / "Attempt.v2.avsc").write_text(json.dumps(old_schema))
    (tmp_path / "Attempt.v3.avsc").write_text(json.dumps(avro_schema(later)))
    monkeypatch.setattr(codec, "SCHEMA_FOLDER", tmp_path)
    monkeypatch.setattr(codec, "EVENTS", (later,))
    monkeypatch.setattr(codec, "_released", codec._released.__wrapped__)
    if has_default:
        assert dict(codec.decode(Topic.ATTEMPTS, old_record)) == {**dict(old), "host": "unknown"}
    else:
        with pytest.raises(UnreadableRecord, match="host"):
            codec.decode(Topic.ATTEMPTS, old_record)


def test_any_avro_reader_can_read_a_record_with_the_schema_file_alone():
    record = codec.encode(events.callback())
    schema = json.loads((codec.SCHEMA_FOLDER / codec.schema_file(Callback)).read_text())
    assert record[:10].hex() == "c301" + fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    fields = fastavro.schemaless_reader(io.BytesIO(record[10:]), schema)
    assert fields["traces"][0]["prompt_ids"] == b"\1\0\0\0\2\0\0\0\3\0\0\0"


def test_tokens_are_read_as_arrays_without_a_copy():
    [trace] = codec.decode(Topic.CALLBACKS, codec.encode(events.callback())).traces
    assert (trace.response_ids.dtype, trace.response_logprobs.dtype) == (np.int32, np.float32)
    assert isinstance(trace.response_ids.base, bytes)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda record: b"", "not an Avro"),
        (lambda record: record[:2] + bytes(8) + record[10:], "fingerprint 0000"),
        (lambda record: codec.encode(events.verdict()), "no event on callbacks"),
        (lambda record: record[:-5], "damaged Callback"),
        (lambda record: record + b"xy", "2 bytes follow"),
        (lambda record: record.replace(b"COMPLETED", b"COMPLETES"), "outcome.status"),
    ],
)
def test_an_unreadable_record_names_its_cause(spoil, cause):
    with pytest.raises(UnreadableRecord, match=cause):
        codec.decode(Topic.CALLBACKS, spoil(codec.encode(events.callback())))


def test_damage_is_never_anything_but_an_unreadable_record():
    rng, unreadable = random.Random(0), 0
    for record in RELEASED * 100:
        damaged = bytearray.fromhex(record["record"])
        for _ in range(rng.randint(1, 4)):
            damaged[rng.randrange(10, len(damaged))] = rng.randrange(256)
        try:
            codec.decode(BY_NAME[record["schema"].split(".")[0]].topic, bytes(damaged))
        except UnreadableRecord:
            unreadable += 1
    assert unreadable > len(RELEASED) * 50


@pytest.mark.parametrize("record", [each for each in RELEASED if each["schema"].startswith("Task.")])
def test_a_task_of_any_release_tells_its_run_undecoded(record):
    value, run = bytes.fromhex(record["record"]), record["fields"]["run"]
    assert [codec.is_of_another_run(value, name) for name in (run, run[:-1], f"{run}2")] == [False, True, True]
