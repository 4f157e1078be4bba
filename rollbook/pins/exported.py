"""One of our own episodes in Polar's shape, and back.

Whatever Polar has a field for stands there alone, so that an edit to it is judged. The rest is under `rollbook`.
"""

import base64
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from rollbook.pins import polar_reading as read
from rollbook.pins.hashes import json_hash, text_hash
from rollbook.pins.polar_reading import Json, list_at, object_at
from rollbook.schemas.events import Callback, TokenArray, Trace

KEY, FORMAT = "rollbook", 1

_OF_THE_OUTCOME = ("case_id", "timestep", "split")
_NOT_FINITE = ("nan", "inf", "-inf")  # as text, since JSON's null is a turn without a reward
_VERSIONS = ("policy_versions", "last_policy_versions")
_ELSEWHERE: dict[str, bool | set[str]] = {
    "traces": True,
    "polar_json": True,
    "outcome": {"task_id", "episode_id", "status", "error", "reward", *_OF_THE_OUTCOME},
    "evidence": {"traces", "prompt_source", "skill_card", "step_offsets"},
}


class Malformed(Exception):
    """Its message is the field."""


class Conversation(NamedTuple):
    """One trace's chat messages, before and from its first sampled turn."""

    prompt: list[Json]
    response: list[Json]


def is_ours(result: Json) -> bool:
    """Polar itself never writes this key."""
    return KEY in result


def as_result(callback: Callback, conversations: Sequence[Conversation], text_behind: Callable[[str], str]) -> Json:
    """`text_behind` takes a hash. The arrays stay numpy's."""
    outcome, evidence = callback.outcome, callback.evidence
    metadata = outcome.model_dump(include={*_OF_THE_OUTCOME})
    if evidence:
        metadata |= {"prompt_source": evidence.prompt_source, "skill_card_hash": evidence.skill_card}
    traces = []
    for number, (trace, (prompt, response)) in enumerate(zip(callback.traces, conversations, strict=True)):
        tools = None
        if evidence and number < len(evidence.traces):
            shown = evidence.traces[number]
            system = [{"role": "system", "content": text_behind(each)} for each in shown.system_prompts]
            prompt = system + [message for message in prompt if message["role"] != "system"]
            tools = json.loads(text_behind(shown.tools) or "null") or None
        fields = {name: value for name, value in vars(trace).items() if name not in (*_VERSIONS, "extras")}
        fields |= {"prompt_messages": prompt, "response_messages": response, "tools": tools, "reward": outcome.reward}
        traces.append(fields | {"metadata": metadata | {name: getattr(trace, name) for name in _VERSIONS}})
    about = {"builder": KEY, "model_used": callback.model, "trace_count": len(traces)}
    about |= {"policy_version": outcome.policy_version}
    rest = callback.model_dump(exclude=_ELSEWHERE)
    if any(trace.extras for trace in callback.traces):
        rest["extras"] = [[*map(_spelt_out, trace.extras or ())] for trace in callback.traces]
    if outcome.turn_rewards:
        rest["outcome"]["turn_rewards"] = [r if math.isfinite(r or 0) else str(r) for r in outcome.turn_rewards]
    return {
        "session_id": outcome.episode_id,
        "task_id": outcome.task_id,
        "status": outcome.status,
        "trajectory": {"status": outcome.status, "metadata": about, "traces": traces, "error": outcome.error},
        "timing": {"run_ms": outcome.seconds * 1000},
        "node_id": None,
        "error": outcome.error,
        "metadata": metadata,
        KEY: {"format": FORMAT, **rest},
    }


def callback_in(result: Json) -> Callback:
    """Raises Malformed."""
    rest, sent = {**object_at(result, KEY)}, read.traces_of(result)
    if rest.pop("format", None) != FORMAT:
        raise Malformed(f"{KEY}.format")
    if len(sent) != len(list_at(object_at(result, "trajectory"), "traces")):
        raise Malformed("traces")
    if not all(map(read.has_sound_reward, sent)):
        raise Malformed("reward")
    if result.get("status") == "COMPLETED" != object_at(result, "trajectory").get("status"):
        raise Malformed("trajectory.status")

    def stated(key: str) -> object:
        first, *others = (object_at(place, "metadata").get(key) for place in sent or [result])
        if any(type(other) is not type(first) or other != first for other in others):
            raise Malformed(f"metadata.{key}")
        return first

    outcome = object_at(rest, "outcome") | {key: stated(key) for key in _OF_THE_OUTCOME}
    outcome |= {"episode_id": read.spelt(result.get("session_id")), "task_id": read.spelt(result.get("task_id"))}
    outcome |= {"status": result.get("status"), "error": None if (e := result.get("error")) is None else read.spelt(e)}
    outcome |= {"reward": read.finite_number(sent[0].get("reward")) if sent else None}
    if turn_rewards := list_at(outcome, "turn_rewards"):
        outcome["turn_rewards"] = [float(each) if each in _NOT_FINITE else each for each in turn_rewards]
    if rest.get("evidence") is not None:
        source = stated("prompt_source")
        if source != "free" and not read.names_skill(source):
            raise Malformed("metadata.prompt_source")
        card = {"prompt_source": source, "skill_card": stated("skill_card_hash")}
        rest["evidence"] = object_at(rest, "evidence") | card | {"traces": [*map(_shown, sent)]}
    extras = _extras(rest.pop("extras", [[]] * len(sent)), len(sent))
    try:
        fields = rest | {"outcome": outcome, "traces": [*map(_arrays, sent, extras)], "polar_json": None}
        return Callback.model_validate(fields, strict=True)
    except ValidationError as error:
        raise Malformed(read.spelt(".".join(map(str, error.errors()[0]["loc"])))) from None


def _shown(trace: Json) -> Json:
    prompts, tools = [text_hash(prompt) for prompt in read.system_prompts(trace)], trace.get("tools")
    return {"system_prompts": prompts, "tools": json_hash([] if tools is None else tools)}


def _spelt_out(extra: TokenArray) -> Json:
    return vars(extra) | {"data": base64.b64encode(extra.data.data).decode()}


def _extras(listed: Any, traces: int) -> list[list[TokenArray]]:
    def array(spelt: Json) -> TokenArray:
        return TokenArray.model_validate(spelt | {"data": base64.b64decode(spelt["data"], validate=True)}, strict=True)

    with suppress(TypeError, ValueError, KeyError):
        if len(listed) == traces and all(isinstance(own, list) for own in listed):
            return [[*map(array, own)] for own in listed]
    raise Malformed(f"{KEY}.extras")


def _arrays(trace: Json, extras: list[TokenArray]) -> Trace:
    versions = {name: object_at(trace, "metadata").get(name) for name in _VERSIONS}
    return Trace.model_validate(vars(read.arrays_of(trace)) | versions | {"extras": extras or None}, strict=True)
