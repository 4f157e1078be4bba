"""A callback's body as results that are ready to be seated. What is wrong inside a result is left to the gates."""

import hashlib
import json
import re
from typing import NamedTuple

from rollbook.pins import polar_reading as read
from rollbook.pins.polar_reading import Json, spelt
from rollbook.pins.received import Seat, received_callback
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Callback, Task
from rollbook.schemas.files.json_text import MAX_NESTING, nests_deeper
from rollbook.schemas.identity import episode_id, short_hash
from rollbook.schemas.sections.gates import PolarRules

MAX_RESULTS = 20_000

_SESSION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")  # Polar's own rule
_POINT_ZERO = re.compile(r"\.0(?=[,\]}])")  # which jq and JavaScript drop from a result that is sent again
_TOO_DEEP = f"the body is nested more than {MAX_NESTING} levels deep"
_NO_PROMPT = '[{"role":"user","content":""}]'


class TooMany(InputError):
    pass


class Arrival(NamedTuple):
    """Its callback and task bear Polar's `task_id`, and no place in the run yet."""

    session_id: str
    digest: str
    callback: Callback
    task: Task
    findings: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.callback.polar_json or "")


def arrivals_in(body: bytes, run: str, rules: PolarRules) -> list[Arrival]:
    """Each distinct result, once. Raises InputError."""
    arrivals = (_arrival(result, run, rules) for result in _results(body))
    return list({(arrival.session_id, arrival.digest): arrival for arrival in arrivals}.values())


def has_prompt(task: Task) -> bool:
    return task.messages_json != _NO_PROMPT


def _results(body: bytes) -> list[Json]:
    try:
        value = json.loads(body)
    except json.JSONDecodeError as error:
        raise InputError(f"the body is not JSON: {error.msg}, at line {error.lineno}, column {error.colno}") from None
    except UnicodeError:
        raise InputError("the body is not UTF-8 text") from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError:
        raise InputError("the body holds a number with too many digits") from None
    if not isinstance(value, dict):
        raise InputError('the body should be one SessionResult, or {"results": [...]}')
    is_envelope = isinstance(value.get("results"), list)
    results: list[Json] = value["results"] if is_envelope else [value]
    if len(results) > MAX_RESULTS:
        raise TooMany(f"an envelope may hold {MAX_RESULTS} results, and this one has {len(results)}")
    for number, result in enumerate(results):
        if fault := _fault(result):
            raise InputError(f"{f'results[{number}]' if is_envelope else 'the body'} is no SessionResult: {fault}")
        if nests_deeper(result, MAX_NESTING):
            raise InputError(_TOO_DEEP)
    return results


def _fault(result: object) -> str | None:
    if not isinstance(result, dict):
        return "it is not an object"
    if not isinstance(session_id := result.get("session_id"), str) or not _SESSION_ID.fullmatch(session_id):
        return "its session_id should be a letter or digit, and up to 127 more of those or . _ -"
    return None if "trajectory" in result else "it has no trajectory"


def _arrival(result: Json, run: str, rules: PolarRules) -> Arrival:
    session_id, task_id = result["session_id"], _task_id(result)
    seat = Seat(run, episode_id(run, session_id, sample=-1), task_id, task_index=0, sample=0, samples=1)
    callback = received_callback(result, json.dumps(result, separators=(",", ":")), seat, rules)
    task = Task(
        run=run,
        task_id=task_id,
        messages_json=_prompt(result),
        samples=None,
        answer_json=None,
        metadata_json=json.dumps(read.object_at(result, "metadata"), separators=(",", ":")),
        routed=True,
        **callback.outcome.model_dump(include={"agent", "case_id", "timestep", "split"}),
    )
    canonical = _POINT_ZERO.sub("", json.dumps(result, sort_keys=True))
    digest = hashlib.sha256(canonical.encode()).hexdigest()[:32]
    return Arrival(session_id, digest, callback, task)


def _task_id(result: Json) -> str:
    """Without one, it shares a group with no other. Two ids never become one by being shortened or escaped."""
    sent = result.get("task_id")
    if sent is None or sent == "":
        return str(result["session_id"])
    return spelt(sent) if spelt(sent) == str(sent) else f"{spelt(sent)}~{short_hash(sent)}"


def _prompt(result: Json) -> str:
    sent = [message for trace in read.traces_of(result)[:1] for message in read.messages_of(trace, ["prompt_messages"])]
    messages = [
        {"role": spelt(message.get("role")), "content": read.text_of(message).encode(errors="replace").decode()}
        for message in sent
    ]
    return json.dumps(messages, ensure_ascii=False, separators=(",", ":")) if messages else _NO_PROMPT
