"""A Polar result as a `Callback`. The result is kept whole; the rest is read from it."""

import re
from typing import Literal, NamedTuple

from rollbook.pins import polar_reading as read
from rollbook.pins import tokens
from rollbook.pins.polar_reading import Json, list_at, object_at, spelt
from rollbook.pins.steps import trace_checksum
from rollbook.schemas.events import Callback, Outcome, Trace
from rollbook.schemas.sections.gates import PolarRules

UNKNOWN = "unknown"

_FAILURES: dict[str, Literal["TIMEOUT", "ERROR"]] = {"timeout": "TIMEOUT", "polar_error": "ERROR"}


class Seat(NamedTuple):
    """An episode's place in its run."""

    run: str
    episode_id: str
    task_id: str
    task_index: int
    sample: int
    samples: int


def received_callback(result: Json, result_json: str, seat: Seat, rules: PolarRules) -> Callback:
    """It never raises, whatever the result holds."""
    sent, traces, end_reason = read.traces_of(result), _traces(result), _end_reason(result)
    trajectory, versions = object_at(result, "trajectory"), [v for trace in traces for v in trace.policy_versions]
    case_id, error = next(iter(_stated(result, "case_id")), None), result.get("error") or trajectory.get("error")
    timesteps = [read.timestep_of(trace, rules) for trace in sent] + _stated(result, "timestep")
    timing = (read.finite_number(each) for each in object_at(result, "timing").values())
    answers = [message for trace in sent for message in read.messages_of(trace, ["response_messages"])]
    outcome = Outcome(
        **{name: value for name, value in seat._asdict().items() if name != "run"},
        attempt=1,
        agent="polar",
        case_id=None if case_id is None else spelt(case_id),
        timestep=next(filter(_is_count, timesteps), None),
        split=_split(result),
        status=_FAILURES.get(end_reason, "COMPLETED"),
        end_reason=end_reason,
        error=None if error is None else spelt(error),
        reward=_reward(result),
        turns=sum(len(tokens.spans(tokens.sampled(trace))) for trace in traces),
        tool_calls=sum(len(list_at(message, "tool_calls")) for message in answers),
        seconds=sum(each / 1000 for each in timing if each),
        policy_version=min(versions, default=None),
        last_policy_version=max(versions, default=None),
        source="polar",
        session_id=spelt(result.get("session_id")),
    )
    return Callback(
        run=seat.run,
        outcome=outcome,
        traces=traces,
        workspace=None,
        model=spelt(object_at(trajectory, "metadata").get("model_used") or UNKNOWN),
        sampling_json="{}",
        logprob_mode=UNKNOWN,
        polar_json=result_json,
    )


def is_read_from(callback: Callback, result: Json) -> bool:
    """Whether what a trainer would get of it is what the result says."""
    said = [*map(trace_checksum, _traces(result))], _split(result), _reward(result)
    return said == ([*map(trace_checksum, callback.traces)], callback.outcome.split, callback.outcome.reward)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _as_whole(value: object) -> object:
    """Task metadata is whatever a trainer wrote, such as "3" or 3.0."""
    is_whole = isinstance(value, str | float) and re.fullmatch(r"[0-9]{1,15}(\.0)?", str(value))
    return int(float(str(value))) if is_whole else value


def _places(result: Json) -> list[Json]:
    """Where Polar copies a task's metadata to, nearest to the tokens first."""
    whole = object_at(result, "trajectory", "metadata")
    places = [object_at(trace, "metadata") for trace in read.traces_of(result)] + [whole, object_at(result, "metadata")]
    return [inner for place in places for inner in (place, object_at(place, "task_metadata"))]


def _stated(result: Json, key: str) -> list[object]:
    return [place[key] for place in _places(result) if place.get(key) is not None]


def _split(result: Json) -> str:
    """It is for training only if nothing in it says otherwise."""
    return next((spelt(split) for split in _stated(result, "split") if split != "train"), "train")


def _traces(result: Json) -> list[Trace]:
    """Where no policy version is stated, the lists of versions stay empty."""
    traces, of_the_task = [], _stated(result, "policy_version")
    for sent in read.traces_of(result):
        trace = read.arrays_of(sent)
        stated = map(_as_whole, [object_at(sent, "metadata").get("policy_version"), *of_the_task])
        version = next(filter(_is_count, stated), None)
        versions = [] if version is None else [version] * len(tokens.spans(tokens.sampled(trace)))
        traces.append(trace.model_copy(update={"policy_versions": versions, "last_policy_versions": versions}))
    return traces


def _end_reason(result: Json) -> str:
    for status in (result.get("status"), object_at(result, "trajectory").get("status")):
        if status in ("TIMEOUT", "ERROR") or result.get("status") != "COMPLETED":
            return "timeout" if status == "TIMEOUT" else "polar_error"
    return "length" if any(t.get("finish_reason") == "length" for t in read.traces_of(result)[-1:]) else "answered"


def _reward(result: Json) -> float | None:
    """Polar gives each trace one, mostly the same. A failure is not a zero."""
    rewards = [read.finite_number(trace.get("reward")) for trace in read.traces_of(result)]
    given = [reward for reward in rewards if reward is not None]
    if not given or _end_reason(result) in _FAILURES:
        return None
    return given[0] if len({*given}) == 1 else sum(reward / len(given) for reward in given)
