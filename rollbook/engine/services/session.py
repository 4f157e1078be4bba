"""One episode's dealings with its service, which knows the episode by its cookies."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import aiohttp

from rollbook.engine.gateway.conversation import Answer, Call, Message
from rollbook.engine.services.bodies import Json, response_of
from rollbook.engine.services.client import Reply, Service, ServiceFailed
from rollbook.engine.services.other_keys import other_keys
from rollbook.schemas.errors import EpisodeFailure, GraderError, ToolCrashed
from rollbook.schemas.files.text import object_in, without_controls

_MAX_VERDICT_BYTES = 128 * 2**20  # it repeats the whole request
_MAX_SEED_BYTES = 2**20
_ABSENT = (404, 405)
_NOT_THE_MODELS_FAULT = (401, 407, 408)


class Session:
    def __init__(self, service: Service, row: Json, model: str, turns: Sequence[Answer | Message]) -> None:
        """`turns` grows as the episode goes on."""
        self._service = service
        self._row = row
        self._model = model
        self._turns = turns
        self._cookies = aiohttp.CookieJar(unsafe=True, quote_cookie=False)  # "unsafe" lets an IP address set them
        self._is_seeded = False

    async def seed(self, failure: type[EpisodeFailure]) -> None:
        """A server that keeps no state need not have the path."""
        with self._failing_as(failure, "seed_session"):
            reply = await self._post_in_time("seed_session", self._row, _MAX_SEED_BYTES)
            if not reply.is_ok and reply.status not in _ABSENT:
                raise self._refusal(reply)
        self._is_seeded = reply.is_ok

    async def use(self, call: Call, limit: int) -> tuple[str, bool]:
        """What the model reads, which may be longer than `limit`, and whether the call failed. Raises ToolCrashed."""
        with self._failing_as(ToolCrashed, call.name):
            reply = await self._post_in_time(call.name, call.arguments, 2 * limit + 4096)  # no secret is cut in two
            if reply.status in _ABSENT and not self._is_seeded:
                raise ServiceFailed(f"answered with status {reply.status}, as at /seed_session; check its `url`")
            if not reply.is_ok and (not 400 <= reply.status < 500 or reply.status in _NOT_THE_MODELS_FAULT):
                raise self._refusal(reply)
        text = self._service.masked(reply.content.decode(errors="replace"))
        return (text, False) if reply.is_ok else (text or f"Error: status {reply.status}", True)

    async def verify(self, reply: str) -> tuple[float, list[str]]:
        """The reward, and what else it says. Raises GraderError. The caller bounds its time."""
        body = self._row | {"response": response_of(self._row, self._model, self._turns, reply)}
        with self._failing_as(GraderError, "verify", "failed: "):
            answer = await self._service.post("verify", body, self._cookies, _MAX_VERDICT_BYTES)
            if not answer.is_ok:
                raise self._refusal(answer)
            if len(answer.content) > _MAX_VERDICT_BYTES:
                raise ServiceFailed(f"answered with more than {_MAX_VERDICT_BYTES >> 20} MiB")
            verdict = _fields_of(answer)
            return self._reward(verdict), other_keys(verdict, body, self._service.masked)

    def _reward(self, verdict: Json) -> float:
        # With either of these, a server gives 0 for a failure of its own, as when its judge is down.
        if verdict.get("mask_sample") is True or verdict.get("_ng_failure_class"):
            kind = verdict.get("failure_kind") or verdict.get("_ng_failure_class") or "mask_sample"
            raise ServiceFailed(f"says that it could not grade the episode ({self._quoted(kind)})")
        with suppress(OverflowError):
            if isinstance(reward := verdict.get("reward"), int | float):
                return float(reward)
        raise ServiceFailed('did not answer with JSON such as {"reward": 0.5}')

    async def _post_in_time(self, path: str, body: Json, limit: int) -> Reply:
        try:
            async with asyncio.timeout(self._service.timeout):
                return await self._service.post(path, body, self._cookies, limit)
        except TimeoutError:
            raise ServiceFailed(f"ran past its `timeout` of {self._service.timeout:g} seconds") from None

    @contextmanager
    def _failing_as(self, failure: type[EpisodeFailure], path: str, opening: str = "") -> Iterator[None]:
        try:
            yield
        except ServiceFailed as error:
            raise failure(f"{opening}at /{path}, the service {self._service.name} {error}") from None

    def _refusal(self, reply: Reply) -> ServiceFailed:
        """With the fields that FastAPI objects to. The rest of what it says may repeat the answer."""
        problems = _fields_of(reply).get("detail")
        named = [
            f"{'.'.join(map(str, problem['loc']))}: {problem.get('msg')}"
            for problem in (problems[:3] if isinstance(problems, list) else ())
            if isinstance(problem, dict) and isinstance(problem.get("loc"), list)
        ]
        detail = f" ({self._quoted('; '.join(named))})" if named else ""
        return ServiceFailed(f"answered with status {reply.status}{detail}")

    def _quoted(self, said: object) -> str:
        return without_controls(self._service.masked(str(said))[:300])


def _fields_of(reply: Reply) -> Json:
    return object_in(reply.content.decode(errors="replace")) or {}
