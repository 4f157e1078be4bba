"""A reward from a service. Its errors go into events, so they hold neither the address nor anything it said."""

import asyncio
import base64
import json
from functools import partial
from typing import Any

import aiohttp

from rollbook.engine.outside_http import NO_ANSWER, TryAgain, json_headers, masked, no_answer, start_of, with_retries
from rollbook.engine.rewards.base import Submission
from rollbook.engine.scope import Scope
from rollbook.engine.services.other_keys import other_keys
from rollbook.schemas.errors import GraderError

FORMAT = 1

_MAX_ANSWER_BYTES = 2**20
_FIELDS = ("reply", "answer", "metadata", "artifacts", "messages", "prompt")  # a strict service refuses any other


class Verifier:
    def __init__(self, url: str, token: str | None) -> None:
        self._url = url
        self._headers = json_headers(token)
        self._masked = partial(masked, url=url, token=token)

    async def __call__(self, submission: Submission, scope: Scope) -> float | None:
        """The caller bounds its time."""
        body = await asyncio.to_thread(_request, submission)
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_connect=10)) as session:
            reward, verdict = _read(await with_retries(partial(self._post, session, body), GraderError))
        scope.grader_output += other_keys(verdict, ("format", *_FIELDS), self._masked)
        return reward

    async def _post(self, session: aiohttp.ClientSession, body: bytes) -> bytes:
        try:
            async with session.post(self._url, data=body, headers=self._headers, allow_redirects=False) as response:
                if response.status in (408, 429) or response.status >= 500:
                    raise TryAgain(f"answered with status {response.status}", response.headers)
                if not 200 <= response.status < 300:
                    raise GraderError(f"answered with status {response.status}")
                if len(content := await start_of(response, _MAX_ANSWER_BYTES)) > _MAX_ANSWER_BYTES:
                    raise GraderError(f"answered with more than {_MAX_ANSWER_BYTES:,} bytes")
                return content
        except NO_ANSWER as error:
            raise TryAgain(no_answer(error)) from None


def _request(submission: Submission) -> bytes:
    artifacts = {path: base64.b64encode(content).decode() for path, content in submission.artifacts.items()}
    fields = {name: getattr(submission, name) for name in _FIELDS}
    return json.dumps({"format": FORMAT, **fields, "artifacts": artifacts}).encode()


def _read(content: bytes) -> tuple[float | None, dict[str, Any]]:
    """The reward, and the whole answer."""
    try:
        reward = (verdict := json.loads(content))["reward"]
        if reward is None or isinstance(reward, int | float):
            return None if reward is None else float(reward), verdict
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        pass
    raise GraderError('did not answer with JSON such as {"reward": 0.5} or {"reward": null}')
