"""`audit runs` on several runs: their seeds, settings and results."""

import argparse
import json

import pytest

import rollbook
from tests.support.experiments import answers, audit, lacking, raised, sample, train
from tests.support.logs import embedded_only
from tests.support.training import rows

LOST = ("fail", 2, "Lost Seed")


def submit(project, launches, tasks=12):
    """Each launch is a run's sampling seed and data seed."""
    with rollbook.connect(project.file) as book:
        for run, (seed, data_seed) in launches.items():
            book.submit(rows(tasks), run=run, seed=seed, data_seed=data_seed)


SOUND = {"grpo-43": (43, 43), "grpo-44": (44, 44)}


@pytest.mark.parametrize(
    ("launches", "lost"),
    [
        (SOUND | {"tis-43": (43, 43), "tis-44": (44, 44)}, None),
        (SOUND | {"tis-43": (43, 0), "tis-44": (44, 0)}, ["tis-43", "tis-44"]),
        (SOUND | {"tis-43": (0, None), "tis-44": (0, None)}, ["tis-43", "tis-44"]),
        ({"tis_s1": (42, 42), "tis_s2": (42, 42)}, ["tis_s1", "tis_s2"]),
        ({"a": (1, None), "b": (2, None)}, ["a", "b"]),
        ({"a": (1, 1), "b": (2, 2)}, None),
        ({"a": (0, 1), "b": (0, 2)}, None),
        ({"grpo": (1, 1), "tis": (1, 1)}, None),
        ({"grpo-1": (1, 1), "tis-1": (1, 1)}, None),
        ({"a": (1, 1), "b": (2, 2), "c": (1, 0), "d": (2, 0)}, ["c", "d"]),
        ({"a": (1, 7), "b": (2, 8), "c": (3, 7), "d": (4, 8)}, None),
    ],
)
def test_a_seed_that_did_not_reach_the_data_is_named_without_any_option(project, launches, lost):
    submit(project, launches)
    report = audit(project, *launches, status=int(bool(lost)))
    assert [each["evidence"]["runs"] for each in report["findings"] if each["tag"]] == ([lost] if lost else [])
    assert lost or raised(report) == []


def test_runs_that_shuffle_their_own_rows_are_told_by_their_orders(project):
    with rollbook.connect(project.file) as book:
        for run, seed, tasks in [("a", 1, rows(9)), ("b", 2, rows(9)[::-1]), ("longer", 3, rows(20))]:
            book.submit(tasks, run=run, seed=seed)
    assert raised(audit(project, "a", "b")) == []
    assert raised(audit(project, "a", "longer", status=1)) == [LOST]
    assert raised(audit(project, "a", "longer", "--ignore", "data_order")) == []


def test_a_few_tasks_that_two_seeds_put_in_one_order_are_chance(project):
    launches = {f"run-{seed}": (seed, seed) for seed in range(3)}
    submit(project, launches, tasks=2)
    assert raised(audit(project, "run-*")) == []


def test_a_declared_replicate_must_vary(project):
    submit(project, {"a": (1, 1), "b": (1, 2)})
    assert raised(audit(project, "--arm", "all=*", "--replicate", "data_seed")) == []
    assert LOST in raised(audit(project, "--arm", "all=*", "--replicate", "seed", status=1))


def test_a_sampling_seed_that_reached_only_one_arm_is_a_warning(project):
    submit(project, SOUND | {"tis-43": (0, 43), "tis-44": (0, 44)})
    [finding] = [each for each in audit(project, "*")["findings"] if each["level"] != "info"]
    assert finding["title"] == "seed is 0 in every run of tis, and varies in another arm"


def test_numbered_runs_of_one_seed_and_other_settings_are_arms(project):
    for samples in (2, 4):
        project.cli("submit", project.tasks(rows(9)), "--run", f"n-{samples}", "-n", samples)
    report = audit(project, "n-*", "--vary", "samples")
    assert raised(report) == [] and [*report["stats"]["arms"]] == ["n-2", "n-4"]


