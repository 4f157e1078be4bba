"""The harness can fail: on a product whose commit order is broken, and on evidence spoilt for each other check."""

import json
from copy import deepcopy

import pytest

from rollbook.schemas.codec import encode
from rollbook.schemas.events import Attempt, Callback, Step, Update, Verdict
from rollbook.schemas.topics import Position, Topic
from tests.chaos import invariants, plan, repeats
from tests.chaos.evidence import Topics
from tests.chaos.model import Request
from tests.chaos.running import run_harness
from tests.chaos.workload import seed_in


@pytest.fixture(scope="module")
def broken(tmp_path_factory, bubblewrap):
    folder = tmp_path_factory.mktemp("chaos") / "trial"
    sizes = "--episodes", 40, "--faults", 0, "--workers", 1, "--stand-bys", 0
    evidence, printed = run_harness(folder, "--log", "embedded", *sizes, "--break-commit-order", status=1)
    return evidence, printed, json.loads((folder / "dropped.json").read_text())


@pytest.fixture
def evidence(broken):
    return deepcopy(broken[0])


def breaches(check, evidence):
    return list(check(evidence, evidence.topics(), Topics(evidence.calm_records)))


def first(evidence, kind):
    """The event, and its record's place in the list."""
    event, position, _ = evidence.topics().logged(kind)[0]
    return event, [record.position for record in evidence.records].index(position)


def add(evidence, topic, value, at=0.0):
    position = Position(topic, 0, 10**6 + len(evidence.records))
    evidence.records.append(evidence.records[0]._replace(position=position, value=value, timestamp_ms=at * 1000))


def test_progress_committed_before_its_verdicts_is_caught_losing_them(broken, evidence):
    _, printed, dropped = broken
    without_a_verdict = [each.split()[0] for each in breaches(invariants.lost, evidence) if each.endswith("verdict")]
    assert dropped and without_a_verdict == sorted(dropped)
    assert "BREACH. Episodes lost" in printed


def test_a_second_verdict_is_caught_unless_the_harness_made_the_copy(evidence):
    verdict, _ = first(evidence, Verdict)
    add(evidence, Topic.VERDICTS, encode(verdict))
    assert breaches(invariants.doubled, evidence) == [f"{verdict.outcome.episode_id} has more than one verdict"]
    evidence.copies.add(evidence.records[-1].position)
    assert breaches(invariants.doubled, evidence) == []


@pytest.mark.parametrize("check", [invariants.differing, invariants.steps_that_do_not_add_up])
def test_a_changed_logprob_is_caught(evidence, check):
    assert breaches(check, evidence) == []
    callback, index = first(evidence, Callback)
    logprobs = callback.traces[0].response_logprobs.copy()
    logprobs[0] -= 1
    traces = [callback.traces[0].model_copy(update={"response_logprobs": logprobs})]
    changed = encode(callback.model_copy(update={"traces": traces}))
    evidence.records[index] = evidence.records[index]._replace(value=changed)
    [breach] = breaches(check, evidence)
    assert callback.outcome.episode_id in breach


def test_a_batch_served_with_other_data_is_caught(evidence):
    receipt = {"batch": 0, "groups_so_far": 4, "update": 0, "next_batch": 1, "metrics": {}}
    add(evidence, Topic.UPDATES, encode(Update(run="chaos", group="trainer", fingerprint="other", **receipt)))
    assert "batch 0 was served with other data than the log has" in breaches(invariants.broken_lineage, evidence)


def test_a_ledger_that_lacks_a_row_is_caught(evidence):
    evidence.ledger = deepcopy(evidence.rebuilt_ledger)
    assert breaches(invariants.wrong_ledger, evidence) == []
    evidence.ledger["steps"].pop()
    assert len(breaches(invariants.wrong_ledger, evidence)) == 2


def test_garbage_without_a_dead_letter_is_caught(evidence):
    assert breaches(invariants.wrong_dead_letters, evidence) == []
    add(evidence, Topic.STEPS, b"noise")
    evidence.garbage.add(b"noise")
    [breach] = breaches(invariants.wrong_dead_letters, evidence)
    assert "has 0 dead letters" in breach


