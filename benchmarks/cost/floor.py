"""The floor: tokenise the new text, post the ids, parse the reply, append an Avro record to a file.

python -m benchmarks.cost.floor URL SEED EPISODES

It prints its CPU seconds. It has the libraries that Rollbook has, each used in its quickest way.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import IO

import aiohttp
import fastavro
import msgspec
import numpy as np
import orjson

from benchmarks.cost import workload
from benchmarks.cost.tool import look_up

_FIELDS = [{"name": name, "type": "bytes"} for name in ("context_ids", "sampled_ids", "logprobs")]
_STEP = fastavro.parse_schema({"type": "record", "name": "Step", "fields": _FIELDS})
_AFTER = f"{workload.END}\n<|im_start|>assistant\n"


class _Logprobs(msgspec.Struct):
    token_logprobs: list[float]


class _Choice(msgspec.Struct):
    text: str
    token_ids: list[int]
    logprobs: _Logprobs


class _Reply(msgspec.Struct):
    choices: list[_Choice]


async def _episode(session: aiohttp.ClientSession, url: str, prompt: str, file: IO[bytes]) -> None:
    tokenizer, ids, text = workload.tokenizer(), np.empty(0, np.int32), f"<|im_start|>user\n{prompt}{_AFTER}"
    while True:
        context = np.array(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids, np.int32)
        ids = np.concatenate([ids, context])
        body = orjson.dumps({"prompt": ids, "logprobs": 0}, option=orjson.OPT_SERIALIZE_NUMPY)
        async with session.post(f"{url}/v1/completions", data=body) as response:
            [choice] = msgspec.json.decode(await response.read(), type=_Reply).choices
        sampled, logprobs = np.array(choice.token_ids, np.int32), np.array(choice.logprobs.token_logprobs, np.float32)
        ids = np.concatenate([ids, sampled])
        step = {"context_ids": context.tobytes(), "sampled_ids": sampled.tobytes(), "logprobs": logprobs.tobytes()}
        fastavro.schemaless_writer(file, _STEP, step)
        file.flush()
        if not (call := choice.text.partition("<tool_call>")[2].removesuffix("</tool_call>")):
            return
        result = look_up(**orjson.loads(call)["arguments"])
        text = f"\n<|im_start|>user\n<tool_response>\n{result}\n</tool_response>{_AFTER}"


async def _run(url: str, prompts: Iterator[str]) -> None:
    async def one_after_another() -> None:
        for prompt in prompts:
            await _episode(session, url, prompt, file)

    with tempfile.TemporaryFile() as file:
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(one_after_another() for _ in range(workload.IN_FLIGHT)))


def main() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads would spin
    url, seed, episodes = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    prompts = [task["prompt"] for task in workload.tasks(workload.IN_FLIGHT + episodes, seed)]
    asyncio.run(_run(url, iter(prompts[episodes:][: min(episodes, workload.IN_FLIGHT)])))
    began = time.process_time()
    asyncio.run(_run(url, iter(prompts[:episodes])))
    print(json.dumps(time.process_time() - began))


if __name__ == "__main__":
    main()
