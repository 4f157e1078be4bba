"""The agreement on weights and pauses, without a log."""

import random

import pytest

from rollbook.consumers.policies.state import PolicyState
from rollbook.schemas.events import (
    PolicyPublished,
    PolicyReleased,
    PolicyWanted,
    RunFinished,
    RunOpened,
    SamplingPaused,
    SamplingResumed,
    WorkerAnswered,
    WorkerJoined,
    WorkersGone,
)


def published(label, adapter=False, synced=False):
    """`a2` is version 2 of policy a, and `a2x` other weights under that number."""
    stored = None if synced else label
    return PolicyPublished(
        policy=label[0], version=int(label[1:].rstrip("x")), label=label, parent=None, weights_hash=stored,
        folder=stored, is_adapter=adapter,
    )  # fmt: skip


def opened(run, policy=None):
    return RunOpened(run=run, seed=0, samples=1, max_ahead=None, config_json="{}", policy=policy)


def joined(worker, partition, coexist=True):
    return WorkerJoined(worker=worker, partition=partition, adapters_coexist=coexist)


def wanted(policy):
    return PolicyWanted(policy=policy, label=f"for-{policy}")


def after(*events, state=None):
    state = state or PolicyState()
    for event in events:
        state.apply(event)
    return state


def answer(state, worker, stage, label=None):
    state.apply(WorkerAnswered(worker=worker, label=label or state.change.asked.label, stage=stage, cause="no memory"))
    return {each: duty for each in state.workers if (duty := state.duty(each))}


def test_nobody_loads_until_all_are_ready_and_then_one_at_a_time():
    state = after(joined("x", 0), joined("y", 1), joined("x", 2), published("a1"))
    assert answer(state, "x", "ready") == {"y": "ready"}
    assert answer(state, "y", "ready") == {"x": "loaded"}
    assert answer(state, "x", "loaded") == {"y": "loaded"}
    assert state.current("a") is None and state.is_changing("a") and state.is_changing("other")
    assert answer(state, "y", "loaded") == {}
    assert state.outcomes == {"a1": None} and state.current("a").label == "a1"


def test_a_failure_ends_only_when_those_who_may_have_loaded_it_have_gone_back():
    state = after(published("a1"), joined("x", 0), joined("y", 1), published("a2"))
    for worker, stage in [("x", "ready"), ("y", "ready"), ("x", "loaded")]:
        answer(state, worker, stage)
    assert answer(state, "y", "failed") == {"x": "restored"}
    assert answer(state, "x", "restored") == {"y": "restored"} and state.is_changing("a")
    answer(state, "y", "restored")
    assert state.outcomes["a2"] == "no memory" and state.current("a").label == "a1"


@pytest.mark.parametrize("died_loading", [False, True])
def test_a_first_failure_needs_no_going_back_unless_a_worker_died_while_it_loaded(died_loading):
    state = after(joined("x", 0), published("a1"))
    if died_loading:
        answer(state, "x", "ready")
    state.apply(joined("y", 0))
    assert answer(state, "x", "failed") == {"y": "ready"}  # a former owner's word counts for nothing
    answer(state, "y", "ready")
    assert answer(state, "y", "failed") == ({"y": "restored"} if died_loading else {})


def test_changes_that_waited_for_workers_that_are_gone_are_made_in_order():
    state = after(joined("x", 0), published("a1"), published("a2"), WorkersGone(workers=["w"]))
    assert state.current("a") is None
    assert after(WorkersGone(workers=["x"]), state=state).current("a").label == "a2"


def test_a_restored_trainers_version_follows_the_last_one_below_it():
    state = after(*map(published, ["a1", "a2", "a3", "a2x"]))
    assert state.current("a").label == "a2x"
    assert [state.parent_of("a", version) for version in (1, 2, 3, 4)] == [None, "a1", "a2x", "a2x"]


A_TRAINS = [opened("a"), published("a1")]


