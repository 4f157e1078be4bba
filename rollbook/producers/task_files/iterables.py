"""Rows from a Python program: any iterable, a pandas DataFrame, a Hugging Face dataset or an Arrow table."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rollbook.producers.task_files.batches import BATCH_ROWS, Rows
from rollbook.producers.task_files.python_rows import read_python_rows
from rollbook.schemas.errors import InputError, needs_extra


def read_iterable(name: str, source: Any) -> tuple[bool, Iterator[Rows]]:
    """Whether it is a table, and its rows."""
    if _is_a(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        splits = ", ".join(repr(str(split)) for split in source)
        raise InputError(f"tasks must be one split of the dataset, as in dataset['train']; it has {splits}")
    if _is_a(source, "pandas", "DataFrame"):
        return True, read_python_rows(_frame_rows(name, source), is_table=True)
    if _is_a(source, "datasets", "Dataset") and source.format["type"] != "custom":
        from rollbook.producers.task_files.arrow_rows import read_arrow

        # As stored: the dataset's own formats decode images and round floats.
        return True, read_arrow(name, source.with_format("arrow", columns=source.format["columns"]).iter(BATCH_ROWS))
    if _is_a(source, "datasets", "Dataset", "IterableDataset"):
        can_decode = hasattr(source, "decode") and source.features
        return True, read_python_rows(source.decode(False) if can_decode else source, is_table=True)
    if hasattr(source, "__arrow_c_stream__") and not _is_a(source, "pandas", "Series"):
        with needs_extra("server", "reading an Arrow table"):
            from rollbook.producers.task_files.arrow_rows import read_arrow_stream
        return True, read_arrow_stream(name, source)
    if isinstance(source, Mapping | bytes | bytearray) or not isinstance(source, Iterable):
        advice = "; put a single row in a list" if isinstance(source, Mapping) else ""
        raise InputError(f"tasks must be a file's path or a list of rows, not {source!r:.60}{advice}")
    return False, read_python_rows(source, is_table=False)


def _is_a(source: object, package: str, *kinds: str) -> bool:
    """Without importing the package: whoever made such an object has."""
    return any(isinstance(source, getattr(sys.modules.get(package), kind, ())) for kind in kinds)


def _frame_rows(name: str, frame: Any) -> Iterator[dict[object, object]]:
    if named := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(named)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{name}: has more than one column {repeated!r}; rename one")
    columns = list(frame.columns)
    return (dict(zip(columns, values, strict=True)) for values in frame.itertuples(index=False, name=None))
