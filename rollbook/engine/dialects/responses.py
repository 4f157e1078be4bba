"""OpenAI Responses."""

from rollbook.engine.dialects import fields
from rollbook.engine.dialects.base import Exchange
from rollbook.engine.dialects.errors import ApiError
from rollbook.engine.dialects.fields import each, optional, required, unsupported
from rollbook.engine.dialects.response_events import events_of
from rollbook.engine.dialects.response_store import ResponseStore
from rollbook.engine.dialects.transcript import Transcript
from rollbook.engine.dialects.wire import Json, encode, event
from rollbook.engine.gateway.conversation import Answer, Message, Question

_REFUSED = {
    "conversation": "use `previous_response_id`, or send the whole conversation in `input`",
    "prompt": "the gateway has no stored prompts; use `instructions`",
    "background": "the reply comes on the request's own connection",
}


class Responses(Exchange):
    messages_key = "input"

    def read(self) -> Question:
        body = self.body
        fields.refuse_fields(body, _REFUSED)
        self._instructions = fields.text_of(body, "instructions")
        self._previous = optional(body, "previous_response_id", str)
        self._with_summary = optional(body, "reasoning", dict).get("summary") not in (None, "none")
        self._conversation = _Input(self.episode.responses, self._previous).read(body)
        system = [Message("system", self._instructions)] if self._instructions else []
        return fields.question_of(body, "input", system + self._conversation, each(body, "tools", fields.openai_tool))

    def reply(self, answer: Answer) -> Json:
        response_id, cut = f"resp_{answer.id}", answer.finish_reason == "length"
        status = "incomplete" if cut else "completed"
        output, pieces = self._output(answer, status)
        # Without the instructions, which hold for one request.
        stored = [] if self.body.get("store") is False else [*self._conversation, answer.message]
        self.episode.responses.keep(response_id, stored, pieces)
        return {
            "id": response_id,
            "object": "response",
            "created_at": self.episode.created,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "instructions": self._instructions or None,
            "model": self.model,
            "output": output,
            "parallel_tool_calls": True,
            "previous_response_id": self._previous or None,
            "tool_choice": "auto",
            "tools": [{"type": "function", **tool["function"], "strict": False} for tool in self.question.tools],
            "usage": {
                "input_tokens": answer.prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": answer.sampled_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": answer.prompt_tokens + answer.sampled_tokens,
            },
        }

    def _output(self, answer: Answer, status: str) -> tuple[list[Json], dict[str, Message]]:
        """The items, and what each of their ids stands for."""
        said = answer.message
        output: list[Json] = []
        pieces: dict[str, Message] = {}

        def add(item_id: str, piece: Message, **item: object) -> None:
            output.append({"id": item_id, **item})
            pieces[item_id] = piece

        if said.reasoning:
            add(
                f"rs_{answer.id}",
                Message("assistant", reasoning=said.reasoning),
                type="reasoning",
                summary=[{"type": "summary_text", "text": said.reasoning}] if self._with_summary else [],
                content=[{"type": "reasoning_text", "text": said.reasoning}],
            )
        if said.content or not said.calls:
            add(
                f"msg_{answer.id}",
                Message("assistant", said.content),
                type="message",
                role="assistant",
                status=status,
                content=[{"type": "output_text", "text": said.content, "annotations": [], "logprobs": []}],
            )
        for number, call in enumerate(said.calls):
            pieces[call.id] = Message("assistant", calls=(call,))
            add(
                f"fc_{answer.id}_{number}",
                pieces[call.id],
                type="function_call",
                status="completed",
                call_id=call.id,
                name=call.name,
                arguments=encode(call.arguments).decode(),
            )
        return output, pieces

    def stream(self, reply: Json) -> bytes:
        return b"".join(event({**data, "sequence_number": n}) for n, data in enumerate(events_of(reply)))

    def error_event(self, error: ApiError) -> bytes:
        # The event's schema has the fields at the top, but OpenAI's clients raise only on a nested `error`.
        nested = self.error(error)
        return event({**nested["error"], **nested, "type": "error", "sequence_number": 0})


class _Input:
    def __init__(self, store: ResponseStore, previous: str) -> None:
        earlier = store.conversation(previous)
        if previous and not earlier:
            reason = f"no response {previous[:80]!a} is stored in this episode"
            raise ApiError(reason, "previous_response_id", code="previous_response_not_found")
        self._store = store
        self._transcript = Transcript(earlier)
        self._referred_to: set[str] = set()

    def read(self, body: Json) -> list[Message]:
        given = body.get("input")
        if isinstance(given, str):
            self._transcript.add(Message("user", given))
        elif given is None or isinstance(given, list):
            each(body, "input", self._add)
        else:
            raise ApiError("must be a string or a list of items", "input")
        return self._transcript.finish()

    def _add(self, item: Json) -> None:
        item_id = optional(item, "id", str)
        kind = optional(item, "type", str) or ("item_reference" if item_id and "role" not in item else "message")
        issued, origin = self._store.item(item_id)
        if kind == "message":
            message = _message(item)
            open_turn = "" if origin else self._transcript.awaiting_text
            if open_turn and self._store.item(open_turn.replace("resp_", "msg_", 1))[0] == message:  # it lost its id
                origin = open_turn
        elif kind == "function_call":
            call_id = required(item, "call_id", str)
            message = Message("assistant", calls=(fields.call_of(item, "arguments", call_id),))
            _, origin = self._store.item(call_id)
        elif kind == "function_call_output":
            message = Message("tool", fields.text_of(item, "output"), call_id=required(item, "call_id", str))
        elif kind == "reasoning":
            if reasoning := _reasoning(item):
                message = Message("assistant", reasoning=reasoning)
            elif issued is None:
                return
            else:  # many agents keep only the id
                message = self._referred(item_id, issued)
        elif kind == "item_reference":
            message = self._referred(item_id, issued)
        else:
            raise unsupported(kind, "items")
        self._transcript.add(message, origin)

    def _referred(self, item_id: str, issued: Message | None) -> Message:
        if issued is None:
            raise ApiError(f"no output item {item_id[:80]!a} is stored in this episode", "id", status=404)
        if item_id in self._referred_to:  # or a small request could stand for a conversation of any size
            raise ApiError("this item is already in the input", "id")
        self._referred_to.add(item_id)
        return issued


def _message(item: Json) -> Message:
    role = fields.role_of(item)
    if item.get("tool_calls"):
        raise ApiError("belongs to Chat Completions; use function_call items", "tool_calls")
    if role == "assistant":
        return Message(role, "".join(fields.parts_of(item, "content", fields.part_text)))
    return Message(role, fields.content_of(item))


def _reasoning(item: Json) -> str:
    if item.get("encrypted_content"):  # the gateway issues none
        raise unsupported("encrypted", "reasoning items", "encrypted_content")
    content, summary = (fields.parts_of(item, key, _reasoning_text) for key in ("content", "summary"))
    return "".join(content) or fields.joined(summary)


def _reasoning_text(part: Json) -> str:
    known = part.get("type") in ("reasoning_text", "summary_text")
    return required(part, "text", str) if known else fields.part_text(part)
