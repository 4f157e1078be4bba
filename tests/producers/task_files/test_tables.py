"""Parquet, and what a Python program hands over."""

import copy
import datetime
import enum
import io
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollbook.producers.task_files.source import open_source
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text

NOON = datetime.datetime(2024, 2, 1, 12)
PNG = b"\x89PNG\r\n\x1a\n"
COUNTS = pa.map_(pa.string(), pa.int64())


class Split(str, enum.Enum):  # noqa: UP042
    EVAL = "eval"


def parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def nested(levels):
    return [nested(levels - 1)] if levels else 1


@pytest.mark.parametrize(
    ("kind", "stored", "expected"),
    [
        (pa.uint64(), 2**64 - 1, 2**64 - 1),
        (pa.float64(), float("nan"), None),
        (pa.decimal128(30, 2), Decimal("5.00"), 5),
        (pa.decimal128(30, 2), Decimal("0.10"), 0.1),
        (pa.decimal128(30, 2), Decimal("12345678901234567890.25"), "12345678901234567890.25"),
        (pa.date32(), NOON.date(), "2024-02-01"),
        (pa.timestamp("ns", "UTC"), NOON, "2024-02-01T12:00:00+00:00"),
        (pa.duration("ms"), datetime.timedelta(seconds=1.5), 1.5),
        (pa.binary(), "fährt".encode(), "fährt"),
        (pa.dictionary(pa.int8(), pa.string()), "007", "007"),
        (COUNTS, [], {}),
        (pa.map_(pa.int8(), COUNTS), [(1, [("a", 2)]), (2, None)], {"1": {"a": 2}, "2": None}),
        (pa.list_(pa.struct({"m": COUNTS, "n": pa.int8()})), [{"m": [("a", 1)]}], [{"m": {"a": 1}, "n": None}]),
        (pa.json_(), '{"a": [1]}', {"a": [1]}),
    ],
    ids=str,
)
def test_parquets_values_get_a_json_form(values, kind, stored, expected):
    found = values(parquet(pa.table({"a": pa.array([stored, None], kind)})))
    assert repr(found) == repr([{"a": expected}, {"a": None}])


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pa.array([None, [{"bytes": PNG}], None]), "bytes that are not text, such as an image's"),
        (pa.array([None, float("inf"), None]), "inf is not a JSON number"),
        (pa.array([None, [("k", 1), ("k", 2)], None], COUNTS), "k: is given twice"),
        (pa.array([None, b"\xff", None]).view(pa.string()), "can't decode"),
        (pa.array([None, 2**31 - 1, None], pa.date32()), ""),
    ],
    ids=["image", "infinity", "map", "text", "date"],
)
def test_a_parquet_value_without_one_is_the_fault_of_its_row_alone(read, column, cause):
    first, (number, fault), last = read(parquet(pa.table({"a": column})))
    assert (first, number, last) == ((1, {"a": None}), 2, (3, {"a": None}))
    assert fault.startswith("fault: a: cannot be kept as JSON") and cause in fault


def test_parquets_rows_are_numbered_across_groups_without_pandas_index(read):
    table = pa.table({"n": range(1, 1501), "__index_level_0__": range(1500)})
    assert read(parquet(table, row_group_size=700)) == [(n, {"n": n}) for n in range(1, 1501)]


def test_an_arrow_table_is_read_unless_it_repeats_a_column(values):
    assert values(pa.table({"a": [1, 2]})) == [{"a": 1}, {"a": 2}]
    with pytest.raises(InputError, match="more than one column 'a'"):
        values(parquet(pa.table([[1], [2]], names=["a", "a"])))


