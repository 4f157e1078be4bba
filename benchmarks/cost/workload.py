"""The workload's texts. Each word is one token, drawn by Zipf's law, so no text repeats and none compresses well."""

import json
import re
import sysconfig
from collections.abc import Iterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

import numpy as np
from tokenizers import Tokenizer

from benchmarks.cost.tool import PAGES
from rollbook.engine.backends.model_files import ModelFiles

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, SAMPLED_TOKENS, RESULT_TOKENS = 1000, 200, 300
IN_FLIGHT = 64
END = "<|im_end|>"
TELLING_IDS = slice(200, 232)  # of a prompt: they lie in the task's own text, so they tell its episode

Results = Literal["words", "code"]  # what the tool gives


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


def _word_pages() -> Iterator[str]:
    rng = np.random.default_rng(1)
    while True:
        yield text(RESULT_TOKENS, rng)


def _code_pages() -> Iterator[str]:
    """Real text: the source of Python's own library."""
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted(library.rglob("*.py")):
        if not {"site-packages", "test", "encodings"} & {*path.relative_to(library).parts}:
            ids = tokenizer().encode_batch_fast([path.read_bytes().decode("ascii", errors="ignore")])[0].ids
            starts = range(0, len(ids) - RESULT_TOKENS, RESULT_TOKENS)
            yield from tokenizer().decode_batch([ids[start : start + RESULT_TOKENS] for start in starts])


def write_pages(folder: Path, results: Results = "words") -> Path:
    """For `tool.py`: each page padded to one width, so that it is read with one call and never held in memory."""
    if not (path := folder / f"{results}.txt").exists():
        pages = [*islice(cycle(_code_pages() if results == "code" else _word_pages()), PAGES)]
        width = max(map(len, pages))
        path.write_text("".join(page.ljust(width) for page in pages))
    return path


def reply(number: int, *, calls: bool) -> list[int]:
    """The ids of a turn, with its closing token. With `calls`, it ends by asking for the page of that number."""
    call = json.dumps({"name": "look_up", "arguments": {"page": number}})
    ending = tokenizer().encode(f"\n<tool_call>\n{call}\n</tool_call>{END}" if calls else END).ids
    words = text(SAMPLED_TOKENS - len(ending), np.random.default_rng([2, number, calls]))
    return tokenizer().encode(words).ids + ending


def logprobs(number: int) -> list[float]:
    """Every bit of a float32 is used, as by a real sampler."""
    return (-np.random.default_rng([3, number]).exponential(size=SAMPLED_TOKENS)).astype(np.float32).tolist()
