"""The task bank: a row for each case, timestep and prompt, in gsj's columns."""

from typing import Any

from rollbook.retrieval.corpus.contents import Contents
from rollbook.retrieval.corpus.layout import card_path
from rollbook.schemas.errors import needs_extra

with needs_extra("server", "a task bank"):
    import pyarrow as pa
    import pyarrow.parquet as pq

Row = dict[str, Any]

_TEXT_COLUMNS = ("prompt_id", "split", "prompt_source", "prompt_text", "skill_card_text", "sandbox_image")
_SCHEMA = pa.schema([("case_id", pa.string()), ("timestep", pa.int64()), *((n, pa.string()) for n in _TEXT_COLUMNS)])


def bank_rows(contents: Contents, sandbox_image: str | None) -> list[Row]:
    return [
        {
            "case_id": case.id,
            "timestep": number,
            "prompt_id": prompt_id,
            "split": case.split,
            "prompt_source": prompt_id if prompt.name else "free",
            "prompt_text": prompt.text,
            "skill_card_text": contents.instructions.get(card_path(prompt.name)) if prompt.name else None,
            "sandbox_image": sandbox_image,
        }
        for _, case in sorted(contents.cases.items())
        for number, timestep in sorted(case.timesteps.items())
        for prompt_id, prompt in sorted(timestep.prompts.items())
    ]


def encode_bank(rows: list[Row]) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), buffer)
    return bytes(buffer.getvalue())


def decode_bank(data: bytes) -> list[Row] | None:
    """None if it is no task bank."""
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError):
        return None
    return table.to_pylist() if table.schema.equals(_SCHEMA) else None
