"""What a dialect is, and what it is told of the episode."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from rollbook.engine.dialects.errors import ApiError
from rollbook.engine.dialects.fields import optional
from rollbook.engine.dialects.response_store import ResponseStore
from rollbook.engine.dialects.wire import Json, event
from rollbook.engine.gateway.conversation import Answer, Chat, Question


@dataclass(frozen=True, slots=True)
class Episode:
    chat: Chat
    responses: ResponseStore = field(default_factory=ResponseStore)
    created: int = field(default_factory=lambda: int(time.time()))  # every reply's, so that a retry gets the same bytes


class Exchange(ABC):
    """One request in one dialect. Making it reads the request, or raises ApiError."""

    messages_key: ClassVar[str] = "messages"
    keep_alive: ClassVar[bytes] = b": waiting for the model\n\n"
    wants_a_turn = True  # else it only asks that the prompt be cached, and nothing is sampled

    def __init__(self, body: Json, episode: Episode) -> None:
        self.body = body
        self.episode = episode
        self.model = optional(body, "model", str) or episode.chat.model_name
        self.streaming = optional(body, "stream", bool)
        self.question = self.read()

    @abstractmethod
    def read(self) -> Question: ...

    @abstractmethod
    def reply(self, answer: Answer) -> Json: ...

    @abstractmethod
    def stream(self, reply: Json) -> bytes:
        """The whole reply as server-sent events."""

    @staticmethod
    def error(error: ApiError) -> Json:
        """In OpenAI's shape, unless a dialect has its own."""
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(error), "type": kind, "param": error.param or None, "code": error.code}}

    def error_event(self, error: ApiError) -> bytes:
        return event(self.error(error))
