"""The evaluation views, against exact fractions, scipy and simulation."""

from fractions import Fraction
from math import comb

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from rollbook.consumers.ledger.needed_views import views_for
from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.errors import InputError
from tests.support import events
from tests.support.ledgers import CONTROL, ledger_with, opened, writer_of

COUNTS = "tasks, tasks_left_out, episodes, graded, failed, cancelled, ungraded"


def ledger_of(folder, runs):
    """Each run is a list of tasks, and a task a list of rewards."""
    rows = [
        (str(run), str(task), reward)
        for run, tasks in runs.items()
        for task, rewards in enumerate(tasks)
        for reward in rewards
    ]
    names, tasks, rewards = zip(*rows, strict=True)
    columns = {"run": names, "task_id": tasks, "reward": np.array(rewards, float)}
    columns |= {"episode_id": [*map(str, range(len(rows)))], "accepted": [True] * len(rows)}
    writer_of(folder).add({"verdicts": pa.table(columns | {"split": ["eval"] * len(rows)})}, {CONTROL: 1})
    return Ledger(folder)


def group(task, *rewards, epoch=0, first=0, **changes):
    return [
        events.verdict(task, sample, reward=reward, epoch=epoch, episode_id=f"{task}/{epoch}/{sample}", **changes)
        for sample, reward in enumerate(rewards, first)
    ]


def passes(n, c):
    return [1] * c + [0] * (n - c)


def values(ledger, query):
    return [[*row.values()] for row in ledger.rows(query)]


def interval(row, name):
    return row[f"{name}_low"], row[f"{name}_high"]


def test_both_estimators_are_exact_up_to_4096_samples_and_tasks_weigh_equally(tmp_path):
    tasks = [(4096, 1), (4096, 2048), (4096, 4095), (5, 2), (3, 0), (1, 1)]
    ledger = ledger_of(tmp_path, {"run": [passes(*task) for task in tasks]})
    found = {row["k"]: row for row in ledger.rows("FROM evaluation")}
    assert [*found] == [*range(1, 4097)]
    for k in (1, 2, 3, 4, 5, 6, 100, 2048, 4095, 4096):
        reaching = [(n, c) for n, c in tasks if n >= k]
        any_passes = sum(1 - Fraction(comb(n - c, k), comb(n, k)) for n, c in reaching) / len(reaching)
        all_pass = sum(Fraction(comb(c, k), comb(n, k)) for n, c in reaching) / len(reaching)
        assert found[k]["pass_at_k"] == pytest.approx(float(any_passes), rel=1e-11, abs=0)
        assert found[k]["pass_hat_k"] == pytest.approx(float(all_pass), rel=1e-11, abs=0)
        assert (found[k]["tasks"], found[k]["tasks_left_out"]) == (len(reaching), len(tasks) - len(reaching))
        assert found[k]["mean_reward"] == pytest.approx(np.mean([c / n for n, c in tasks]))


def test_tasks_that_always_pass_or_always_fail_have_agresti_and_coulls_interval_however_often_they_are_sampled(
    tmp_path,
):
    sizes = [(1, 0), (1, 1), (2, 1), (7, 0), (7, 7), (30, 11), (200, 199)]
    runs = {(tasks, good): [[task < good] * 5 for task in range(tasks)] for tasks, good in sizes}
    found = ledger_of(tmp_path, runs).rows("FROM evaluation")
    for tasks, good in sizes:
        padded = tasks + stats.norm.ppf(0.975) ** 2
        centre = np.mean(stats.binomtest(good, tasks).proportion_ci(method="wilson"))  # the two share it
        expected = stats.norm.interval(0.95, centre, np.sqrt(centre * (1 - centre) / padded))
        its = [row for row in found if row["run"] == str((tasks, good))]
        assert len(its) == 5
        for row, name in ((row, name) for row in its for name in ("pass_at_k", "pass_hat_k", "mean_reward")):
            low, high = interval(row, name)
            assert (low, high) == pytest.approx(np.clip(expected, 0, 1))
            assert 0 <= low <= row[name] <= high <= 1 and low < high


