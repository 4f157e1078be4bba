"""Which request goes where, and in whose shape it fails."""

from collections.abc import Mapping
from datetime import UTC, datetime

from aiohttp import web

from rollbook.engine.dialects.base import Episode, Exchange
from rollbook.engine.dialects.chat_completions import ChatCompletions
from rollbook.engine.dialects.errors import ApiError, as_api_error
from rollbook.engine.dialects.guest import Guest
from rollbook.engine.dialects.messages import Messages
from rollbook.engine.dialects.responses import Responses
from rollbook.engine.dialects.wire import Json, json_response

_COMPLETIONS: dict[str, type[Exchange]] = {
    "chat/completions": ChatCompletions,
    "responses": Responses,
    "messages": Messages,
}
_COUNTS: dict[str, type[Exchange]] = {"messages/count_tokens": Messages, "responses/input_tokens": Responses}
_TOOL_CALLS = "tool_calls"
_POSTS = _COMPLETIONS | _COUNTS | {_TOOL_CALLS: ChatCompletions}


async def handle(guests: Mapping[str, Guest], request: web.BaseRequest) -> web.StreamResponse:
    path = "/".join(part for part in request.path.split("/") if part not in ("", "v1"))
    dialect = _POSTS.get(path) or _callers_dialect(request, path)
    method = "POST" if path in _POSTS else "GET"
    try:
        if path not in _POSTS and path.partition("/")[0] != "models":
            served = ", ".join(f"/v1/{known}" for known in [*_POSTS, "models"])
            raise ApiError(f"no such path; the gateway serves {served}", status=404, code="unknown_url")
        if request.method != method:
            raise ApiError(f"this path takes only {method}", status=405, code="method_not_allowed")
        guest = _guest(guests, request)
        if path in _COMPLETIONS:
            return await guest.complete(request, dialect)
        if path == _TOOL_CALLS:
            return await guest.use_tool(request)
        if path in _COUNTS:
            count = {"input_tokens": await guest.count_tokens(request, dialect)}
            return json_response(count if dialect is Messages else {"object": "response.input_tokens", **count})
        return json_response(_models(guest.episode, dialect, name=path.partition("/")[2]))
    except Exception as caught:
        error = as_api_error(caught)
        response = json_response(dialect.error(error), error.status)
        response.headers["x-should-retry"] = "true" if error.code == "model_error" else "false"
        if error.status == 405:
            response.headers["Allow"] = method
        return response


def _callers_dialect(request: web.BaseRequest, path: str) -> type[Exchange]:
    anthropic = "anthropic-version" in request.headers or "x-api-key" in request.headers or path.startswith("messages")
    return Messages if anthropic else ChatCompletions


def _guest(guests: Mapping[str, Guest], request: web.BaseRequest) -> Guest:
    """Either header will do: Anthropic's clients send both if they find both in the environment."""
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    guest = guests.get(bearer.strip()) if scheme.lower() == "bearer" else None
    guest = guest or guests.get(request.headers.get("x-api-key", ""))
    if guest is None:
        raise ApiError("the key is missing or wrong, or its episode has ended", status=401, code="invalid_api_key")
    return guest


def _models(episode: Episode, dialect: type[Exchange], name: str) -> Json:
    """The list, or the one model under any name."""
    model_id, window = name or episode.chat.model_name, episode.chat.context_window
    model: Json
    if dialect is Messages:
        created = datetime.fromtimestamp(episode.created, UTC)
        model = {"id": model_id, "type": "model", "display_name": episode.chat.model_name, "created_at": created}
        model |= {"lifecycle": "active", "max_input_tokens": window}
        return model if name else {"data": [model], "has_more": False, "first_id": model_id, "last_id": model_id}
    model = {"id": model_id, "object": "model", "created": episode.created, "owned_by": "rollbook"}
    model["max_model_len"] = window  # as vLLM has it
    return model if name else {"object": "list", "data": [model]}
