"""Merging, deleting and checking segments, with readers about."""

import os
import shutil

import pytest

from rollbook.consumers.ledger import manifest, retired, segments
from rollbook.consumers.ledger.manifest import Manifest
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.segments import MERGE_FROM
from rollbook.schemas.errors import InputError
from tests.support.ledgers import add_numbers, numbers_in, writer_of

SPILLING = """
WITH texts AS (SELECT repeat(md5(i::TEXT), 4) AS text FROM range(800000) t(i))
SELECT sum(hash(text) % 2 * place) > 0 AS done FROM (SELECT text, row_number() OVER (ORDER BY text) AS place FROM texts)
"""


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(retired, "GRACE_SECONDS", 0)


def unlisted(folder):
    return {path.name for path in folder.glob("*.parquet")} - {each.file for each in Manifest.read(folder).segments}


def flip_a_byte(folder):
    path = folder / Manifest.read(folder).segments[0].file
    content, before = bytearray(path.read_bytes()), path.stat()
    content[len(content) // 10] ^= 1
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of files is coarse
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return path


def test_a_reader_keeps_its_snapshot_through_merges_until_it_lets_go(tmp_path, no_grace):
    writer, reader = writer_of(tmp_path), Ledger(tmp_path)
    add_numbers(writer, 3)
    assert numbers_in(reader) == [0, 1, 2]
    add_numbers(writer, 2 * MERGE_FROM - 2)
    assert numbers_in(reader) == [0, 1, 2]
    reader.release()
    writer.sweep()
    assert len(Manifest.read(tmp_path).segments) == 3 and not unlisted(tmp_path)
    assert numbers_in(reader) == list(range(2 * MERGE_FROM + 1))


def test_a_reader_that_is_dropped_keeps_nothing(tmp_path, no_grace):
    writer = writer_of(tmp_path)
    add_numbers(writer, MERGE_FROM - 1)
    assert len(numbers_in(Ledger(tmp_path))) == MERGE_FROM - 1
    add_numbers(writer, 1)
    assert not unlisted(tmp_path)


def test_the_grace_runs_from_the_merge_and_outlasts_the_writer(tmp_path):
    def age_all():
        for path in tmp_path.glob("*.parquet"):
            os.utime(path, (0, path.stat().st_mtime - retired.GRACE_SECONDS))

    add_numbers(writer_of(tmp_path), MERGE_FROM - 1)
    age_all()
    writer = writer_of(tmp_path)
    add_numbers(writer, 1)
    writer.sweep()
    writer_of(tmp_path)
    assert len(unlisted(tmp_path)) == MERGE_FROM
    age_all()
    writer_of(tmp_path)
    assert not unlisted(tmp_path) and numbers_in(Ledger(tmp_path)) == list(range(MERGE_FROM))


def test_a_few_large_segments_are_merged_without_waiting_for_more(tmp_path, monkeypatch):
    writer = writer_of(tmp_path)
    add_numbers(writer, 1)
    monkeypatch.setattr(segments, "_MERGE_FROM_BYTES", Manifest.read(tmp_path).segments[0].size * 2.5)
    add_numbers(writer, 2)
    assert [each.merges for each in Manifest.read(tmp_path).segments] == [1]


def test_a_reader_goes_on_with_the_ledger_that_replaces_a_deleted_one(tmp_path):
    add_numbers(writer_of(tmp_path), 2)
    reader = Ledger(tmp_path)
    assert numbers_in(reader) == [0, 1]
    shutil.rmtree(tmp_path)
    add_numbers(writer_of(tmp_path), 3)
    assert numbers_in(reader) == [0, 1, 2]


def test_segments_and_their_names_are_on_disk_before_the_manifest_lists_them(tmp_path, monkeypatch):
    writer, synced = writer_of(tmp_path), []

    def note(descriptor):
        [path] = [path for path in [tmp_path, *tmp_path.iterdir()] if path.stat().st_ino == os.fstat(descriptor).st_ino]
        synced.append((path.suffix if path.is_file() else "folder", len(Manifest.read(tmp_path).segments)))

    monkeypatch.setattr(os, "fsync", note)
    add_numbers(writer, 1)
    assert synced == [(".parquet", 0), ("folder", 0), (".draft", 0)]


def test_damage_that_keeps_the_size_is_never_read_and_has_the_writer_start_again(tmp_path):
    add_numbers(writer_of(tmp_path), 2)
    damaged = flip_a_byte(tmp_path)
    with pytest.raises(InputError, match=f"{damaged.name} is missing or damaged"):
        numbers_in(Ledger(tmp_path))
    assert writer_of(tmp_path).offsets == {}


def test_a_merge_does_not_pass_damage_on(tmp_path):
    writer = writer_of(tmp_path)
    add_numbers(writer, MERGE_FROM - 1)
    flip_a_byte(tmp_path)
    with pytest.raises(FileNotFoundError):
        add_numbers(writer, 1)
    assert writer_of(tmp_path).offsets == {}


def test_a_copied_ledger_is_checked_once_and_kept(tmp_path, monkeypatch):
    add_numbers(writer_of(tmp_path / "first"), 2)
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    assert writer_of(copy).offsets
    monkeypatch.setattr(manifest, "checksum", None)
    assert writer_of(copy).offsets and numbers_in(Ledger(copy)) == [0, 1]


def test_readers_spill_past_their_limit_each_to_a_folder_of_its_own(tmp_path):
    writer_of(tmp_path)
    readers = [Ledger(tmp_path, memory_limit="100MB") for _ in range(2)]
    assert [reader.rows(SPILLING) for reader in readers] == [[{"done": True}]] * 2
    writer_of(tmp_path)
    assert len(list(tmp_path.glob("spill-*"))) == 2
    for reader in readers:
        reader.release()
    assert not list(tmp_path.glob("spill-*"))
    (tmp_path / "spill-of-a-killed-reader").mkdir()
    writer_of(tmp_path)
    assert not list(tmp_path.glob("spill-*"))