def test_rewards_beyond_0_and_1_have_students_interval_over_the_tasks_means(tmp_path):
    chance = np.random.default_rng(0)
    runs = {tasks: chance.normal(5, 3, (tasks, 3)) for tasks in (*range(2, 17), 30, 500)}
    for row in ledger_of(tmp_path, runs).rows("FROM evaluation WHERE k = 1"):
        means = runs[int(row["run"])].mean(axis=1)
        expected = stats.ttest_1samp(means, 0).confidence_interval()
        assert interval(row, "mean_reward") == pytest.approx(expected, abs=1e-5 * means.std())


def test_a_mean_with_no_spread_to_go_by_has_no_interval(tmp_path):
    runs = {"one": [[3, 9]], "alike": [[2.1] * 3, [2.1] * 7, [2.1]], "huge": [[1e308], [-1e308], [0]]}
    found = values(ledger_of(tmp_path, runs), "SELECT COLUMNS('mean_reward') FROM evaluation WHERE k = 1")
    assert found == [[pytest.approx(2.1), None, None], [0, None, None], [6, None, None]]


@pytest.mark.parametrize("tasks", [1, 3, 10, 40])
def test_the_intervals_cover_the_truth(tmp_path, tasks):
    """Each task's chance of passing is drawn from a beta distribution, whose moments are the true figures."""
    chance, shapes, k = np.random.default_rng(tasks), [(0.2, 0.2), (0.3, 3), (2, 2), (8, 0.5)], 4
    runs = {
        f"{shape} {number}": chance.random((tasks, 6)) < chance.beta(*shape, (tasks, 1))
        for shape in shapes
        for number in range(150)
    }
    found = ledger_of(tmp_path, runs).rows(f"FROM evaluation WHERE k = {k}")
    for a, b in shapes:
        truths = {"pass_at_k": 1 - stats.beta(b, a).moment(k), "pass_hat_k": stats.beta(a, b).moment(k)}
        for name, truth in (truths | {"mean_reward": a / (a + b)}).items():
            ends = np.array([interval(row, name) for row in found if row["run"].startswith(str((a, b)))])
            assert np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) > (0.9 if tasks >= 10 else 0.85)
            assert np.mean(ends[:, 1] - ends[:, 0]) < 2 / tasks**0.5


def test_failed_cancelled_and_ungraded_episodes_are_counted_apart_and_never_as_zeros(tmp_path):
    ledger = ledger_with(
        tmp_path,
        *group(0, 1, 1, None),
        *group(0, None, 0, first=3, findings=["broken"]),
        *group(1, None, findings=["ended"], end_reason="cancelled"),
        *group(2, 1),
        *group(3, None, findings=["broken"], split="eval"),
    )
    assert values(ledger, f"SELECT split, k, pass_at_k, pass_hat_k, mean_reward, {COUNTS} FROM evaluation") == [
        ["eval", 1, None, None, None, 0, 1, 1, 0, 1, 0, 0],
        ["train", 1, 1, 1, 1, 2, 1, 7, 3, 2, 1, 1],
        ["train", 2, 1, 1, 1, 1, 2, 7, 3, 2, 1, 1],
    ]
    assert values(ledger, "SELECT COLUMNS('_low|_high') FROM evaluation WHERE split = 'eval'") == [[None] * 6]


def test_a_groups_reward_changes_no_pass_and_a_regrade_does(tmp_path):
    [wrong] = group(2, 0)
    regraded = wrong.model_copy(update={"revision": 1, "outcome": group(2, 0.7 + 0.2 + 0.1)[0].outcome})
    ledger = ledger_with(tmp_path, *group(0, 0.8, own_reward=1), *group(1, 1, own_reward=0.5), wrong, regraded)
    assert values(ledger, "SELECT pass_at_k, mean_reward FROM evaluation") == [pytest.approx([2 / 3, 2.8 / 3])]
    assert ledger.rows("FROM evaluate(pass_reward := ?)", [0.5])[0]["pass_at_k"] == 1


