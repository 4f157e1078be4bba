"""The arithmetic behind the occupancy benchmark's figures."""

from dataclasses import replace

import pytest

from benchmarks.occupancy_cases import NUMBER, Case
from benchmarks.occupancy_ceiling import ceiling
from benchmarks.simulated_episodes import Lengths
from benchmarks.slot_record import SlotRecord


def test_a_stall_counts_whether_or_not_reloads_do_and_the_last_episodes_do_not():
    # Full for 4 s, paused for 3 of which 2 are the reload, half full for 1, full for 2, and then the work runs out.
    changes = [(10, 2), (14, 0), (17, 1), (18, 2), (20, 1), (50, 0)]
    record = SlotRecord(2, changes, reloads=[(14.5, 16.5), (30, 32)], finishes=[12, 20, 50])
    assert record.window(episodes=3) == (10, 20)
    assert record.occupancy(episodes=3) == pytest.approx((10, 6.5 / 10, 6.5 / 8, 2))
    assert record.series(step=5)[:3] == [(0, 1.6), (5, 1.0), (10, 1.0)]


def test_the_ceiling_is_what_episodes_of_one_length_give_by_hand():
    # A batch fills the slots for 1.08 s, and an update takes as long.
    lengths = Lengths(turns=(1, 0), tokens=(60, 0), task_sigma=0)
    case = Case(NUMBER, lengths, 4, 32, 1.08, reload_seconds=0, tool_seconds=0, concurrency=256, max_staleness=0)
    assert ceiling(case).reloads_counted == pytest.approx(4 / 7)
    assert ceiling(replace(case, max_staleness=1)).reloads_counted == pytest.approx(1)
    assert ceiling(replace(case, max_staleness=4, concurrency=128)).reloads_counted == pytest.approx(0.5)
