"""The loop to compare with, without Rollbook: sample a batch, wait for all of it, update, and load the weights."""

import asyncio

from benchmarks.occupancy_cases import NO_TRAINER, Case
from benchmarks.simulated_episodes import SAMPLES, TOOL_TOKENS, prompt_of
from benchmarks.simulated_server import ServerProcess
from tests.support.tiny_tokenizer import decode, encode


async def wait_for_each_batch(server: ServerProcess, case: Case) -> None:
    for first in range(0, case.tasks, case.groups_per_batch):
        if first and case.trainer != NO_TRAINER:
            await asyncio.sleep(case.update_seconds)
        if first and case.reloads:
            await server.ask("/collective_rpc")
        tasks = range(first, first + case.groups_per_batch)
        await asyncio.gather(*(_episode(server, task, case.tool_seconds) for task in tasks for _ in range(SAMPLES)))


async def _episode(server: ServerProcess, task: int, tool_seconds: float) -> None:
    context = encode(prompt_of(task))
    while True:
        reply = (await server.ask("/v1/completions", {"prompt": context}))["choices"][0]["token_ids"]
        if "<tool_call>" not in decode(reply):
            return
        await asyncio.sleep(tool_seconds)
        context += reply + encode("t" * TOOL_TOKENS)
