"""Tells the format of a text from its start."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from rollbook.producers.task_files.batches import Rows
from rollbook.producers.task_files.byte_stream import ByteStream
from rollbook.producers.task_files.csv_header import Header, find_header, guess_header, no_header
from rollbook.producers.task_files.csv_rows import read_csv
from rollbook.producers.task_files.json_documents import read_json_documents
from rollbook.producers.task_files.json_rows import read_json_lines
from rollbook.producers.task_files.text_stream import not_text, open_text
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.delimited import column_name

TextFormat = Literal["JSON lines", "JSON list", "CSV", "TSV"]


class TextRows(NamedTuple):
    format: TextFormat
    batches: Iterator[Rows]
    columns: tuple[str, ...] = ()


def read_text_rows(stream: ByteStream, prompt_columns: Sequence[str], may_guess: bool) -> TextRows:
    name = stream.name
    head, chunks = open_text(stream)
    start = head.lstrip()
    # A title may begin with a bracket too, as in `[Draft] Questions`.
    is_json = re.match(r"""[\[{]\s*([\[\]{}"']|$)""", start) or not start
    if not is_json and (header := find_header(head, prompt_columns)):
        return _table(name, chunks, header)
    if start.startswith("["):
        return TextRows("JSON list", read_json_documents(name, chunks, is_list=True))
    if start.startswith("{") and _is_indented(start):
        return TextRows("JSON lines", read_json_documents(name, chunks, is_list=False))
    if "\0" in head and not is_json:
        raise not_text(name)
    if is_json or re.match(r"(.*\n){0,5}?{.*}[ \t]*(\n|$)", start):  # perhaps below a few faulty lines
        return TextRows("JSON lines", read_json_lines(name, chunks))
    if re.match(r'(.*\n){1,5}?[\[{]\s*[{"]', start):
        line = 1 + head.count("\n", 0, len(head) - len(start))
        raise InputError(
            f"{name}, line {line}: not JSON: {start.splitlines()[0][:40]!r}; remove what is above the JSON"
        )
    if may_guess and (header := guess_header(head)):
        return _table(name, chunks, header)
    raise no_header(name, head, prompt_columns)


def _table(name: str, chunks: Iterable[bytes], header: Header) -> TextRows:
    columns = tuple(filter(None, map(column_name, header.cells)))
    return TextRows("TSV" if header.delimiter == "\t" else "CSV", read_csv(name, chunks, header), columns)


def _is_indented(text: str) -> bool:
    """Whether the first object goes on past its line, as against being a line that is broken."""
    first, _, rest = text.partition("\n")
    try:
        return json.JSONDecoder().raw_decode(text)[1] > len(first)
    except (ValueError, RecursionError):
        return not first.rstrip().endswith("}") and rest.lstrip().startswith('"')
