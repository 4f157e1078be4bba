"""What the fidelity audit measures on sound traces from the torch back end, and on traces with one fault each.

python -m benchmarks.fidelity
"""

import argparse
import asyncio
import tempfile

import numpy as np

from rollbook.audit.fidelity import TOLERANCES
from rollbook.audit.logprobs import compare
from rollbook.engine.backends.base import Request
from rollbook.engine.backends.torch.backend import TorchBackend
from rollbook.engine.backends.torch.loading import read_model
from rollbook.engine.backends.torch.teacher import Checkpoint, Teacher
from rollbook.schemas.sections.model import ModelConfig, Sampling

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RATES = ("1e-6", "1e-5", "1e-4")
PROMPTS = [
    "Write a story about a ferry that is lost in fog.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "A train covers 180 km in 2.5 hours. How far does it get in 4? Think step by step.",
    "Explain how vaccines work.",
]


async def sample(dtype, prompts, tokens):
    backend = await TorchBackend.start(MODEL, ModelConfig(name=MODEL, dtype=dtype), str)
    try:
        requests = [Request(ids, Sampling(), tokens, seed, frozenset({2})) for seed, ids in enumerate(prompts)]
        completions = await asyncio.gather(*map(backend.sample, requests))
    finally:
        await backend.close()
    return [(np.concatenate([ids, done.ids]), done.logprobs) for ids, done in zip(prompts, completions, strict=True)]


def train_one_step(traces, rate, folder):
    import torch

    model = read_model(MODEL, torch.float32)
    for number, (ids, logprobs) in enumerate(traces):
        row, count = torch.tensor(ids, dtype=torch.long), len(logprobs)
        logits = model(row[None, :-1], logits_to_keep=count).logits[0]
        ((-1) ** number * torch.nn.functional.cross_entropy(logits, row[-count:])).backward()
    torch.optim.Adam(model.parameters(), rate).step()
    model.save_pretrained(folder)


def rows_of(teacher, ids, logprobs):
    return np.array(list(teacher.logits(ids, np.arange(len(ids) - len(logprobs), len(ids)))))


def differences(rows, ids, logprobs, processed_by=None):
    tokens = zip(rows, ids[-len(logprobs) :], logprobs, strict=True)
    return [compare(row, token, logprob, processed_by, 0).difference for row, token, logprob in tokens]


def cases(dtype, traces, trained):
    """Each case's name, with one trace's differences."""
    teacher, exact = (Teacher(Checkpoint(MODEL), each, "cpu") for each in (dtype, "float32"))
    later = {rate: Teacher(Checkpoint(MODEL, f"{trained}/{rate}"), dtype, "cpu") for rate in RATES}
    for ids, logprobs in traces:
        rows, other = rows_of(teacher, ids, logprobs), ids.copy()
        other[-len(logprobs) - 8] += 1  # near the end of the question
        yield "sound", differences(rows, ids, logprobs)
        yield "sound, recomputed in float32", differences(rows_of(exact, ids, logprobs), ids, logprobs)
        yield "logprobs shifted by one", differences(rows, ids, np.roll(logprobs, 1))
        yield "temperature 0.8 for 1", differences(rows, ids, logprobs, Sampling(temperature=0.8))
        yield "one wrong prompt token", differences(rows_of(teacher, other, logprobs), ids, logprobs)
        for rate, model in later.items():
            yield f"one Adam step later, rate {rate}", differences(rows_of(model, ids, logprobs), ids, logprobs)


def main():
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="4 traces of 16 tokens, not 16 of 96")
    repeats, tokens = (1, 16) if parser.parse_args().quick else (4, 96)
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS * repeats]
    encoded = AutoTokenizer.from_pretrained(MODEL).apply_chat_template(chats, add_generation_prompt=True)
    prompts = [np.array(ids, np.int32) for ids in encoded["input_ids"]]
    with tempfile.TemporaryDirectory() as trained:
        for number, (dtype, tolerance) in enumerate(TOLERANCES.items()):
            traces, found = asyncio.run(sample(dtype, prompts, tokens)), {}
            for rate in () if number else RATES:
                train_one_step(traces[:4], float(rate), f"{trained}/{rate}")
            for name, each in cases(dtype, traces, trained):
                found.setdefault(name, []).extend(each)
            print(f"{dtype}, {len(found['sound'])} tokens; limits {tolerance.mean:g} and {tolerance.max:g}")
            for name, each in found.items():
                verdict = "fails" if np.mean(each) > tolerance.mean or max(each) > tolerance.max else "passes"
                print(f"    {name:32} mean {np.mean(each):<9.2g} max {max(each):<9.2g} {verdict}", flush=True)


if __name__ == "__main__":
    main()
