"""`audit runs` on one run: its clip and its data."""

import logging

import pytest

import rollbook
from tests.support.experiments import audit, lacking, raised, sample, train
from tests.support.logs import embedded_only
from tests.support.scripted import script
from tests.support.training import rows

STUCK = ("fail", 3, "Stuck Batch")
IDLE = ("fail", 1, "Idle Clip")


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING and "Stuck" in each.msg]


def test_a_run_without_a_trainer_passes_nothing(project, gym):
    sample(project, "run", tasks=2)
    report = audit(project, "run")
    assert report["findings"] == [] and {each["check"] for each in report["no_evidence"]} == set(range(1, 8))
    assert "stable range, paired differences, claims, which is not a pass" in project.cli("audit", "runs", "run").out
    sample(project, "other", tasks=2)
    printed = project.cli("audit", "runs", "run", "other").out
    assert printed.count("no trainer has") == printed.count("each of the 2 runs: no trainer has") == 2


@embedded_only
def test_a_queue_that_serves_its_first_batch_33_times_is_named_at_once_and_by_the_audit(either, gym, caplog):
    sample(either, "run", tasks=68)
    with rollbook.connect(either.file) as book:
        batches = book.subscribe("run")
        first = next(batches)
        for update in range(100):
            batches.commit(first if update <= 32 else next(batches), update=update)
            assert len(warnings_in(caplog)) == min(update, 1)
    assert "Update 1 of run 'run' repeats the data of batch 0, which update 0" in warnings_in(caplog)[0]
    printed = either.cli("audit", "runs", "run", status=1)
    assert "(Stuck Batch): run: 32 of 100 updates reuse an earlier batch" in printed.out
    assert "68 distinct batches. Updates 0 to 32" in printed.out and "Stuck Batch" in printed.err
    assert raised(audit(either, "run", "--allow-repeats")) == raised(audit(either, "run", "--uses", 33)) == []
    assert raised(audit(either, "run", "--uses", 32, status=1)) == [STUCK]


def test_repeats_show_in_a_trainer_that_numbers_no_update_and_warn_only_a_few_times(project, gym, caplog):
    sample(project, "run", tasks=5)
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        for batch in batches:
            batches.commit(batch)
            batches.commit(batch)
    assert len(warnings_in(caplog)) == 3
    assert audit(project, "run", status=1)["stats"]["runs"]["run"]["trainers"]["trainer"]["reused_updates"] == 5


@pytest.mark.parametrize(("counts_on", "expected"), [(False, []), (True, [("warn", 3, "")])])
def test_a_replay_after_a_restore_is_no_repeat(project, gym, caplog, counts_on, expected):
    sample(project, "run", tasks=5)
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        batches.commit(next(batches))
        checkpoint = batches.state_dict()
        for _ in range(2):
            batches.commit(next(batches))
        batches.load_state_dict(checkpoint)
        for batch in batches:
            batches.commit(batch, update=batch.index + 2 * counts_on)
    report = audit(project, "run")
    assert raised(report) == expected and warnings_in(caplog) == []
    assert report["stats"]["runs"]["run"]["trainers"]["trainer"]["updates"] == 5


@pytest.mark.parametrize(("restores", "expected"), [(4, []), (5, [("warn", 3, "")])])
def test_a_loop_that_keeps_loading_one_state_does_not_pass_for_replays(project, gym, restores, expected):
    sample(project, "run", tasks=2)
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        start = batches.state_dict()
        for _ in range(restores + 1):
            batches.load_state_dict(start)
            batches.commit(next(batches))
    assert raised(audit(project, "run")) == expected


def test_the_same_tokens_are_a_repeat_unless_they_are_a_declared_epoch(project, caplog):
    tasks = [{"prompt": script(answer)} for answer in "ab"]
    project.cli("run", project.tasks(tasks), "--run", "declared", "--epochs", 2)
    project.cli("run", project.tasks([task | {"id": str(n)} for n, task in enumerate(tasks * 2)]), "--run", "pasted")
    train(project, "declared")
    assert project.value("SELECT count(DISTINCT fingerprint) FROM updates") == 2
    assert raised(audit(project, "declared")) == [] and warnings_in(caplog) == []
    train(project, "pasted")
    assert raised(audit(project, "pasted", status=1)) == [STUCK] and len(warnings_in(caplog)) == 2


def test_trainer_groups_that_read_the_same_batches_are_judged_apart(project, gym):
    sample(project, "run", tasks=3)
    for group in ("actor", "critic"):
        train(project, "run", group=group)
    report = audit(project, "run")
    assert raised(report) == [] and [*report["stats"]["runs"]["run"]["trainers"]] == ["actor", "critic"]


def test_data_age_is_held_to_the_design(project, gym):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit(rows(6), run="run", max_staleness=0)
        batches = book.subscribe("run", timeout=90)
        queue = [next(batches), next(batches)]
        for update, batch in enumerate(batches):
            queue.append(batch)
            batches.commit(queue.pop(0), update=update)
            book.publish_policy("run", update + 1)
    assert raised(audit(project, "run")) == [("warn", 3, "")]
    assert raised(audit(project, "run", "--max-age", 2)) == []
    assert raised(audit(project, "run", "--max-age", 1, status=1)) == [("fail", 3, "")]


