"""The model's part of `rollbook doctor`. It loads no weights, launches no server and changes none."""

import asyncio
from importlib.util import find_spec
from typing import TYPE_CHECKING

from rollbook.engine.backends.checks import Check, Vocabulary
from rollbook.engine.backends.extras import require_backend_for
from rollbook.engine.backends.model_files import ModelFiles
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.installation import install_line
from rollbook.schemas.sections.model import Launch, ModelConfig

if TYPE_CHECKING:
    from rollbook.engine.backends.vllm.preflight import Preflight


async def examine_model(config: Config, tokenizer: Vocabulary | None) -> list[Check]:
    """`tokenizer` is None if it could not be loaded."""
    model = config.model
    if model is None:
        return [Check("model", None, "none is configured", "Add a `model` section to run episodes here")]
    try:
        require_backend_for(config.sampling, model)
        if model.backend == "torch":
            return await asyncio.to_thread(_torch, config, model)
        if model.backend != "vllm":
            return await _custom(config, model)
        return _launched(config, model.launch) if model.launch else await _served(config, model, tokenizer)
    except ConfigurationError as error:
        return [Check("model", False, str(error), f"Correct the `model` section of {config.file.name}")]


async def _served(config: Config, model: ModelConfig, tokenizer: Vocabulary | None) -> list[Check]:
    from rollbook.engine.backends.vllm.preflight import agreement

    preflights = await examined_servers(config, model, tokenizer)
    return [*(check for each in preflights for check in each.checks), *agreement(preflights)]


async def examined_servers(config: Config, model: ModelConfig, tokenizer: Vocabulary | None) -> "list[Preflight]":
    from rollbook.engine.backends.vllm.launch import open_servers
    from rollbook.engine.backends.vllm.limits import PROBE_SECONDS
    from rollbook.engine.backends.vllm.marks import deployment_of
    from rollbook.engine.backends.vllm.preflight import Preflight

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


def _launched(config: Config, launch: Launch) -> list[Check]:
    from rollbook.engine.backends.vllm.launch import devices, find_program

    program = find_program(config, launch)
    placed = "".join(f", one on GPUs {devices(gpus)}" for gpus in launch.gpus)
    return [Check("model server", True, f"a worker starts servers with {program}{placed}, and checks them then")]


def _torch(config: Config, model: ModelConfig) -> list[Check]:
    if missing := [name for name in ("torch", "transformers") if find_spec(name) is None]:
        fix = f"Run: {install_line('torch')}"
        return [Check("model", False, f"the torch back end needs the package {missing[0]!r}", fix)]
    settings = ModelFiles(config.model_source, config.revision_of(config.model_source)).settings("config.json")
    if not settings:
        return [Check("model", False, f"{model.name!r} has no config.json", "Set model.name to a transformers model")]
    checks = [Check("model", True, f"{model.name} runs in the worker, which gives token ids and raw logprobs")]
    window = (settings.get("text_config") or settings).get("max_position_embeddings")
    if isinstance(window, int) and (model.context_window or 0) > window:
        detail = f"the model has a window of {window} tokens, not {model.context_window}"
        checks.append(Check("window", None, detail, "Lower model.context_window"))
    elif model.context_window or window:
        checks.append(Check("window", True, f"{model.context_window or window} tokens"))
    return checks


async def _custom(config: Config, model: ModelConfig) -> list[Check]:
    from rollbook.engine.backends.custom import CustomBackend

    backend = await CustomBackend.start(config, model)
    await backend.close()
    return [
        Check("ids and logprobs", True, f"{model.backend} gives token ids and {backend.logprob_mode} logprobs"),
        Check("window", True, f"{min(backend.context_window, model.context_window or backend.context_window)} tokens"),
        Check("weights", True, f"{model.backend} can load weights")
        if backend.has("load")
        else Check("weights", None, f"{model.backend} cannot load weights", "Give it a method `load` to publish them"),
    ]
