"""Runs that hold each task several times, and the two seeds that decide their order and their samples."""

import json
from collections import Counter

import rollbook
from rollbook.cli.results.ledger_access import current_ledger
from tests.support.logs import embedded_only
from tests.support.project import wait_until
from tests.support.scripted import follow_script
from tests.support.tiny_tokenizer import decode


def rows(count):
    return [{"id": f"t{n}", "prompt": f"#{n}#", "answer": "hello"} for n in range(count)]


@embedded_only
def test_epochs_in_flight_together_stay_separate_groups_across_a_kill(either, model):
    either.configure(concurrency=8)
    tasks = either.tasks([*rows(3), {"id": "held out", "prompt": "?", "split": "eval"}])
    options = "--run", "run", "-n", 2, "--epochs", 3, "--max-ahead", 6
    model.holds = lambda request: "#0#" in decode(request["prompt"])
    either.cli("submit", tasks, *options)
    server = either.serve()
    wait_until(lambda: len(model.held) == 4 and either.value("SELECT count(*) FROM episodes") == 10)
    assert either.value("SELECT released FROM runs") == 7  # the rest is left to the next scheduler
    server.kill()
    server.wait()
    model.released.set()
    either.serve()
    with rollbook.connect(either.file) as book:
        batches, groups = book.subscribe("run", groups_per_batch=2, timeout=90), []
        for batch in batches:
            groups += [[(each.task_id, each.epoch, each.sample) for each in group] for group in batch.groups]
            batches.commit(batch)

    assert sorted(groups) == [[(f"t{n}", epoch, s) for s in (0, 1)] for n in range(3) for epoch in range(3)]
    assert len({request["seed"] for request, _ in model.exchanges}) == 24
    assert either.sql("SELECT state, tasks, released, episodes, accepted FROM runs") == [
        {"state": "finished", "tasks": 12, "released": 12, "episodes": 24, "accepted": 24}
    ]
    sizes = {"tasks": 4, "stored.releases": 4, "episodes": 8, "verdicts": 8, "stored.verdicts": 8}
    sizes |= {"batch_episodes": 6, "left_out": 2, "episodes JOIN tasks USING (run, task_id, epoch, task_index)": 8}
    ledger = current_ledger(either.config)
    for view, size in sizes.items():
        assert Counter(row["epoch"] for row in ledger.rows(f"SELECT epoch FROM {view}")) == dict.fromkeys(
            range(3), size
        )
    assert either.value("SELECT count(*) FROM steps") == 24 and either.sql("FROM dead_letters") == []
    exported = either.exported("run")
    assert [row["epoch"] for row in exported] == [0] * 8 + [1] * 8 + [2] * 8
    assert len({row["episode_id"] for row in exported}) == 24


def test_each_epoch_is_shown_exported_and_rescued_by_itself(project, model):
    def too_certain_after_the_first(request):
        status, body = follow_script(request)
        if model.exchanges:
            [choice] = body["choices"]
            choice["logprobs"]["token_logprobs"] = [0.0] * len(choice["token_ids"])
        return status, body

    model.respond = too_certain_after_the_first
    project.configure(concurrency=1, partitions=1)
    assert "1 accepted, 1 quarantined" in project.cli("run", project.tasks(rows(1)), "--run", "run", "--epochs", 2).out
    [finding] = project.sql("SELECT DISTINCT episode_id, epoch FROM findings")
    assert finding["epoch"] == 1 and "task t0, epoch 1, sample 0" in project.cli("show", finding["episode_id"]).out
    results = project.exported("run", "--all", "--format", "polar")
    assert [(each["task_id"], each["rollbook"]["outcome"]["epoch"]) for each in results] == [("t0", 0), ("t0", 1)]

    project.configure(gates={"max_zero_logprob_rate": 1})
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        assert [episode.epoch for batch in batches for episode in batch.episodes] == [0]
        report = json.loads(project.cli("revalidate", "run", "--json").out)
        assert (report["accepted"], report["left_out"]) == (1, {})
        assert [episode.epoch for batch in batches for episode in batch.episodes] == [1]


def test_the_sampling_seed_moves_the_requests_and_only_the_data_seed_moves_the_order(project, model):
    tasks, requests, orders = project.tasks(rows(8)), {}, {}
    for run, seed, data_seed in [("a", 1, 5), ("b", 1, 5), ("c", 2, 5), ("d", 1, 6)]:
        model.exchanges.clear()
        project.cli("run", tasks, "--run", run, "--epochs", 2, "--seed", seed, "--shuffle", "--data-seed", data_seed)
        requests[run] = {request["seed"]: request["prompt"] for request, _ in model.exchanges}
        orders[run] = [(row["epoch"], row["task_id"]) for row in project.exported(run)]

    assert len(requests["a"]) == len(requests["c"]) == 16
    assert requests["a"] == requests["b"] == requests["d"] and requests["a"].keys().isdisjoint(requests["c"])
    assert orders["a"] == orders["b"] == orders["c"] != orders["d"]
    assert orders["a"] != sorted(orders["a"]) == sorted(orders["d"])
    a, b, c, d = (row["fingerprint"] for row in project.sql("FROM data_orders ORDER BY run"))
    assert a == b == c != d
    for view in ("runs", "data_orders"):
        assert project.value(f"SELECT list([seed, data_seed] ORDER BY run) FROM {view}") == [
            [1, 5],
            [1, 5],
            [2, 5],
            [1, 6],
        ]
