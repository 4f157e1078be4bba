"""The workload's texts. Each word is one token, drawn by Zipf's law, so no text repeats and none compresses well."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from benchmarks.cost.tool import PAGES
from rollbook.engine.model_files import ModelFiles

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, SAMPLED_TOKENS, RESULT_TOKENS = 1000, 200, 300
IN_FLIGHT = 64
END = "<|im_end|>"


@cache
def tokenizer() -> Tokenizer:
    return Tokenizer.from_buffer(ModelFiles(MODEL).data("tokenizer.json"))


@cache
def _words() -> tuple[np.ndarray, np.ndarray]:
    """With their cumulative probabilities. A BPE's ids are roughly in order of frequency."""
    ranked = sorted(tokenizer().get_vocab().items(), key=lambda entry: entry[1])
    words = [token.replace("Ġ", " ") for token, _ in ranked if re.fullmatch("Ġ[A-Za-z]+", token)]
    whole = [word for word, each in zip(words, tokenizer().encode_batch_fast(words), strict=True) if len(each) == 1]
    weights = np.cumsum(1 / np.arange(1, len(whole) + 1))
    return np.array(whole, object), weights / weights[-1]


def text(tokens: int, rng: np.random.Generator) -> str:
    words, cumulative = _words()
    return "".join(words[np.searchsorted(cumulative, rng.random(tokens))])


def tasks(count: int, seed: int = 0) -> Iterator[dict[str, str]]:
    """No two share a prompt, so nothing is tokenised once for a group."""
    rng = np.random.default_rng([0, seed])
    for number in range(count):
        yield {"id": f"t{number}", "prompt": text(PROMPT_TOKENS, rng), "answer": "the"}


def write_pages(folder: Path) -> None:
    """For `tool.py`: each page padded to one width, so that it is read with one call and never held in memory."""
    rng = np.random.default_rng(1)
    pages = [text(RESULT_TOKENS, rng) for _ in range(PAGES)]
    width = max(map(len, pages))
    (folder / "pages.txt").write_text("".join(page.ljust(width) for page in pages))


def reply(number: int, *, calls: bool) -> list[int]:
    """The ids of a turn, with its closing token. With `calls`, it ends by asking for the page of that number."""
    call = json.dumps({"name": "look_up", "arguments": {"page": number}})
    ending = tokenizer().encode(f"\n<tool_call>\n{call}\n</tool_call>{END}" if calls else END).ids
    words = text(SAMPLED_TOKENS - len(ending), np.random.default_rng([2, number, calls]))
    return tokenizer().encode(words).ids + ending


def logprobs(number: int) -> list[float]:
    """Every bit of a float32 is used, as by a real sampler."""
    return (-np.random.default_rng([3, number]).exponential(size=SAMPLED_TOKENS)).astype(np.float32).tolist()