def test_differences_fail_once_a_design_is_declared(project, gym):
    for run, temperature, rate in [("grpo", 1, 1e-6), ("tis", 0.7, 2e-6)]:
        project.configure(sampling={"temperature": temperature})
        sample(project, run, tasks=2)
        train(project, run, settings=argparse.Namespace(lr=rate, folder=f"checkpoints/{run}", output_dir=rate))

    def undeclared(*options, status=0):
        findings = audit(project, "grpo", "tis", *options, status=status)["findings"]
        return {each["evidence"]["key"]: each["level"] for each in findings if each["level"] != "info"}

    assert undeclared() == {"sampling.temperature": "warn", "trainer.lr": "warn"}
    assert undeclared("--vary", "trainer.lr", status=1) == {"sampling.temperature": "fail"}
    assert undeclared("--vary", "trainer.lr", "--ignore", "sampling") == {}
    assert undeclared("--vary", "lr", "--ignore", "temperature") == {}
    assert undeclared("--vary", "trainer", "--vary", "sampling", "--vary", "samples", status=1) == {"samples": "fail"}


def test_settings_that_only_one_run_recorded_are_missing_evidence(project, gym):
    for run, settings in [("a", {"lr": 1}), ("b", None)]:
        sample(project, run, tasks=2)
        train(project, run, settings=settings)
    report = audit(project, "a", "b")
    assert raised(report) == [] and "b recorded no trainer's settings" in lacking(report, 2)


@embedded_only
def test_a_trainers_settings_are_recorded_once_for_each_change_and_without_secrets(either, gym):
    sample(either, "run", tasks=3)
    private = {"hf_token": "hunter2", "log": {"api_key": "hunter2", "url": "https://me:hunter2@host/x"}}
    for rate in (1, 1, 2):
        settings = {"lr": rate, "eos_token": "<e>", "most": float("inf"), "f": object(), **private}
        train(either, "run", settings=settings, updates=1)
    first, second = (json.loads(row["settings"]) for row in either.sql("FROM trainer_settings ORDER BY revision"))
    assert second == first | {"lr": 2} and first == {
        "lr": 1, "eos_token": "<e>", "most": "inf", "f": "<object object>", "hf_token": "(hidden)",
        "log": {"api_key": "(hidden)", "url": "https://host/x"},
    }  # fmt: skip
    [warning] = [each for each in audit(either, "run")["findings"] if each["level"] == "warn"]
    assert "restarted with another trainer.lr" in warning["title"]


def test_only_settings_that_made_an_update_count(project, gym):
    sample(project, "run", tasks=3)
    for rate, updates in [(9, 0), (1, 3), (7, 0)]:
        train(project, "run", settings={"lr": rate}, updates=updates)
    assert raised(audit(project, "run")) == [] and answers(project, ["lr is 1"], "run") == ["holds"]


@pytest.mark.parametrize(("first", "its_rate"), [({"lr": 5, "method": "a"}, "fails"), ({"method": "a"}, "holds")])
def test_a_claim_covers_the_updates_before_a_restart(project, gym, first, its_rate):
    for run in "ab":
        sample(project, run, tasks=3)
    train(project, "a", settings=first, updates=2)
    for run in "ab":
        train(project, run, settings={"lr": 1, "method": run})
    claims = ["lr is 1 in `a`", "lr is 1 in b", "the arms differ only in method"]
    assert answers(project, claims, "a", "b") == [its_rate, "holds", "no evidence"]
    assert answers(project, claims[2:], "a", "b", "--ignore", "lr") == ["holds"]


def test_a_setting_that_runs_are_called_after_is_still_a_difference(project, gym):
    for run in ("grpo", "tis"):
        sample(project, run, tasks=2)
        train(project, run, settings={"algorithm": run, "run": run, "folder": f"out/{run}", "lr": len(run)})
    findings = audit(project, "grpo", "tis", "--vary", "lr", status=1)["findings"]
    assert [each["evidence"]["key"] for each in findings if each["level"] != "info"] == ["trainer.algorithm"]
    assert ["trainer.folder", "trainer.run"] in [each["evidence"].get("keys") for each in findings]
    claims = ["the arms differ only in lr", "the arms differ only in lr and algorithm"]
    assert answers(project, claims, "grpo", "tis") == ["fails", "holds"]
    assert answers(project, claims[:1], "grpo", "tis") == ["fails"]


def test_the_name_of_a_run_that_has_no_replicate_is_not_a_seed(project):
    with rollbook.connect(project.file) as book:
        for run, tasks in [("tis-1", rows(9)), ("tis-2", rows(9)[::-1]), ("baseline", rows(9))]:
            book.submit(tasks, run=run)
    assert raised(audit(project, "*")) == [("warn", 2, "")]


