import bz2
import gzip
import io
import json
import lzma
import os
import random
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollbook.producers.task_files.source import open_source
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text

ROWS = [{"prompt": f"Question {number}"} for number in range(2500)]


def parquet():
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(ROWS), sink, row_group_size=1100)
    return sink.getvalue()


def tar():
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("tasks.jsonl"))
    return sink.getvalue()


FILES = {
    "JSON lines": "".join(json.dumps(row) + "\n" for row in ROWS).encode(),
    "JSON list": json.dumps(ROWS).encode(),
    "CSV": ("prompt,\n" + "".join(row["prompt"] + ",\n" for row in ROWS)).encode(),
    "TSV": ("prompt\t\n" + "".join(row["prompt"] + "\t\n" for row in ROWS)).encode(),
    "Parquet": parquet(),
}


class Pipe:
    """Standard input that never ends."""

    closed = False

    def __init__(self, start, repeated):
        self.buffer, self.start, self.repeated, self.given = self, start, repeated, 0

    def read(self, size):
        data, self.start = self.start + self.repeated * (size // len(self.repeated) + 1), b""
        self.given += len(data)
        return data

    def fileno(self):
        raise io.UnsupportedOperation


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("format", FILES)
def test_the_format_is_told_from_the_content(saved, format, pack):
    path = saved(pack(FILES[format]))
    with open_source(path, ["prompt"]) as source:
        assert (source.name, source.file, source.format) == (str(path), path, format)
        assert source.unit == ("row" if format == "Parquet" else "line")
        assert (source.is_table, source.cells_are_text) == ("JSON" not in format, "SV" in format)
        batches = list(source.batches)
        assert source.fraction_read() == 1
    assert [row for batch in batches for row in batch.values] == ROWS
    assert max(len(batch.values) for batch in batches) <= 1000


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("format", FILES)
def test_standard_input_may_be_a_pipe(monkeypatch, format, pack):
    def write():
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(pack(FILES[format]))

    reading, writing = os.pipe()
    with ThreadPoolExecutor() as pool, os.fdopen(reading) as stdin:
        pool.submit(write)
        monkeypatch.setattr(sys, "stdin", stdin)
        with open_source("-", ["prompt"]) as source:
            assert (source.name, source.file) == ("standard input", None)
            assert [row for batch in source.batches for row in batch.values] == ROWS
        assert not stdin.closed


def test_gzip_files_may_be_joined_or_packed_twice(values):
    packed = gzip.compress(FILES["JSON lines"])
    assert values(packed + packed) == ROWS + ROWS
    assert values(gzip.compress(packed)) == ROWS


@pytest.mark.parametrize(
    ("start", "row"), [(b"", b'{"prompt": "a"}\n'), (b"[", b'{"prompt": "a"},'), (b"prompt\n", b"a\n")]
)
def test_rows_come_before_the_input_ends(monkeypatch, start, row):
    monkeypatch.setattr(sys, "stdin", pipe := Pipe(start, row))
    with open_source("-", ["prompt"]) as source:
        assert next(source.batches).values[0] == {"prompt": "a"}
        assert source.fraction_read() is None
    assert pipe.given < 2**20


@pytest.mark.parametrize("start", [b'{"a": 1}\n{"a": "', b'[{"a": 1},\n{"a": "', b"prompt\n"])
def test_a_row_that_never_ends_is_reported_at_the_limit(monkeypatch, start):
    monkeypatch.setattr(sys, "stdin", pipe := Pipe(start, b"x"))
    with open_source("-", ["prompt"]) as source:
        batch = next(batch for batch in source.batches if isinstance(batch.values[-1], json_text.RowTooLong))
    assert list(batch.numbers) == [2]
    assert pipe.given < json_text.MAX_ROW_BYTES + 2**20


@pytest.mark.parametrize(
    "content", [b"", b"\n \n", b"\xef\xbb\xbf", b"\xff\xfe", b"[]", b"prompt\n", gzip.compress(b"", mtime=0)]
)
def test_a_file_may_hold_no_rows(read, content):
    assert read(content) == []


REFUSED = {
    ": a damaged gzip file: Compressed file ended": gzip.compress(FILES["JSON lines"])[:-100],
    ": a damaged gzip file: CRC": gzip.compress(FILES["JSON lines"])[:-8] + bytes(8),
    ": a damaged Parquet file: Parquet magic": FILES["Parquet"][:-20],
    ": a damaged Parquet file": FILES["Parquet"][:4] + bytes(200) + FILES["Parquet"][204:],
    ": is a workbook or a zip file": b"PK\x03\x04" + bytes(40),
    ": is packed with bzip2": bz2.compress(b"{}"),
    ": is packed with xz": lzma.compress(b"{}"),
    ": is a tar archive": tar(),
    ": is a web page": b"\n<!DOCTYPE html>\n<html>",
    ": is a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    ": is not text": random.Random(1).randbytes(5000),
    ", line 2: not UTF-8 text": '{"a": 1}\n{"a": "é"}'.encode("cp1252"),
    ", line 3: not UTF-8 text": '[\n{"a":\n"é"}]'.encode("cp1252"),
    ", line 2: not UTF-16 text": '{"a": 1}\n{"a": 2}'.encode("utf-16")[:-1],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_fault_of_the_whole_file_names_it_and_the_cause(read, message):
    with pytest.raises(InputError, match=f"tasks{message}"):
        read(REFUSED[message])


def test_a_path_that_is_no_file_is_named(read, tmp_path):
    with pytest.raises(InputError, match="missing: cannot be read: No such file"):
        read(tmp_path / "missing")
    with pytest.raises(InputError, match="it is a folder"):
        read(tmp_path)


def test_the_light_install_reads_all_but_parquet(tmp_path):
    program = """
import sys
sys.modules.update(dict.fromkeys(["pyarrow", "orjson", "tqdm", "pandas", "datasets"]))
from rollbook.producers.task_files.source import open_source
for given in [[{"prompt": "a"}], *sys.argv[1:]]:
    with open_source(given, ["prompt"]) as source:
        print(sum(len(batch.values) for batch in source.batches))
"""
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    done = subprocess.run([sys.executable, "-c", program, *FILES], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["1"] + ["2500"] * 4
    assert "reading Parquet needs the package 'pyarrow'" in done.stderr
