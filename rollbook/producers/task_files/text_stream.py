"""Text of any Unicode encoding and line end, as chunks or lines of UTF-8 that end in line feeds."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain

from rollbook.producers.task_files.byte_stream import ByteStream
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text

MARK = codecs.BOM_UTF8
_HEAD_BYTES = 2**16
_MOST_BLANK_BYTES = 2**22
_MOST_STRAY_NULS = 2  # so few are a fault in a row, which is named by its line


def open_text(stream: ByteStream) -> tuple[str, Iterator[bytes]]:
    """Enough of the start to tell the format by, and all the chunks. UTF-8 is not checked until it is decoded."""
    encoding = json.detect_encoding(stream.start)  # by the mark, or by where the first characters have zero bytes
    if stream.start.decode(encoding, "replace").count("\0") > _MOST_STRAY_NULS:
        raise not_text(stream.name)
    chunks = _with_line_feeds(stream.chunks() if encoding.startswith("utf-8") else _as_utf8(stream, encoding))
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head.lstrip()) >= _HEAD_BYTES or len(head) > _MOST_BLANK_BYTES:
            break
    head = head.removeprefix(MARK)
    return head.decode(errors="replace").lstrip("\ufeff"), chain([head], chunks)


def not_text(name: str) -> InputError:
    return InputError(f"{name}: is not text: it holds NUL bytes; give JSON lines, a JSON list, CSV, TSV or Parquet")


def decoded(name: str, first_line: int, data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        near = data[max(error.start - 20, 0) : error.start + 20].decode("cp1252", "replace")
        raise InputError(
            f"{name}, line {line}: not UTF-8 text; save the file as UTF-8 (as Windows-1252, it reads {near!r})"
        ) from None


def whole_lines(chunks: Iterable[bytes]) -> Iterator[list[bytes] | None]:
    """None stands for one line that is longer than a row may be. It comes before the rest of that line is read."""
    limit = json_text.MAX_ROW_BYTES
    begun: list[bytes] = []
    size = 0
    for chunk in chunks:
        lines = io.BytesIO(chunk).readlines()  # several times as fast as `split` where lines are long
        rest = lines.pop() if lines and not chunk.endswith(b"\n") else b""
        if lines:
            if size > limit:
                del lines[0]
            else:
                lines[0] = b"".join([*begun, lines[0]])
            yield from _within(limit, lines) if size + len(chunk) > limit else [lines]
            begun, size = [], 0
        if size <= limit:
            begun.append(rest)
            size += len(rest)
            if size > limit:
                begun = []
                yield None
    if 0 < size <= limit:
        yield [b"".join(begun)]


def _within(limit: int, lines: list[bytes]) -> Iterator[list[bytes] | None]:
    return ([line] if len(line) <= limit + 1 else None for line in lines)


def _as_utf8(stream: ByteStream, encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    for chunk in chain(stream.chunks(), [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
            cause = f"not {encoding[:6].upper()} text; save the file as UTF-8"
            raise InputError(f"{stream.name}, line {line}: {cause}") from None
        line += text.count("\n")
        yield text.encode()


def _with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    after_return = False
    for chunk in filter(None, chunks):
        if after_return:
            chunk = chunk.removeprefix(b"\n")
        after_return = chunk.endswith(b"\r")
        yield chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk
