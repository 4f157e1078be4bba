"""What a `Step` can record."""

from typing import Literal

from rollbook.schemas.arrays import Float32s, Int32s, UInt8s
from rollbook.schemas.events.base import Struct


class TokenArray(Struct):
    """A further value, or block of values, for each of some tokens. Its name tells which."""

    name: str
    dtype: str
    """As numpy spells it."""
    shape: list[int]
    data: UInt8s


class TraceEvidence(Struct):
    """Hashes of what the agent sent, before the gateway or the template added to it."""

    system_prompts: list[str]
    tools: str


class ModelCall(Struct):
    """`messages_json` has the new messages that no other step records: the prompt, on the first call.

    Its prompt is its trace so far, and then `context_ids`. A trace starts empty, or as the first `shared_tokens` of the
    trace that it was `forked_from`.
    """

    messages_json: str
    context_ids: Int32s
    sampled_ids: Int32s
    logprobs: Float32s
    text: str
    finish_reason: str
    policy_version: int
    last_policy_version: int | None = None
    """Set if the weights may have changed while it was sampled."""
    trace: int = 0
    forked_from: int | None = None
    shared_tokens: int = 0
    asked_json: str | None = None
    """The sampling settings that the agent sent."""
    number: int | None = None
    """Among its episode's calls, in the order in which they began. Its seed comes from this."""
    overlapped: bool = False
    """Whether another of them was in flight beside it."""
    shown: TraceEvidence | None = None
    """None if it is the same as for the turn that it follows."""
    extras: list[TokenArray] | None = None


class ToolCall(Struct):
    """One call of a tool, and what the model was told."""

    name: str
    arguments_json: str
    output: str
    failed: bool
    call_id: str | None = None
    """The same in every attempt."""


class EnvCall(Struct):
    """A stateful environment's `reset`, which has no action, or one `step`."""

    action: str | None
    observation: str
    reward: float | None = None
    ended: Literal["terminated", "truncated"] | None = None


class OtherCall(Struct):
    """A call to one of the configuration's `models`. It has no token ids, so nothing of it can be trained on."""

    role: Literal["user", "judge"]
    model: str
    """Its key in `models`."""
    call_id: str
    """The same in every attempt."""
    request_hash: str
    messages_json: str
    """Those that no earlier call in its role was sent."""
    text: str
    finish_reason: str
    prompt_tokens: int | None = None
    """As its server counts them."""
    completion_tokens: int | None = None
