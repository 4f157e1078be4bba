"""Cuts a JSON list, or indented objects that follow one another, into rows, without holding the whole."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from rollbook.producers.task_files.batches import Rows
from rollbook.producers.task_files.json_rows import decode_rows
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text

_QUOTE, _COMMA, _LINE_FEED, _BACKSLASH = b'",\n\\'
_SPACE = b" \t\n"


class _Scanner:
    """Follows strings and brackets from chunk to chunk. What lies between two cuts is left to the decoder."""

    def __init__(self, name: str, row_depth: int) -> None:
        self._name = name
        self._row_depth = row_depth
        self._escaped = False
        self.in_string = False
        self.depth = 0
        self.line = 1

    def cuts(self, chunk: bytes) -> Iterator[tuple[int, int, int]]:
        """Where a row ends, where the next may start, and the line of that. Raises where the rows cannot be told."""
        codes = np.frombuffer(chunk, np.uint8)
        folded = codes | 0x20  # square brackets become braces
        marked = (folded == ord("{")) | (folded == ord("}"))
        for code in (_QUOTE, _COMMA, _LINE_FEED):
            marked |= codes == code
        escaped = self._escaped_places(codes)
        marked[escaped[codes[escaped] == _QUOTE]] = False
        places = np.flatnonzero(marked)
        if not len(places):
            return
        marks = codes[places]
        outside = np.logical_xor.accumulate(marks == _QUOTE) == self.in_string
        self.in_string = not outside[-1]
        kept = (outside & (marks != _QUOTE)) | (marks == _LINE_FEED)
        places, marks, outside = places[kept], marks[kept], outside[kept]
        if not len(places):
            return

        opens, closes = (marks | 0x20) == ord("{"), (marks | 0x20) == ord("}")
        depths = self.depth + np.cumsum(opens.astype(np.int8) - closes)
        lines = self.line + np.cumsum(marks == _LINE_FEED)
        self.depth, self.line = int(depths[-1]), int(lines[-1])
        around_rows = (opens & (depths == self._row_depth)) | (closes & (depths < self._row_depth))
        faults = np.flatnonzero(~outside | (depths < 0) | (around_rows & (marks > ord("]"))))
        ends_row = closes & (depths == self._row_depth)
        cut = np.flatnonzero(around_rows | ends_row | ((marks == _COMMA) & (depths == self._row_depth)))
        if len(faults):
            cut = cut[cut < faults[0]]
        yield from zip((places + ends_row)[cut].tolist(), (places[cut] + 1).tolist(), lines[cut].tolist(), strict=True)
        for fault in faults[:1]:
            if not outside[fault]:
                cause = "a quotation mark is not closed; write a line break in text as \\n"
                raise InputError(f"{self._name}, line {lines[fault] - 1}: not JSON: {cause}")
            cause = "stands outside the list" if opens[fault] else "closes nothing"
            raise InputError(f"{self._name}, line {lines[fault]}: not JSON: a {chr(marks[fault])!r} {cause}")

    def _escaped_places(self, codes: NDArray[np.uint8]) -> NDArray[np.intp]:
        """Those after the first, third, ... backslash of a run."""
        slashes = np.flatnonzero(codes == _BACKSLASH)
        if self._escaped:
            slashes = np.concatenate([[-1], slashes])
        run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-3) > 1, slashes, -1))
        escaped: NDArray[np.intp] = slashes[(slashes - run_starts) & 1 == 0] + 1
        self._escaped = bool(len(escaped) and escaped[-1] == len(codes))
        return escaped[:-1] if self._escaped else escaped


def read_json_documents(name: str, chunks: Iterable[bytes], *, is_list: bool) -> Iterator[Rows]:
    scanner = _Scanner(name, row_depth=int(is_list))
    limit = json_text.MAX_ROW_BYTES
    begun: list[bytes] = []  # of the row that the last chunk ended in
    size = 0
    line = 1
    for chunk in filter(None, chunks):
        numbers: list[int] = []
        texts: list[bytes] = []
        start = 0
        try:
            for end, next_start, next_line in scanner.cuts(chunk):
                if size <= limit and (size or end > start):
                    piece = b"".join([*begun, chunk[start:end]]) if size else chunk[start:end]
                    if text := piece.lstrip(_SPACE):
                        line += piece.count(b"\n", 0, len(piece) - len(text))
                        if len(text) <= limit:
                            numbers.append(line)
                            texts.append(text)
                        else:
                            yield from decode_rows(name, numbers, texts)
                            yield Rows([line], [json_text.RowTooLong()])
                            numbers, texts = [], []
                if size:
                    begun, size = [], 0
                start, line = next_start, next_line
        except InputError:
            yield from decode_rows(name, numbers, texts)  # an earlier fault may be the reason for this one
            raise
        yield from decode_rows(name, numbers, texts)
        if size <= limit:
            rest = chunk[start:] if size else chunk[start:].lstrip(_SPACE)
            line += chunk.count(b"\n", start, len(chunk) - len(rest))
            begun.append(rest)
            size += len(rest)
            if size > limit:
                yield Rows([line], [json_text.RowTooLong()])
    if scanner.depth or scanner.in_string:
        what = "the row that starts here" if size else "the list"
        raise InputError(f"{name}, line {line}: not JSON: {what} is never closed; is the file cut short?")
    if 0 < size <= limit:
        yield from decode_rows(name, [line], [b"".join(begun)])