def test_the_clip_is_judged_by_what_each_trainer_logged(project, gym):
    lagging = {"clip_fraction": 0, "sampler_kl": 0.5}
    cases = {
        "idle": (lagging, None, [IDLE]),
        "verl": ({"actor/pg_clipfrac": 0, "rollout_corr/kl": 0.5}, None, [IDLE]),
        "on policy": (lagging | {"sampler_kl": 1e-4}, None, []),
        "clipped": (lagging | {"clip_fraction": 0.2}, None, []),
        "weighted": (lagging | {"importance_weight": 0.9}, None, []),
        "unmeasured": ({"clip_fraction": 0, "kl": 0.5}, None, [("warn", 1, "")]),
        "broken": (lagging | {"sampler_kl": float("nan")}, None, [("warn", 1, "")]),
        "silent": ({}, None, []),
    }
    sample(project, "run", tasks=3)
    for group, (metrics, settings, _) in cases.items():
        train(project, "run", lambda _, metrics=metrics: metrics, group=group, settings=settings)
    report = audit(project, "run", status=1)
    for group, (_, _, expected) in cases.items():
        own = [each for each in report["findings"] if each["title"].startswith(f"run, group {group}:")]
        assert raised({"findings": own}) == expected, group
    assert "group silent: no commit has the metric 'clip_fraction' or 'sampler_kl'" in lacking(report, 1)
    assert "--kl-metric kl" in lacking(report, 1)
    [finding] = [each for each in audit(project, "run", "--kl-metric", "kl", status=1)["findings"] if each["tag"]]
    assert "group unmeasured" in finding["title"]
    assert audit(project, "run", "--kl-tol", 1)["tags"] == []


@pytest.mark.parametrize(("weights", "expected"), [("token", []), (None, [IDLE]), ("none", [IDLE])])
def test_a_trainers_settings_can_show_its_importance_weights(project, gym, weights, expected):
    sample(project, "run", tasks=3)
    settings = {"algorithm": {"rollout_is": weights}}
    train(project, "run", lambda _: {"clip_fraction": 0, "sampler_kl": 0.5}, settings=settings)
    assert raised(audit(project, "run", status=len(expected))) == expected


def test_importance_weights_count_only_for_the_updates_that_had_them(project, gym):
    sample(project, "run", tasks=4)
    launches = [("tis", True, 4, 0.5), ("grpo", False, 4, 0.5)]
    launches += [("late", False, 2, 0.5), ("late", True, 2, 0.5), ("in time", False, 2, 0), ("in time", True, 2, 0.5)]
    for group, is_on, updates, kl in launches:
        metrics, settings = {"clip_fraction": 0, "sampler_kl": kl}, {"importance_weights": is_on}
        train(project, "run", lambda _, metrics=metrics: metrics, updates, group=group, settings=settings)
    idle = [each["title"].partition(":")[0] for each in audit(project, "run", status=1)["findings"] if each["tag"]]
    assert idle == ["run, group grpo", "run, group late"]


def test_a_logged_importance_weight_counts_only_for_updates_with_the_same_settings(project, gym):
    sample(project, "run", tasks=4)
    lagging = {"clip_fraction": 0, "sampler_kl": 0.5}
    weighted = lagging | {"importance_weight": 0.9}
    train(project, "run", lambda update: weighted if update == 2 else lagging, group="seldom")
    for group, launches in {"on": (lagging, weighted), "off": (weighted, lagging)}.items():
        for launch, metrics in enumerate(launches):
            train(project, "run", lambda _, metrics=metrics: metrics, 2, group=group, settings={"loss": launch})
    idle = [each["title"].partition(":")[0] for each in audit(project, "run", status=1)["findings"] if each["tag"]]
    assert idle == ["run, group on", "run, group off"]


def test_a_loss_that_diverges_ends_the_stable_range(project, gym):
    sample(project, "run", tasks=4)
    train(project, "run", lambda update: {"loss": 1 if update < 2 else float("nan")})
    report = audit(project, "run")
    assert raised(report) == [("warn", 5, "")] and report["stats"]["stable_range"]["arms"] == {"run": {"": 1}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name the runs"),
        (["rum"], "did you mean 'run'"),
        (["x*"], "there is no run 'x*'"),
        (["--arm", "run"], "NAME=GLOB"),
        (["--arm", "a=run", "--arm", "b=r*"], "is in two arms"),
        (["run", "--baseline", "b"], "there is no arm 'b'"),
        (["run", "--uses", 0], "--uses must be"),
        (["run", "--kl-tol", "nan"], "--kl-tol must be"),
        (["run", "--claims", "absent.yaml"], "absent.yaml: cannot be read"),
    ],
)
def test_bad_usage_exits_2(project, arguments, cause):
    project.cli("submit", project.tasks(rows(1)), "--run", "run")
    assert cause in project.cli("audit", "runs", *arguments, status=2).err
