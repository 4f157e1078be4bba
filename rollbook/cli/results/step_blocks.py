"""An episode's steps as titles and texts, for `show` and the report. What two steps record is given once."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Step = dict[str, Any]
Blocks = Iterator[tuple[str, str]]

_PARTIES = {"user": "simulated user", "judge": "judge"}


def step_blocks(steps: Iterable[Step]) -> Blocks:
    heard: Step | None = None  # what an environment or a user said since the agent's last turn
    for step in steps:
        if step["kind"] == "model":
            yield from _prompt(step, heard)
            place = f", in trace {step['trace']}" if step["trace"] else ""
            yield f"[assistant: {step['sampled_tokens']} sampled tokens{place}]", step["text"]
            heard = None
        elif step["kind"] == "tool":
            yield f"[tool {step['tool']} {step['arguments']}]", step["text"]
        elif step["kind"] is not None:
            heard = heard if step["kind"] == "judge" else step
            if not _is_reset(step):
                yield from _other_party(step)
    if heard and _is_reset(heard):
        yield from _other_party(heard)


def closing_blocks(steps: Sequence[Step]) -> Blocks:
    """What was said after the agent's last turn, and so is in no trace."""
    last = max((place for place, step in enumerate(steps) if step["kind"] == "model"), default=-1)
    return step_blocks(step for step in steps[last + 1 :] if step["kind"] != "tool")


def reward_in_words(reward: float | None) -> str:
    return "no reward" if reward is None else f"reward {reward:g}"


def _is_reset(step: Step) -> bool:
    return step["kind"] == "env" and step["action"] is None


def _prompt(step: Step, heard: Step | None) -> Blocks:
    """Its last message repeats what was heard. A reset's observation comes after the prompt that it was joined to."""
    messages = json.loads(step["messages"])
    if heard and messages and messages[-1]["role"] == "user" and messages[-1]["content"].endswith(heard["text"]):
        rest = messages.pop()["content"].removesuffix(heard["text"])
        messages += [{"role": "user", "content": rest.rstrip()}] if rest.strip() else []
    for message in messages:
        calls = [" ".join(call["function"].values()) for call in message.get("tool_calls", ())]
        yield f"[prompt: {message['role']}]", "\n".join(filter(None, [message["content"], *calls]))
    if heard and _is_reset(heard):
        yield from _other_party(heard)


def _other_party(step: Step) -> Blocks:
    if step["kind"] == "env":
        facts = ["reset"] if _is_reset(step) else filter(None, [reward_in_words(step["step_reward"]), step["ended"]])
        yield f"[environment: {', '.join(facts)}]", step["text"]
        return
    party = _PARTIES[step["kind"]]
    for message in json.loads(step["messages"]):
        if message["role"] == "system":  # the rest is the conversation again
            yield f"[told to the {party}]", message["content"]
    ending = "" if step["finish_reason"] == "stop" else f", ended as {step['finish_reason']}"
    yield f"[{party}: model {step['model']}{ending}]", step["text"]
