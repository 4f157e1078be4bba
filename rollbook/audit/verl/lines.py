"""A console log's lines, without what Ray, terminals and schedulers put around a program's own words."""

import gzip
import io
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from rollbook.audit.findings import UnusableEvidence
from rollbook.audit.sources import name_of, opened

MAX_LINE = 2**20  # characters; the rest of a longer line is passed over

_GZIP = b"\x1f\x8b"
_PACKED = re.compile(rb"PK\x03\x04|\x28\xb5\x2f\xfd|BZh\d1AY&SY|\xfd7zXZ")
# A colour code that was copied from a terminal or went through syslog has lost its escape character, or spells it.
_CONTROLS = re.compile(
    r"\x1b\[[0-9;?]{0,40}[A-Za-z]|(?:\^\[|#033|\\033|\\x1b|[\u241b\ufffd])?\[[0-9;]{1,12}m(?!\w{0,3}\])|[\0\ufeff]+"
)
_TAG = re.compile(r"\((?:([^()]{1,100}(?:\([^()]{0,100}\))?) )?pid=(\d{1,10})(?:, ip=([^\s()]{1,60}))?\) ?")
_BAR = re.compile(
    r"(?:[A-Z][\w ./]{0,60}: {1,3})?"
    r"(?:\d{1,3}%\|[^|]{0,400}\|(?: [\w.]{1,20}/[\w.]{1,20})?|\d{1,12}it(?= \[))(?: \[[^\]]{0,300}\])?"
)
_REPEATED = re.compile(r" \[repeated \d+x across cluster\](?: \(Ray deduplicates .*)?")
_STAMPS = re.compile(
    r"""(?:\s{0,8}(?:
        (?:\d{4}[-/]\d\d[-/]\d\d[T ]|\d\d-\d\d\ |[A-Z][a-z]{2}\ {1,2}\d\d?\ )?
            \d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?(?:\ [-|](?=\ ))?:?(?=\s|$)
        | \[(?=[^\]]{0,200}[\d/])[^\]'"]{1,200}\]:?(?![,\]}])  # [rank0]: or [pod/name/container]
        | \d{1,5}:(?=\ |$)  # srun --label
        | [\w.-]{1,80}\ {1,40}\|(?=\ |$)  # docker compose
        | std(?:out|err)\ [FP](?=\ |$)  # a container runtime's own file
        | \[?INFO\]?(?:\ [-|](?=\ ))?:?(?=\ )
    )){1,6}\ ?""",
    re.VERBOSE,
)


class Process(NamedTuple):
    name: str
    pid: str
    host: str


class Piece(NamedTuple):
    """What one process wrote on a line."""

    line: int
    process: Process | None
    text: str
    ended: bool  # rather than cut off by the end of the file, or by another process
    may_be_quoted: bool  # tag and all, by the process whose words come before it


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each with its line end. A carriage return ends one too, and does not count as a line."""
    try:
        with opened(path) as file:
            text = _as_text(file, name_of(path))
            number, is_overlong = 1, False
            while line := text.readline(MAX_LINE):
                if not is_overlong:
                    yield number, line
                number += line[-1] == "\n"
                is_overlong = line[-1] not in "\r\n"
    except EOFError:
        yield 0, ""  # of a gzip file, which is then a log cut short
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UnusableEvidence(f"{name_of(path)}: a damaged gzip file: {error}; copy or pack it again") from None
    except OSError as error:
        raise UnusableEvidence(f"{name_of(path)}: cannot be read: {error.strerror or error}") from None


def refuse_archive(path: Path) -> None:
    """A tar of several files would pass for one long log. A pipe is not looked into, since that would empty it."""
    files = []
    with suppress(tarfile.TarError, zlib.error, OSError, EOFError, ValueError):  # reading it will give the cause
        if path.is_file():
            with path.open("rb") as file:
                is_gzip = file.read(2) == _GZIP
            with tarfile.open(path, "r:gz" if is_gzip else "r:") as archive:
                files = [*islice((each for each in archive if each.isfile()), 2)]
    if len(files) > 1:
        raise UnusableEvidence(
            f"{name_of(path)}: is a tar of several files; unpack it with `tar xf`, and give the folder"
        )


def _as_text(file: IO[bytes], name: str) -> IO[str]:
    stream: io.BufferedReader | gzip.GzipFile
    stream = file if isinstance(file, io.BufferedReader) else io.BufferedReader(io.BytesIO(file.read()))
    if stream.peek(2).startswith(_GZIP):
        stream = gzip.GzipFile(fileobj=stream)
    start = stream.peek(16)[:16]
    if _PACKED.match(start):
        raise UnusableEvidence(f"{name}: is packed; unpack it, since only gzip is read packed")
    # A file that was emptied while it was being written begins with zeros.
    encoding = json.detect_encoding(start) if any(start[:4]) else "utf-8"
    return io.TextIOWrapper(stream, encoding, "replace", newline="")


def pieces(number: int, line: str) -> Iterator[Piece]:
    """A line may hold several: a progress bar leaves its line open, and Ray writes the line feed separately."""
    line = _CONTROLS.sub("", line)
    process, start, may_be_quoted = None, 0, False
    for tag in _TAG.finditer(line) if "pid=" in line else ():
        before = line[start : tag.start()]
        if process or "step:" in before:
            yield from _around_bars(Piece(number, process, before, False, may_be_quoted))
            may_be_quoted |= bool(before.strip()) and " - " not in before and not _BAR.search(before)
        process, start = Process(*tag.groups("")), tag.end()
    ended = line.endswith(("\r", "\n"))
    yield from _around_bars(Piece(number, process, line[start:].rstrip("\r\n"), ended, may_be_quoted))


def _around_bars(piece: Piece) -> Iterator[Piece]:
    text, ended = piece.text, piece.ended
    if stamps := _STAMPS.match(text):
        text = text[stamps.end() :]
    if " [repeated " in text:
        text, ended = _REPEATED.sub("", text), True
    parts = _BAR.split(text) if "%|" in text or "it [" in text else [text]
    for index, part in enumerate(parts, 1):
        if part.strip():
            yield Piece(piece.line, piece.process, part, ended or index < len(parts), piece.may_be_quoted)
