"""Every gate, under pins, on our own events, against a plain-Python loop over their logprobs alone.

python -m benchmarks.gates
"""

import argparse
import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from rollbook.pins.approved import TAIL_IDS, Pins
from rollbook.pins.gates import judge
from rollbook.pins.hashes import text_hash
from rollbook.pins.own_gates import own_claims
from rollbook.pins.steps import trace_checksum
from rollbook.schemas import codec
from rollbook.schemas.events import Callback, Evidence, Outcome, Trace, TraceEvidence, Workspace
from rollbook.schemas.sections.gates import GateConfig
from rollbook.schemas.sections.model import Sampling

PROMPT, SAMPLED, RESULT, TAIL = 1000, 200, 300, [1, 520, 198]
EPISODES = 50


def episode(turns: int, random: np.random.Generator) -> Callback:
    mask = np.tile([1] * SAMPLED + [0] * RESULT, turns)[:-RESULT]
    ids = random.integers(0, 49_152, PROMPT + len(mask))
    for start in range(PROMPT, len(ids), SAMPLED + RESULT):
        ids[start - len(TAIL) : start] = TAIL
    trace = Trace(
        prompt_ids=ids[:PROMPT], response_ids=ids[PROMPT:], loss_mask=mask, finish_reason="stop",
        response_logprobs=-random.exponential(size=len(mask)) * mask,
        policy_versions=[0] * turns, last_policy_versions=[0] * turns,
    )  # fmt: skip
    evidence = Evidence(
        traces=[TraceEvidence(system_prompts=[text_hash("prompt")], tools=text_hash("tools"))],
        prompt_source="skill:summarize", settings=[text_hash("settings")], tails=[TAIL],
        step_checksums=[trace_checksum(trace)],
        **{name: text_hash(name) for name in ("skill_card", "tokenizer", "chat_template", "corpus")},
    )  # fmt: skip
    outcome = Outcome(
        task_id="t", task_index=0, episode_id="e", sample=0, samples=1, attempt=1, agent="reader", case_id="case",
        timestep=12, split="train", status="COMPLETED", end_reason="answered", error=None, reward=1, turns=turns,
        tool_calls=turns - 1, seconds=1,
    )  # fmt: skip
    return Callback(
        run="run", outcome=outcome, traces=[trace], evidence=evidence, model="m", logprob_mode="raw",
        workspace=Workspace(first_page=1, last_page=12, page_count=12, searched_pages=[2, 5, 11]),
        sampling_json=Sampling().model_dump_json(),
    )  # fmt: skip


def plain_loop(logprobs: list[float], mask: list[int]) -> list[int]:
    faulty, zeros = [], 0
    for place, (logprob, flag) in enumerate(zip(logprobs, mask, strict=True)):
        if not math.isfinite(logprob) or logprob > 0 or (flag and logprob <= -9000):
            faulty.append(place)
        elif flag and logprob == 0:
            zeros += 1
    return faulty


def measure(turns: int, rounds: int) -> dict[str, float]:
    """Response tokens a second, in the median round."""
    random = np.random.default_rng(turns)
    records = [codec.encode(episode(turns, random)) for _ in range(EPISODES)]
    decode = partial(codec.decode, Callback.topic)
    events = [decode(record) for record in records]
    approved = {key: [value] for key, value, _ in own_claims(events[0], events[0].evidence)}
    gates = partial(judge, settings=GateConfig(), pins=Pins({**approved, TAIL_IDS: [TAIL]}))
    lists = [(event.traces[0].response_logprobs.tolist(), event.traces[0].loss_mask.tolist()) for event in events]
    ways: dict[str, Callable[[], list[object]]] = {
        "loop": lambda: [plain_loop(*each) for each in lists],
        "gates": lambda: [gates(event) for event in events],
        "decoded": lambda: [gates(decode(record)) for record in records],
    }
    seconds = defaultdict(list)
    for _ in range(rounds):  # interleaved, so that all suffer the same noise
        for name, way in ways.items():
            began = time.process_time()
            findings = way()
            seconds[name].append(time.process_time() - began)
            assert not any(findings)
    return {name: sum(len(mask) for _, mask in lists) / np.median(taken) for name, taken in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    rounds = 1 if parser.parse_args().quick else 30
    print("turns  response tokens  gates, M/s  loop, M/s  ratio  gates with decoding, M/s")
    for turns in (1, 8, 32, 128):
        rates, tokens = measure(turns, rounds), turns * (SAMPLED + RESULT) - RESULT
        gates, loop, decoded = (rates[name] / 1e6 for name in ("gates", "loop", "decoded"))
        print(f"{turns:5}  {tokens:15}  {gates:10.1f}  {loop:9.1f}  {gates / loop:5.1f}  {decoded:24.1f}")


if __name__ == "__main__":
    main()
