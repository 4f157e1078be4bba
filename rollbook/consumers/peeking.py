"""What a record's bytes tell without being decoded, for readers that pass over most. It follows the events' layout."""

from rollbook.infra.log.base import Record

_HEADER_BYTES, _EPISODE_ID_BYTES = 10, 20


def episode_in(record: Record) -> str:
    """Of a record on `steps`. The id follows the run, which is the key."""
    run_bytes = len(record.key or b"")
    start = _HEADER_BYTES + (1 if run_bytes < 64 else 2) + run_bytes + 1  # each text follows its length
    return record.value[start : start + _EPISODE_ID_BYTES].decode(errors="replace")


def is_plainly_a_first_verdict(value: bytes) -> bool:
    """A verdict ends with its revision and its skipped gates, here 0 and none."""
    return value.endswith(b"\0\0")
