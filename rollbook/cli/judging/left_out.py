"""What `revalidate` and `regrade` say of episodes that they have accepted too late for a trainer."""

from collections.abc import Mapping

from rollbook.cli.output.terminal import printable


def left_out_lines(counts: Mapping[str, int]) -> list[str]:
    return [
        f"For trainer group {printable(group)}, {count} of the accepted stay left out, because their tasks are in "
        "its batches already. A new group gets them."
        for group, count in sorted(counts.items())
    ]