@pytest.mark.parametrize(
    ("evaluated", "warning"),
    [((2, 2), None), ((1, 1), None), ((2, 1), "at different stages"), ((0, 0), "before their training")],
)
def test_an_evaluation_that_is_not_of_the_end_of_training_proves_nothing(project, gym, evaluated, warning):
    project.serve()
    with rollbook.connect(project.file) as book:
        for run, last, reward in zip("ab", evaluated, (1, 0), strict=True):
            gym.says = lambda *_, reward=reward: reward
            book.submit(rows(2), run=run, max_staleness=0)
            batches = book.subscribe(run, timeout=90)
            for version in range(3):
                if version == last:
                    book.collect(rows(1), run=f"{run}-eval", policy=run, timeout=90)
                if version < 2:
                    batches.commit(next(batches))
                    book.publish_policy(run, version + 1)
            project.cli("sampling", "release", run)
    titles = [each["title"] for each in audit(project, "a", "b")["findings"] if each["level"] != "info"]
    assert [warning in title for title in titles] == [True] * bool(warning)
    assert answers(project, ["a beats b on every seed"], "a", "b") == ["no evidence" if warning else "holds"]


@pytest.mark.parametrize(("settings", "cause"), [("lr=1", "names with values"), ({"a": "x" * 2**20}, "bytes as JSON")])
def test_unusable_settings_are_refused_before_anything_is_recorded(project, settings, cause):
    with rollbook.connect(project.file) as book, pytest.raises(rollbook.InputError, match=cause):
        book.subscribe("run", settings=settings)
    assert project.sql("FROM subscriptions") == []


def test_arms_are_paired_by_seed_on_their_last_evaluation(project, gym):
    results = {"grpo-43": 0.778, "grpo-44": 0.777, "tis-43": 0.785, "tis-44": 0.808, "tis-45": 0.9}
    project.serve()
    with rollbook.connect(project.file) as book:
        for run, result in results.items():
            seed = int(run[-2:])
            gym.says = lambda *_: 0.25
            book.submit(rows(6), run=run, seed=seed, data_seed=seed)
            batches = book.subscribe(run, groups_per_batch=6, timeout=90)
            batches.commit(next(batches), metrics={"accuracy": result / 2})
            book.collect(rows(2), run=f"{run}-eval", policy=run, seed=seed)
            book.publish_policy(run, 1)
            gym.says = lambda *_, result=result: result
            book.collect(rows(2), run=f"{run}-eval", policy=run, seed=seed)
            project.cli("sampling", "release", run)

    def differences(*options):
        [(name, stats)] = audit(project, "*", *options)["stats"]["paired"].items()
        assert stats["unpaired"] == {"tis": [45], "grpo": []}
        return name, [round(value, 4) for value in stats["differences"].values()]

    assert differences() == ("tis minus grpo in eval", [0.007, 0.031])
    assert differences("--metric", "reward") == ("tis minus grpo in reward", [0, 0])
    assert differences("--metric", "accuracy", "--baseline", "tis") == (
        "grpo minus tis in accuracy",
        [-0.0035, -0.0155],
    )
    assert "did you mean 'accuracy'" in lacking(audit(project, "*", "--metric", "acuracy"), 6)
    assert audit(project, "*-eval")["tags"] == []


def test_a_sweep_has_a_stable_range_and_pairs_for_each_setting(project, gym):
    for arm in ("grpo", "tis"):
        for lag in (1, 8):
            falls = (arm, lag) == ("grpo", 8)
            gym.says = lambda task, _, falls=falls: 0.1 if falls and int(task[1:]) > 6 else 0.8
            sample(project, f"{arm}-lag{lag}", tasks=12)
            train(project, f"{arm}-lag{lag}", settings={"method": arm, "lag": lag})
    design = "--arm", "grpo=grpo*", "--arm", "tis=tis*", "--vary", "trainer.method", "--vary", "trainer.lag"
    report = audit(project, *design, "--baseline", "grpo", status=1)
    assert raised(report) == [("fail", 5, "")]
    assert report["stats"]["stable_range"]["arms"]["grpo"] == {"trainer.lag=1": 11, "trainer.lag=8": 6}
    assert [round(each["mean"], 2) for each in report["stats"]["paired"].values()] == [0, 0.7]
