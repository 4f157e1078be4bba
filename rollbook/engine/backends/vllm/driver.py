"""Starts and examines the vLLM back end, on servers that are given or launched."""

import asyncio
import re
from contextlib import AsyncExitStack

from rollbook.engine.backends.base import Backend
from rollbook.engine.backends.checks import Check, Vocabulary
from rollbook.engine.backends.drivers import Driver
from rollbook.engine.backends.logprob_mode import DEFAULT
from rollbook.engine.backends.vllm.backend import VllmBackend
from rollbook.engine.backends.vllm.cache_counts import following_cache_counts
from rollbook.engine.backends.vllm.launch import devices, find_program, open_servers
from rollbook.engine.backends.vllm.limits import PROBE_SECONDS
from rollbook.engine.backends.vllm.marks import deployment_of
from rollbook.engine.backends.vllm.preflight import Preflight, agreement
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ModelError
from rollbook.schemas.sections.model import ModelConfig


async def _start(config: Config, model: ModelConfig, tokenizer: ChatTokenizer, stack: AsyncExitStack) -> Backend:
    servers = await stack.enter_async_context(open_servers(config, model))
    deployment, source = deployment_of(config), config.model_source
    backend = await VllmBackend.start(model, servers, tokenizer, deployment, source, config.sampling)
    stack.push_async_callback(backend.close)
    await stack.enter_async_context(following_cache_counts(servers))  # after the checks, which it leaves out
    return backend


async def _examine(config: Config, model: ModelConfig, tokenizer: Vocabulary | None) -> list[Check]:
    if model.launch:
        program = find_program(config, model.launch)
        placed = "".join(f", one on GPUs {devices(gpus)}" for gpus in model.launch.gpus)
        return [Check("model server", True, f"a worker starts servers with {program}{placed}, and checks them then")]
    preflights = await _examined_servers(config, model, tokenizer)
    return [*(check for each in preflights for check in each.checks), *agreement(preflights)]


async def _logprob_mode(config: Config, model: ModelConfig) -> str:
    if model.launch:
        named = re.findall(r"(?:^| )--logprobs[-_]mode[= ](raw|processed)", " ".join(model.launch.options))
        if not named and any(option.partition("=")[0] == "--config" for option in model.launch.options):
            raise ModelError("`model.launch.options` names a file of settings for vLLM")
        return str(named[-1]) if named else DEFAULT
    preflights = await _examined_servers(config, model, None)
    if mode := next((each.mode for each in preflights if each.mode), None):
        return mode
    raise ModelError(preflights[0].checks[-1].detail)


async def _examined_servers(config: Config, model: ModelConfig, tokenizer: Vocabulary | None) -> list[Preflight]:
    async def examine(preflight: Preflight) -> None:
        server = preflight.server
        await preflight.look(deployment_of(config))
        try:
            if preflight.failure is None and await server.is_paused():
                fix = "Try again once it is resumed; POST /resume does that"
                return preflight.checks.append(Check("ids and logprobs", None, f"{server.name} is paused", fix))
        except ModelError:
            pass  # sampling will tell
        await preflight.sample(2 * PROBE_SECONDS, trusts_text=True)

    async with open_servers(config, model) as servers:
        preflights = [Preflight(server, model, tokenizer, config.sampling) for server in servers]
        await asyncio.gather(*map(examine, preflights))
    return preflights


DRIVER = Driver(_start, _examine, _logprob_mode)
