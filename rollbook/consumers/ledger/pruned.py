"""Which rows go with a pruned run."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

PRUNINGS = "prunings"


def without_pruned(name: str, table: pa.Table, pruned: Mapping[str, int]) -> pa.Table:
    """`pruned` has, for each run, the offset from which its dead letters count again."""
    if not pruned or name == PRUNINGS:
        return table
    which = pc.index_in(table["run"], pa.array([*pruned], pa.string()))
    if name != "dead_letters":
        return table.filter(which.is_null())
    ends = pa.array([*pruned.values()], pa.int64()).take(which).fill_null(0)
    return table.filter(pc.greater_equal(table["log_offset"], ends))
