"""The steps of a reload, by the routes that vLLM has in dev mode."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from rollbook.engine.backends.base import Weights
from rollbook.engine.backends.vllm import limits
from rollbook.engine.backends.vllm.server import Server
from rollbook.engine.backends.vllm.wire import Unreachable
from rollbook.schemas.errors import ModelError

logger = logging.getLogger(__name__)

DEV_MODE_ADVICE = "Start it with VLLM_SERVER_DEV_MODE=1, or sync the weights yourself and publish only the version"
_PATH_ADVICE = "The server must see the folder at the same path, and vLLM takes a [ in that path for a pattern"


async def on_each(
    servers: Iterable[Server], act: Callable[[Server], Awaitable[object]], may_lose_all: bool = False
) -> list[Server]:
    """Lets all finish, and gives those that were reached. Raises if one refused, or if none was reached."""
    servers = list(servers)
    results = await asyncio.gather(*map(act, servers), return_exceptions=True)
    errors = [result for result in results if isinstance(result, BaseException)]
    for error in errors:
        if not isinstance(error, Unreachable):
            raise error
    if errors and len(errors) == len(servers) and not may_lose_all:
        raise errors[0]
    return [server for server, result in zip(servers, results, strict=True) if not isinstance(result, BaseException)]


async def leave_mark(server: Server, text: str) -> None:
    await server.ask("/update_weight_version", {"new_version": text})


async def pause(server: Server, keep_requests: bool) -> None:
    server.is_reloading = True
    await server.ask(f"/pause?mode={'keep' if keep_requests else 'abort'}", {})


async def reload(server: Server, base: Weights | None) -> None:
    if base is None:
        served = (await server.models()).get(server.model)
        folder = (served and served.root) or server.model
    elif (folder := base.folder or "") == "":
        raise ModelError(f"only the trainer has version {base.version}")
    try:
        await server.ask("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": folder}})
    except ModelError as error:
        if "Cannot find any model weights" in str(error):
            raise ModelError(f"{error}. {_PATH_ADVICE}") from None
        raise
    # Paused requests then compute their context again, so that no later token rests on the old weights' cache.
    await server.ask("/reset_prefix_cache?reset_running_requests=true", {})


async def restore(server: Server, base: Weights | None) -> None:
    """A reload that fails leaves tensors buffered, which the next ones trip over or take in. The last pass is clean."""
    for _ in range(3):
        try:
            await reload(server, base)
            break
        except Unreachable:
            raise
        except ModelError:
            continue
    await reload(server, base)


async def release(server: Server, mark: str) -> None:
    """The mark comes last. A server that is left paused then still says that it is loading, and is loaded again."""
    for _ in range(3):
        with suppress(ModelError):
            if server.is_reloading:
                await server.ask("/resume", {}, limits.PROBE_SECONDS)
                server.is_reloading = False
            return await leave_mark(server, mark)
    logger.warning("%s was lost in a reload", server.name)
