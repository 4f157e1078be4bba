"""A trainer of several processes, and its place in a run as Kafka's own tool shows it."""

import json
import subprocess

import pytest

import rollbook
from rollbook.infra.local_kafka.jars import java_environment
from tests.support.kafka_tools import kafka_tool
from tests.support.logs import kafka_only
from tests.support.project import finish, wait_until
from tests.support.scripted import script

pytestmark = pytest.mark.slow

# The ranks are forked, before anything connects, so that torch is imported once.
TRAINER = """
import datetime, json, os, pathlib, sys
import rollbook, torch, torch.distributed as dist


def train(rank, world_size, name, checkpoint):
    patience = datetime.timedelta(seconds=120)
    store = dist.FileStore(f"{name}.store", world_size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=patience)
    steps = []
    with rollbook.connect() as book:
        batches = book.subscribe("run", groups_per_batch=5, rank=rank, world_size=world_size, timeout=120)
        if checkpoint:
            batches.load_state_dict(json.loads(checkpoint))
        for batch in batches:
            tensors = batch.to_torch(packed=rank % 2 == 1)
            totals = torch.stack([tensors["loss_mask"].sum(), (tensors["input_ids"] * tensors["loss_mask"]).sum()])
            dist.all_reduce(totals)
            batches.commit(batch)
            steps.append({
                "batch": [batch.index, batch.fingerprint],
                "episodes": [episode.episode_id for episode in batch.episodes],
                "totals": totals.tolist(),
                "checkpoint": batches.state_dict(),
            })
    dist.destroy_process_group()
    pathlib.Path(f"{name}-{rank}.json").write_text(json.dumps(steps))


os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
world_size = int(sys.argv[1])
torch.multiprocessing.start_processes(train, (world_size, *sys.argv[2:]), world_size, start_method="fork")
"""


def train(project, name, world_size, checkpoint=None):
    """For each step, what each rank saw."""
    finish(project.python("-c", TRAINER, world_size, name, json.dumps(checkpoint) if checkpoint else ""))
    ranks = [json.loads((project.folder / f"{name}-{rank}.json").read_text()) for rank in range(world_size)]
    steps = [list(step) for step in zip(*ranks, strict=True)]
    for step in steps:
        assert all(rank[key] == step[0][key] for rank in step for key in ("batch", "totals", "checkpoint"))
    return steps


def episodes_in(step):
    return sorted(episode for rank in step for episode in rank["episodes"])


@kafka_only
def test_four_ranks_share_seven_rows_from_three_partitions_and_are_restored(either):
    either.configure(partitions=3)
    rows = [{"id": f"t{n}", "prompt": script("abcdefg"[: n + 1])} for n in range(7)]
    either.cli("submit", either.tasks(rows), "--run", "run", "-n", 2)
    server = either.serve()
    first, last = steps = train(either, "first", 4)
    assert [[len(rank["episodes"]) for rank in step] for step in steps] == [[4, 2, 2, 2], [2, 2, 0, 0]]
    server.terminate()
    finish(server)

    sampled = {}
    for row in either.exported("run"):
        [trace] = row["traces"]
        sampled[row["episode_id"]] = [i for i, on in zip(trace["response_ids"], trace["loss_mask"], strict=True) if on]
    assert sorted(episodes_in(first) + episodes_in(last)) == sorted(sampled)
    for step in steps:
        ids = [token for episode in episodes_in(step) for token in sampled[episode]]
        assert step[0]["totals"] == [len(ids), sum(ids)]

    assert train(either, "same", 4, first[3]["checkpoint"]) == [last]
    [fewer] = train(either, "fewer", 3, first[0]["checkpoint"])
    assert episodes_in(fewer) == episodes_in(last)
    assert (fewer[0]["batch"], fewer[0]["totals"]) == (last[0]["batch"], last[0]["totals"])
    assert [row["batch"] for row in either.sql("FROM updates")] == [0, 1, 1, 1]


@pytest.mark.kafka
def test_kafkas_own_tool_shows_where_a_trainer_group_is(project, kafka_settings, tmp_path):
    consumer_groups_tool = kafka_tool("consumer.group.ConsumerGroupCommand", tmp_path)
    project.configure(**kafka_settings)
    bootstrap, prefix = kafka_settings["kafka"].values()
    project.cli("run", project.tasks([{"prompt": "?" * n} for n in range(1, 4)]), "--run", "run")

    def shown():
        options = "--bootstrap-server", bootstrap, "--describe", "--group", f"{prefix}.trainer@run"
        lines = subprocess.check_output([*consumer_groups_tool, *options], text=True, env=java_environment())
        table = [line.split() for line in lines.splitlines() if line.startswith(("GROUP", prefix))]
        return dict(zip(*table, strict=True)) if table else None

    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        for batch in list(batches)[:2]:
            batches.commit(batch)
    second = project.value("SELECT log_offset FROM stored.batches WHERE batch = 1")
    row = wait_until(lambda: (row := shown()) and row["CURRENT-OFFSET"] == str(second + 1) and row)
    assert (row["TOPIC"], row["PARTITION"]) == (f"{prefix}.batches", "0")
    assert int(row["LAG"]) > 0