def test_epochs_are_pooled_only_where_they_began_with_the_same_weights(tmp_path):
    ledger = ledger_with(
        tmp_path,
        *group(0, 0, policy_version=0),
        *group(0, 0, epoch=1, policy_version=0),
        *group(0, 1, epoch=2, policy_version=1),
        *group(0, 1, epoch=2, first=1, policy_version=2),
        *group(0, None, epoch=2, first=2, findings=["broken"]),
    )
    assert values(ledger, "SELECT k, pass_at_k, tasks FROM evaluation") == [[1, 0.5, 1], [2, 0.5, 1]]
    assert values(ledger, "SELECT policy_version, k, pass_at_k, failed FROM evaluation_by_version") == [
        [0, 1, 0, 0], [0, 2, 0, 0], [1, 1, 1, 1], [2, 1, 1, 0],
    ]  # fmt: skip


def test_an_id_that_is_given_to_another_prompt_is_another_task(tmp_path):
    tasks = [events.task("t0", prompt=prompt).model_copy(update={"epoch": at}) for at, prompt in enumerate("aab")]
    ledger = ledger_with(tmp_path, *tasks, *group(0, 1), *group(0, 1, epoch=1), *group(0, 0, epoch=2))
    assert values(ledger, "SELECT k, pass_at_k, tasks FROM evaluation") == [[1, 0.5, 2], [2, 1, 1]]


@pytest.mark.parametrize(("level", "agent", "tasks"), [(2, "one", 2), (1, "other", 1)])
def test_episodes_are_never_drawn_across_metadata_or_agents(tmp_path, level, agent, tasks):
    changes = [{"epoch": at, "metadata_json": f'{{"level":{each}}}'} for at, each in enumerate([1, level])]
    calls = [events.task("t0").model_copy(update=each) for each in changes]
    ledger = ledger_with(tmp_path, *calls, *group(0, 1, agent="one"), *group(0, 0, epoch=1, agent=agent))
    assert values(ledger, "SELECT k, pass_at_k, tasks FROM evaluation") == [[1, 0.5, tasks]]


def test_each_view_and_any_expression_slices_here_and_in_a_users_own_duckdb(tmp_path):
    ledger = ledger_with(
        tmp_path, *group(0, 1), *group(1, 0, agent="x'y"), *group(2, 1, agent="x'y", case_id=None, timestep=None)
    )
    db = opened(tmp_path)
    db.execute("CREATE TABLE episodes (mine INTEGER)")
    for source, expected in {
        "agent, pass_at_k FROM evaluation_by_agent": [["reader", 1], ["x'y", 0.5]],
        "case_id, pass_at_k FROM evaluation_by_case": [["ferry", 0.5], [None, 1]],
        "timestep, pass_at_k FROM evaluation_by_timestep": [[3, 0.5], [None, 1]],
        "slice.a, pass_at_k FROM evaluate({'a': agent, 'c': case_id})": [["reader", 1], ["x'y", 0], ["x'y", 1]],
    }.items():
        assert values(ledger, f"SELECT {source}") == expected
        assert [*map(list, db.sql(f"SELECT {source}").fetchall())] == expected
    assert {*ledger.query("FROM episodes").column_names} < {*ledger.query("FROM stored.evaluated").column_names}
    assert len(db.cursor().sql("FROM rollbook_ledger.evaluate(slice := agent)").fetchall()) == 2


def test_other_queries_define_none_of_it_and_its_arguments_are_read_only(tmp_path):
    assert not any("evaluat" in name for name in views_for("FROM episodes, runs, steps, stored.judged"))
    with pytest.raises(InputError, match="read-only"):
        Ledger(tmp_path).rows("FROM evaluate(slice := (FROM enable_logging()))")
