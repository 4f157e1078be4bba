"""The meter on a /proc of our own writing, where a process can change at the worst moment."""

import os

import pytest

from rollbook.engine.sandbox.usage import Meter
from rollbook.schemas.sections.sandbox import SandboxConfig

PAGES_IN_A_MIB = 2**20 // os.sysconf("SC_PAGE_SIZE")
CROSSED = "at the limit of 100 MiB of memory"


class Proc:
    def __init__(self, folder, descriptor):
        self.folder = folder
        self.meter = Meter(SandboxConfig(max_memory_bytes="100MiB"), descriptor, [])

    def show(self, pid, *, resident, share, parent=1, threads="S"):
        """Sizes are in MiB, and `threads` has the state of each."""
        process = self.folder / str(pid)
        folders = [(process, threads[0]), *((process / f"task/{pid + n}", state) for n, state in enumerate(threads))]
        for folder, state in folders:
            folder.mkdir(parents=True, exist_ok=True)
            fields = [state, parent, *[0] * 15, len(threads), 0, 0, 2**30, resident * PAGES_IN_A_MIB]
            (folder / "stat").write_text(f"{pid} (a) b) {' '.join(map(str, fields))}\n")
        (process / "smaps_rollup").write_text("" if share is None else f"Pss: {share * 1024} kB\n")

    def end(self, pid):
        self.show(pid, resident=0, share=None, threads="Z")

    def between_two_shares(self, change):
        """Runs `change` once, just after the meter has read one process's share of memory."""
        read, changes = self.meter._share_of_memory, [change]

        def read_then_change(pid):
            share = read(pid)
            if changes:
                changes.pop()()
            return share

        self.meter._share_of_memory = read_then_change

    def readings(self):
        return [self.meter.read().crossed for _ in range(3)]


@pytest.fixture
def proc(tmp_path):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    yield Proc(tmp_path, descriptor)
    os.close(descriptor)


@pytest.mark.parametrize("share", [101, None])
def test_a_process_counts_from_its_second_reading_even_if_it_hides_its_maps(proc, share):
    proc.show(10, resident=101, share=share)
    assert proc.readings() == [None, CROSSED, CROSSED]


@pytest.mark.parametrize(
    ("parents_threads", "childs_size", "crossed"),
    [("D", 70, None), ("SDS", 70, None), ("S", 70, CROSSED), ("R", 70, CROSSED), ("D", 69, CROSSED)],
)
def test_only_a_child_with_the_sizes_of_a_suspended_parent_is_borrowing(proc, parents_threads, childs_size, crossed):
    proc.show(10, resident=70, share=70, threads=parents_threads)
    proc.show(20, resident=childs_size, share=childs_size, parent=10)
    assert proc.readings() == [None, crossed, crossed]


@pytest.mark.parametrize(("ending", "staying"), [(10, 20), (20, 10)])
def test_pages_that_change_hands_during_a_reading_count_once(proc, ending, staying):
    proc.show(10, resident=90, share=45)
    proc.show(20, resident=89, share=45, parent=10)
    assert proc.readings() == [None] * 3
    proc.between_two_shares(lambda: (proc.end(ending), proc.show(staying, resident=90, share=90)))
    assert proc.readings() == [None] * 3