@pytest.mark.parametrize(
    ("victim", "struck_at", "step_seen_at", "spoiled", "expected"),
    [
        pytest.param("a", 11, 30, False, (1, 0, 0), id="in flight at the kill"),
        pytest.param("b", 11, 30, False, (0, 0, 1), id="another worker was killed"),
        pytest.param("a", 5, 30, False, (0, 0, 1), id="killed before the request"),
        pytest.param("a", 25, 30, False, (0, 0, 1), id="killed after the repeat"),
        pytest.param("a", 11, 12, False, (0, 0, 1), id="logged before the next attempt"),
        pytest.param("a", 11, 16, False, (1, 0, 0), id="logged after the next attempt began"),
        pytest.param("b", 11, 30, True, (0, 1, 0), id="failed by the model"),
    ],
)
def test_a_repeat_needs_a_fault_that_met_it_in_flight(evidence, victim, struck_at, step_seen_at, spoiled, expected):
    """Worker a asks at 10, the next attempt begins at 15, and worker b asks at 20."""
    step, index = first(evidence, Step)
    seed = seed_in(step.model.text)
    evidence.requests = [Request(seed, "a", 10, spoiled), Request(seed, "b", 20)]
    evidence.faults = [plan.Fault(plan.KILL, "engine", 0, began=struck_at, ended=struck_at + 0.5, workers={victim})]
    evidence.seen_at = {evidence.records[index].position: step_seen_at}
    add(evidence, Topic.ATTEMPTS, encode(Attempt(run=step.run, episode_id=step.episode_id, attempt=2)), at=15)
    found = repeats.account(evidence, evidence.topics())
    assert (found.repeated.total(), found.retries, len(found.breaches)) == expected


@pytest.mark.parametrize(("thawed_at", "is_excused"), [(21, True), (23, False)])
def test_a_step_before_the_next_attempt_is_excused_only_if_a_freeze_held_it_up(evidence, thawed_at, is_excused):
    step, index = first(evidence, Step)
    evidence.requests = [Request(seed_in(step.model.text), worker, at) for worker, at in (("a", 10), ("b", 26))]
    evidence.faults = [plan.Fault(plan.FREEZE, "engine", 0, began=11, ended=thawed_at, workers={"a"})]
    evidence.seen_at = {evidence.records[index].position: 22}
    add(evidence, Topic.ATTEMPTS, encode(Attempt(run=step.run, episode_id=step.episode_id, attempt=2)), at=25)
    found = repeats.account(evidence, evidence.topics())
    assert (found.too_late, len(found.breaches)) == (is_excused, not is_excused)


@pytest.mark.parametrize(("due_at", "arrived_at", "is_excused"), [(11, 21.1, True), (21, 21.1, False), (11, 23, False)])
def test_a_woken_workers_call_is_excused_only_if_it_was_leaving_at_the_freeze(evidence, due_at, arrived_at, is_excused):
    step, _ = first(evidence, Step)
    evidence.requests = [Request(seed_in(step.model.text), *sent) for sent in (("b", 19), ("a", arrived_at))]
    evidence.faults = [plan.Fault(plan.FREEZE, "engine", 0, began=11, ended=21, workers={"a"})]
    evidence.records, evidence.seen_at = evidence.records[:1], {}
    add(evidence, Topic.ATTEMPTS, encode(Attempt(run=step.run, episode_id=step.episode_id, attempt=1)), at=due_at)
    add(evidence, Topic.STEPS, encode(step), at=24)
    found = repeats.account(evidence, evidence.topics())
    assert (found.repeated.total(), len(found.breaches)) == (is_excused, not is_excused)


def test_the_seed_fixes_the_plan_and_a_long_one_strikes_every_role_in_every_way():
    kinds = plan.kinds_for(on_kafka=True, owns_brokers=True)
    faults = plan.plan(1, 200, kinds)
    assert faults == plan.plan(1, 200, kinds) != plan.plan(2, 200, kinds)
    assert len(faults) == 200 and {fault.kind for fault in faults} == set(kinds)
    for kind in (plan.KILL, plan.PAUSE, plan.FREEZE, plan.TERMINATE):
        struck = {fault.target for fault in faults if fault.kind == kind}
        assert struck == {"scheduler", "engine", "validator", "batcher", "ledger", "trainer"}