def test_python_and_numpy_values_become_plain_and_the_callers_stay_as_they_were(values):
    row = {
        "numpy": [np.int64(3), np.float32(0.5), np.bool_(True), np.str_("a"), np.arange(4).reshape(2, 2)],
        "times": [np.datetime64("2024-02-01T12", "ns"), np.array(["2024-02-01", "NaT"], "datetime64[D]")],
        "python": (10**30, Split.EVAL, {1: None, None: (True,)}),
        "deepest": nested(100),
    }
    before = repr(copy.deepcopy(row))
    [found] = values([MappingProxyType(row)])
    assert repr(found) == repr(
        {
            "numpy": [3, 0.5, True, "a", [[0, 1], [2, 3]]],
            "times": ["2024-02-01T12:00:00", ["2024-02-01", None]],
            "python": [10**30, "eval", {"1": None, "null": [True]}],
            "deepest": nested(100),
        }
    )
    found["deepest"].clear()
    assert repr(row) == before


def test_a_generator_may_reuse_its_row(values):
    def rows():
        row = {"metadata": {}}
        for row["metadata"]["n"] in range(3):
            yield row

    assert values(rows()) == [{"metadata": {"n": n}} for n in range(3)]


def circular():
    items = []
    items += [items, items]
    return items


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"answer": float("nan")}, "answer: cannot be kept as JSON"),
        ({"answer": [{1, 2}]}, "answer: cannot be kept as JSON: it holds a value of type set"),
        ({"answer": [10**5000]}, "answer: cannot be kept as JSON"),
        ({"answer": ["\ud800"]}, "answer: holds half of a surrogate pair"),
        ({"answer": {1: 1, "1": 2}}, "1: is given twice"),
        ({(1, 2): 1}, "a key: cannot be kept as JSON"),
        ({"answer": nested(101)}, "nested too deeply: answer"),
        ({"answer": circular()}, "nested too deeply: answer"),
        ({"answer": "x" * 9000}, "longer than a row may be"),
        (object(), "the row: cannot be kept as JSON"),
    ],
)
def test_a_faulty_python_row_is_named_and_the_next_is_read(read, monkeypatch, row, cause):
    monkeypatch.setattr(json_text, "MAX_ROW_BYTES", 8000)
    first, (number, fault), last = read([{}, row, {}])
    assert (first, number, last) == ((1, {}), 2, (3, {}))
    assert fault.startswith(f"fault: {cause}")


@pytest.mark.parametrize(("source", "advice"), [({"prompt": "a"}, "put a single row in a list"), (7, "a list of rows")])
def test_what_is_not_rows_is_refused(read, source, advice):
    with pytest.raises(InputError, match=advice):
        read(source)


def test_a_data_frame_keeps_its_integers_and_its_named_index(values):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {
            "id": ["007", "008"],
            "large": [2**62 + 1, 1],
            "score": [0.5, None],
            "count": pd.array([1, None], "Int64"),
            "at": [NOON, None],
            "list": [np.array([1]), None],
        }
    ).set_index("id")
    assert values(frame) == [
        {"id": "007", "large": 2**62 + 1, "score": 0.5, "count": 1, "at": "2024-02-01T12:00:00", "list": [1]},
        {"id": "008", "large": 1, "score": None, "count": None, "at": None, "list": None},
    ]


def test_a_hugging_face_dataset_is_read_as_it_is_stored(values):
    datasets = pytest.importorskip("datasets")
    rows = [{"prompt": [{"role": "user", "content": str(n)}], "answer": n + 0.1} for n in range(1200)]
    dataset = datasets.Dataset.from_list(rows)
    assert values(dataset) == values(dataset.with_format("numpy")) == values(dataset.to_iterable_dataset()) == rows
    assert values(dataset.to_iterable_dataset().with_format("numpy")) == rows
    assert values(dataset.select([5, 2])) == [rows[5], rows[2]]
    assert values(dataset.select([1]).with_transform(lambda batch: {"a": batch["answer"]})) == [{"a": 1.1}]
    with open_source(dataset, []) as source:
        next(source.batches)
        assert (source.is_table, source.format, source.fraction_read()) == (True, "rows", 1000 / 1200)
    with pytest.raises(InputError, match=r"one split.*it has 'train', 'test'"):
        values(datasets.DatasetDict(train=dataset, test=dataset))

    images = datasets.Dataset.from_list([{"image": {"bytes": PNG, "path": None}}]).cast_column(
        "image", datasets.Image()
    )
    for source in (images, images.to_iterable_dataset()):
        assert "such as an image's" in values(source)[0]
