import pytest

from rollbook.consumers.attempts.past import Past
from rollbook.consumers.attempts.watermark import Watermark
from rollbook.infra.log.base import Progress
from rollbook.schemas.errors import Interrupted, KilledWorkers
from rollbook.schemas.events import Attempt, AttemptSuspended, EffectBegun, Release, Step, ToolCall
from tests.support.events import task

NAMED = {"run": "run", "episode_id": "e"}


def attempt(past, steps, *, suspended=False, in_process=False, setting="resume"):
    """Runs the next attempt as its course says, for this many steps, and gives the course."""
    course, number = past.course(setting, 0, in_process), past.last_number + 1
    alone, resumes = course.trial_steps is not None, course.recording is not None
    past.note(Attempt(**NAMED, attempt=number, steps_from=0, alone=alone, resumes=resumes))
    for step in range(steps):
        tool = ToolCall(name="t", arguments_json="{}", output="", failed=False, call_id=f"c{step}")
        past.note(Step(**NAMED, attempt=number, step=step, seconds=0, model=None, tool=tool))
    if suspended:
        past.note(AttemptSuspended(**NAMED, attempt=number))
    return course


@pytest.mark.parametrize("setting", ["resume", "resume_if_same", "restart"])
def test_an_episode_that_always_dies_at_one_step_gets_four_attempts_and_two_of_them_alone(setting):
    past = Past()
    assert [attempt(past, 3, setting=setting).trial_steps for _ in range(4)] == [None, None, 3, 3]
    with pytest.raises(KilledWorkers, match="died 4 times at its step 3"):
        past.course(setting, 0, False)


@pytest.mark.parametrize(("worker", "steps_from", "counts"), [("b", 9, True), ("a", 9, False), ("b", 4, False)])
def test_the_suspension_of_an_attempt_that_was_never_committed_is_not_its_successors(worker, steps_from, counts):
    past = Past()
    past.note(Attempt(**NAMED, attempt=1, worker="b", steps_from=9))
    past.note(AttemptSuspended(**NAMED, attempt=1, worker=worker, steps_from=steps_from))
    assert past.last.was_suspended == counts


def test_a_trial_starts_from_nothing_where_a_changed_output_would_cut_it_short():
    past = Past()
    courses = [attempt(past, 3, setting="resume_if_same") for _ in range(3)]
    assert [course.recording is not None for course in courses] == [False, True, False]


def test_deaths_are_not_held_against_an_episode_that_gains_steps_or_was_stopped_on_purpose():
    gaining, stopped = Past(), Past()
    for steps in range(1, 30):
        assert attempt(gaining, steps).trial_steps is None
        assert attempt(stopped, 1, suspended=True).trial_steps is None


def test_a_neighbour_passes_each_trial_and_is_never_given_up():
    past = Past()
    attempt(past, 2)
    for _ in range(20):
        assert attempt(past, 2).trial_steps is None
        assert attempt(past, 2, suspended=True).trial_steps is not None


@pytest.mark.parametrize(("in_process", "most"), [(True, 4), (False, 12)])
def test_an_episode_whose_model_call_kills_is_given_up_too(in_process, most):
    past = Past()
    with pytest.raises(KilledWorkers):
        for _ in range(most + 1):
            passes = past.course("resume", 0, in_process).trial_steps == 2
            attempt(past, 2, suspended=passes, in_process=in_process)


def test_steps_stand_until_an_attempt_starts_over_or_the_policy_goes_back():
    past = Past()
    attempt(past, 2, suspended=True)
    attempt(past, 1, suspended=True)
    assert past.course("resume", 0, False).recording.result("c1")
    assert past.course("resume", 1, False).recording is None
    past.discard_steps()
    assert attempt(past, 1, suspended=True).recording is None
    assert past.course("resume", 0, False).recording.result("c1") is None


def test_an_episode_with_an_effect_never_starts_over():
    past = Past()
    attempt(past, 1)
    assert past.course("resume_if_same", 0, False).starts_over_on_change
    past.note(EffectBegun(**NAMED, attempt=1, call_id="c1", tool="send"))
    assert not past.course("resume_if_same", 0, False).starts_over_on_change
    for setting, rollbacks in [("restart", 0), ("resume", 1)]:
        with pytest.raises(Interrupted, match="has called send"):
            past.course(setting, rollbacks, False)


def test_an_agent_that_may_not_be_run_twice_gets_one_attempt():
    attempt(past := Past(), 0, setting="fail")
    with pytest.raises(Interrupted, match="on_interruption: fail"):
        past.course("fail", 0, False)


def test_copies_of_records_change_nothing():
    past = Past()
    attempt(past, 2)
    attempt(past, 2)
    for each in [*past.attempts.values()]:
        for event in (each.event, *each.steps):
            past.note(event)
    assert [len(each.steps) for each in past.attempts.values()] == [2, 2] and past.last_number == 2


def test_a_copy_of_a_release_is_known_to_the_next_owner_and_an_unfinished_one_is_not_taken_for_a_copy():
    first, second = (Release(run="run", task=task(), task_index=n, seed=0, config_json="{}") for n in (0, 2))
    ends = {"attempts": 0, "callbacks": 0}
    owner = Watermark(Progress(0), 0, ends)
    owner.started(0, first)
    owner.started(1, second)
    owner.finished(0)
    successor = Watermark(owner.progress(), 2, ends)
    assert [each.has_passed(release) for each in (owner, successor) for release in (first, second)] == [1, 1, 1, 0]
    assert not successor.has_passed(first.model_copy(update={"replacement": 1}))
