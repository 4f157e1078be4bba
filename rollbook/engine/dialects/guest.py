"""The requests made with one episode's key."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from aiohttp import web

from rollbook.engine.dialects.base import Episode, Exchange
from rollbook.engine.dialects.errors import ApiError, as_api_error, from_refusal
from rollbook.engine.dialects.fields import chat_call_of, refuse_prefill
from rollbook.engine.dialects.wire import json_response, read_body
from rollbook.engine.gateway.conversation import Answer, Call, Chat, Message, Refusal, as_chat
from rollbook.infra.async_tools import mark_seen

KEEP_ALIVE_SECONDS = 3.0  # under httpx's default time-out, the shortest that agents are likely to have
_STREAM_HEADERS = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-cache"}

UseTool = Callable[[Call], Awaitable[Message]]


class Guest:
    def __init__(self, chat: Chat, use_tool: UseTool | None = None) -> None:
        self.episode = Episode(chat)
        self._use_tool = use_tool
        self._waiting: set[asyncio.Task[Any]] = set()
        self._left = False

    def leave(self) -> None:
        self._left = True
        for task in self._waiting:
            task.cancel()

    async def complete(self, request: web.BaseRequest, dialect: type[Exchange]) -> web.StreamResponse:
        try:
            with self._while_admitted():
                exchange = dialect(await read_body(request), self.episode)
            refuse_prefill(exchange.question, exchange.body, dialect.messages_key)
        except ApiError as error:
            if not self._left:
                self.episode.chat.note_refusal(str(error))
            raise
        if exchange.streaming:
            return await self._stream(request, exchange)
        return json_response(exchange.reply(await self._ask(exchange)))

    async def count_tokens(self, request: web.BaseRequest, dialect: type[Exchange]) -> int:
        with self._while_admitted():
            return await self.episode.chat.count_tokens(dialect(await read_body(request), self.episode).question)

    async def use_tool(self, request: web.BaseRequest) -> web.Response:
        if self._use_tool is None:
            raise ApiError("this path is for an agent of kind command", status=404, code="unknown_url")
        with self._while_admitted():
            return json_response(as_chat(await self._use_tool(chat_call_of(await read_body(request)))))

    async def _ask(self, exchange: Exchange) -> Answer:
        with self._while_admitted():
            if exchange.wants_a_turn:
                return await self.episode.chat.chat(exchange.question)
            prompt_tokens = await self.episode.chat.count_tokens(exchange.question)
            return Answer("empty", Message("assistant"), (), "length", None, prompt_tokens, sampled_tokens=0)

    async def _stream(self, request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
        """The status is held back for a while, so that an early error is an HTTP error."""
        asking = asyncio.create_task(self._ask(exchange))
        asking.add_done_callback(mark_seen)
        try:
            if await _done_soon(asking):
                return web.Response(body=exchange.stream(exchange.reply(asking.result())), headers=_STREAM_HEADERS)
            response = web.StreamResponse(headers=_STREAM_HEADERS)
            with suppress(ConnectionError):
                await response.prepare(request)
                while not asking.done():
                    await response.write(exchange.keep_alive)
                    await _done_soon(asking)
                try:
                    events = exchange.stream(exchange.reply(asking.result()))
                except Exception as error:
                    events = exchange.error_event(as_api_error(error))
                await response.write_eof(events)
            return response
        finally:
            asking.cancel()

    @contextmanager
    def _while_admitted(self) -> Iterator[None]:
        """`leave` interrupts the block with an error for the client."""
        task = asyncio.current_task()
        assert task is not None
        if not self._left:
            self._waiting.add(task)
            try:
                yield
                return
            except Refusal as refusal:
                raise from_refusal(refusal, self.episode.chat.context_window) from None
            except asyncio.CancelledError:
                if not self._left or task.uncancel():
                    raise
            finally:
                self._waiting.discard(task)
        raise ApiError("the episode has ended, and its key with it", status=401, code="invalid_api_key")


async def _done_soon(task: asyncio.Task[Answer]) -> bool:
    await asyncio.wait([task], timeout=KEEP_ALIVE_SECONDS)
    return task.done()
