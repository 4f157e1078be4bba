"""Exports of unlike task sets go into one table."""

import json

import datasets
import duckdb
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

TASK_SETS = {
    "numbers": [
        {"id": "007", "prompt": "a", "answer": 2**70 + 1, "metadata": {"level": 3, "source": {"ids": [2**64, "01"]}}},
        {"id": "7", "prompt": "b", "answer": 42, "metadata": {"level": 1.0}},
    ],
    "words": [
        {"id": "0042", "prompt": "c", "answer": "042", "metadata": {"level": "hard", "é": [{"x": None}, {}]}},
        {"id": "1e3", "prompt": "d", "answer": "null", "case_id": "ferry", "timestep": 1},
    ],
    "bare": [{"id": "x", "prompt": "e"}],
}
GIVEN = [(row["id"], row.get("answer"), row.get("metadata", {})) for rows in TASK_SETS.values() for row in rows]


def with_pyarrow(files):
    if files[0].endswith(".parquet"):
        return pa.concat_tables(map(pq.read_table, files)).to_pylist()  # it refuses schemas that differ
    return pa.concat_tables(map(pyarrow.json.read_json, files), promote_options="default").to_pylist()


def with_duckdb(files):
    reader = "read_parquet" if files[0].endswith(".parquet") else "read_json"
    return duckdb.sql(f"FROM {reader}(?)", params=[files]).to_arrow_table().to_pylist()


def with_datasets(files):
    if files[0].endswith(".parquet"):  # it has no type for a map
        parts = [datasets.Dataset(pq.read_table(file).drop_columns("reward_parts")) for file in files]
    else:
        parts = [datasets.Dataset.from_json(file, cache_dir=f"{file}.cache") for file in files]
    return datasets.concatenate_datasets(parts).to_list()


def test_exports_with_unlike_answers_and_metadata_concatenate_and_round_trip(project, tmp_path):
    for run, rows in TASK_SETS.items():
        project.cli("run", project.tasks(rows), "--run", run, "--agent-map", "reader=reader")
    for suffix in ("jsonl", "parquet"):
        files = [str(tmp_path / f"{run}.{suffix}") for run in TASK_SETS]
        for run, file in zip(TASK_SETS, files, strict=True):
            project.cli("export", "--run", run, "-o", file)
        for concatenated in (with_pyarrow, with_duckdb, with_datasets):
            rows = concatenated(files)
            read = [(row["task_id"], json.loads(row["answer_json"]), json.loads(row["metadata_json"])) for row in rows]
            assert repr(read) == repr(GIVEN), (suffix, concatenated)  # 1.0 == 1, but is not spelt so
            assert {(row["epoch"], row["asked_agent"], row["routed_by"]) for row in rows} == {(0, "reader", "map")}
