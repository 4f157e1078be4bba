"""A record on the log, through the codec, the gates and the ledger's rows."""

import json
from pathlib import Path

from rollbook.consumers.ledger.pending import one_by_one
from rollbook.infra.log.base import Record
from rollbook.pins.gates import judge
from rollbook.schemas import codec
from rollbook.schemas.errors import UnreadableRecord
from rollbook.schemas.events import EVENTS, Callback
from rollbook.schemas.sections.gates import GateConfig
from rollbook.schemas.topics import Position

RELEASED = [
    json.loads(line) for line in (Path(__file__).parents[2] / "schemas/released_records.jsonl").read_text().splitlines()
]
KINDS = {event.__name__: event for event in EVENTS}
KIND_BY_HEADER = {bytes.fromhex(each["record"])[:10]: KINDS[each["schema"].partition(".")[0]] for each in RELEASED}


def seeds():
    return [bytes.fromhex(each["record"]) for each in RELEASED]


def read(data):
    kind = KIND_BY_HEADER.get(data[:10], Callback)
    codec.run_in(data), codec.is_a_model_call(data)
    try:
        event = codec.decode(kind.topic, data)
    except UnreadableRecord:
        return
    written = codec.encode(event)
    assert codec.encode(codec.decode(kind.topic, written)) == written
    one_by_one([Record(Position(kind.topic, 0, 0), event.key, data, 0)])
    if isinstance(event, Callback):
        judge(event, GateConfig())
