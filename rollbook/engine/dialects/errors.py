"""Why a request gets no answer. Each dialect puts that in its own shape."""

import logging

from rollbook.engine.gateway.conversation import Refusal

logger = logging.getLogger(__name__)


class ApiError(Exception):
    def __init__(self, reason: str, *place: str | int, status: int = 400, code: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.place = place  # readers of the enclosing lists put their part in front
        self.status = status
        self.code = code

    @property
    def param(self) -> str:
        return ".".join(map(str, self.place))

    def __str__(self) -> str:
        return f"{self.param}: {self.reason}" if self.place else self.reason


def from_refusal(refusal: Refusal, context_window: int) -> ApiError:
    if refusal.cause == "context_full":
        # Agents know this error by its words, and compact their history. These are Anthropic's and OpenAI's.
        words = f"prompt is too long: This model's maximum context length is {context_window} tokens"
        return ApiError(f"{words}. Your input exceeds the context window ({refusal})", code="context_length_exceeded")
    status = 502 if refusal.cause == "model_error" else 400
    return ApiError(str(refusal), status=status, code=None if refusal.cause == "invalid" else refusal.cause)


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    logger.error("The gateway failed on a request", exc_info=error)
    return ApiError("the gateway failed; the worker's log has the cause", status=500)  # which may name host paths