@pytest.mark.parametrize(
    ("history", "asked", "refusal"),
    [
        (A_TRAINS, published("b1"), "policy 'a' holds the model server: its run 'a' is not finished"),
        (A_TRAINS, published("b1", adapter=True), "policy 'a' holds"),
        (A_TRAINS, published("b1", synced=True), "policy 'a' holds"),
        (A_TRAINS, wanted("b"), "policy 'a' holds"),
        ([published("a1")], published("b1"), "no run has used them yet"),
        ([*A_TRAINS, RunFinished(run="a")], published("b1"), None),
        ([*A_TRAINS, RunFinished(run="a"), opened("a")], wanted("b"), None),
        ([*A_TRAINS, RunFinished(run="a"), opened("eval", "a")], wanted("b"), "its run 'eval'"),
        ([*A_TRAINS, PolicyReleased(policy="a")], wanted("b"), None),
        ([*A_TRAINS, PolicyReleased(policy="a"), opened("b"), wanted("b")], wanted("a"), "policy 'b' holds"),
        ([*A_TRAINS, PolicyReleased(policy="a"), published("a2")], wanted("b"), "policy 'a' holds"),
        ([opened("never-publishes")], published("b1"), None),
        ([published("a1", adapter=True)], published("b1", adapter=True), None),
        ([published("a1", adapter=True)], published("b1"), "policy 'a' holds"),
        ([published("a1", adapter=True), joined("x", 0, False), WorkersGone(workers=["x"]), wanted("a")],
         published("b1", adapter=True), "policy 'a' holds"),
        ([published("a1", synced=True), PolicyReleased(policy="a"), wanted("b")], wanted("a"), "Publish it again"),
    ],
)  # fmt: skip
def test_who_may_have_the_server(history, asked, refusal):
    state = after(*history, asked)
    assert refusal in state.outcomes[asked.label] if refusal else state.outcomes[asked.label] is None
    assert state.is_served(asked.policy) if refusal is None else state.occupant == after(*history).occupant


def test_one_policys_adapter_stops_no_other_policy():
    state = after(joined("x", 0), published("a1", adapter=True))
    assert state.is_changing("a") and not state.is_changing("b")


def test_a_pause_is_whole_when_every_present_worker_has_answered_that_very_pause():
    state = after(joined("x", 0), SamplingPaused(label="old", by=""), SamplingResumed(by=""))
    after(SamplingPaused(label="new", by=""), SamplingPaused(label="repeat", by=""), state=state)
    answer(state, "x", "idle", "old")
    assert state.owes_idle("x") and not state.is_idle
    answer(state, "x", "idle", "new")
    assert state.is_idle
    assert not after(joined("y", 1), state=state).is_idle


@pytest.mark.parametrize("seed", range(30))
def test_a_shared_server_never_has_weights_that_a_sampling_worker_does_not_expect(seed):
    """Workers come, die and fail at random, and each sees the log late. None samples while it sees a change."""
    rng, log, state, server = random.Random(seed), [], PolicyState(), None
    views = {}  # by worker: its state, and how far it has read

    def write(event):
        log.append(event)
        state.apply(event)

    for turn in range(600):
        if not views or rng.random() < 0.03:
            write(joined(f"w{turn}", rng.randrange(3)))
            views = {name: view for name, view in views.items() if name in state.workers}
            views[f"w{turn}"] = after(*log), len(log)
        if rng.random() < 0.04 and turn < 400:
            write(published(f"a{turn}"))
        worker = rng.choice(sorted(views))
        view, read = views[worker]
        views[worker] = after(*log[read:], state=view), len(log)
        if duty := view.duty(worker):
            if duty == "loaded" and rng.random() < 0.2:
                duty = "failed"
            server = {"loaded": view.change.target, "restored": view.occupant}.get(duty, server)
            write(WorkerAnswered(worker=worker, label=view.change.asked.label, stage=duty))
        assert all(view.change or view.occupant == server for view, _ in views.values())
    assert len(state.outcomes) > 5


def test_synced_weights_are_remembered_until_a_worker_has_replaced_them_or_the_server_is_restarted():
    history = [published("a1", synced=True), published("a2", adapter=True), PolicyReleased(policy="a")]
    assert after(*history).synced.label == "a1"
    assert after(*history, PolicyReleased(policy="b", restarted=True)).synced.label == "a1"
    assert after(*history, PolicyReleased(policy="a", restarted=True)).synced is None
    state = after(*history, joined("x", 0), published("a3"))
    answer(state, "x", "ready")
    answer(state, "x", "loaded")
    assert state.synced is None
