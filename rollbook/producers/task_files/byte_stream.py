"""A file's or a pipe's bytes, unpacked, with a look at their start."""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator

from rollbook.schemas.errors import InputError

CHUNK_BYTES = 2**18  # small enough to stay in the processor's cache over several passes
_START_BYTES = 1024
_MOST_GZIP_LAYERS = 4

_UNPACK = "unpack it; only gzip is read packed"
_OTHER_FILES = (
    (rb"\xd0\xcf\x11\xe0", "a workbook in the old format, or with a password; save the sheet as .xlsx or CSV"),
    (rb"\x28\xb5\x2f\xfd", f"packed with zstd; {_UNPACK}"),
    (rb"BZh\d1AY&SY", f"packed with bzip2; {_UNPACK}"),
    (rb"\xfd7zXZ", f"packed with xz; {_UNPACK}"),
    (rb"(?s).{257}ustar( +)?\x00", "a tar archive; unpack it, and give one of its files"),
    (rb"ARROW1\x00|\xff\xff\xff\xff", "an Arrow file; save it as Parquet, or submit the dataset from Python"),
    (rb"%PDF-", "a PDF document; give JSON lines, a JSON list, CSV, TSV or Parquet"),
    (rb"(?i)\s*<(!doctype html|html)", "a web page; download the file itself, not the page that shows it"),
    (rb"version https://git-lfs", "a Git LFS pointer, not the data; fetch that with `git lfs pull`"),
)


class ByteStream:
    """Faults in reading are InputErrors that give the name."""

    def __init__(self, name: str, read: Callable[[int], bytes]) -> None:
        self.name = name
        self._read = read
        self.bytes_read = 0
        self._unread = b""
        self.start = self._unread = self.read(_START_BYTES)

    def read(self, size: int = CHUNK_BYTES) -> bytes:
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
            return data
        try:
            data = self._read(size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self.name}: a damaged gzip file: {error}; copy or pack it again") from None
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read: {error.strerror or error}") from None
        self.bytes_read += len(data)
        return data

    def chunks(self) -> Iterator[bytes]:
        return iter(self.read, b"")


def unpacked(stream: ByteStream) -> ByteStream:
    """Without its gzip. Raises InputError for a kind of file that is known and is not read."""
    for _ in range(_MOST_GZIP_LAYERS):  # a download may have packed it again
        if stream.start.startswith(b"\x1f\x8b"):
            stream = ByteStream(stream.name, gzip.GzipFile(fileobj=stream, mode="rb").read)  # type: ignore[call-overload]
    for mark, kind in _OTHER_FILES:
        if re.match(mark, stream.start):
            raise InputError(f"{stream.name}: is {kind}")
    return stream
