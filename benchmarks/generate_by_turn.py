"""Recorded calls through transformers alone: `generate` once per turn, and teacher forcing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.demo_calls import Call, Episodes, Measured, calls_of, clocks
from rollbook.infra.cache_hits import CacheHits


def generate_turn(model: Any, calls: list[Call]) -> list[Call]:
    """One batch. Steering comes before the temperature and the draw, which still run."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    def padded(rows: Iterable[np.ndarray], side: str) -> torch.Tensor:
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        return pad_sequence(tensors, batch_first=True, padding_side=side).to(model.device)

    def steer(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return torch.full_like(scores, -torch.inf).scatter_(1, recorded[:, ids.shape[1] - width, None], 0.0)

    def has_ended(ids: torch.Tensor, scores: torch.Tensor, **_: object) -> torch.Tensor:
        """Stands for the stop strings, which `generate` is slow to prepare."""
        return lengths <= ids.shape[1] - width

    request, prompts = calls[0].request, [call.request.prompt_ids for call in calls]
    recorded, width = padded([call.completion.ids for call in calls], "right"), max(map(len, prompts))
    lengths = torch.tensor([len(call.completion.ids) for call in calls], device=model.device)
    output = model.generate(
        input_ids=padded(prompts, "left"),
        attention_mask=padded(map(np.ones_like, prompts), "left"),
        use_cache=True,
        do_sample=True,
        temperature=request.sampling.temperature,
        top_k=request.sampling.top_k or 0,
        top_p=request.sampling.top_p,
        max_new_tokens=request.max_tokens,
        eos_token_id=sorted(request.stop_ids),
        pad_token_id=0,
        logits_processor=[steer],
        stopping_criteria=[has_ended],
        output_logits=True,
        return_dict_in_generate=True,
    )
    ids = output.sequences[:, width:]
    if not torch.equal(ids, recorded):
        raise RuntimeError("`generate` did not follow the recorded tokens")
    steps = [logits.log_softmax(-1).gather(1, ids[:, step, None]) for step, logits in enumerate(output.logits)]
    return [
        replace(call, completion=replace(call.completion, logprobs=row[: len(call.completion.ids)]))
        for call, row in zip(calls, torch.cat(steps, 1).cpu().numpy(), strict=True)
    ]


def generate_by_turn(model: Any, episodes: Episodes) -> Measured:
    import torch

    played, began = [[] for _ in episodes], clocks()
    with torch.inference_mode():
        for turn in range(max(map(len, episodes))):
            going = [number for number, calls in enumerate(episodes) if turn < len(calls)]
            for number, call in zip(going, generate_turn(model, [episodes[each][turn] for each in going]), strict=True):
                played[number].append(call)
    return Measured(played, clocks() - began, CacheHits(sum(len(call.request.prompt_ids) for call in calls_of(played))))


def differences(model: Any, sides: dict[str, Measured]) -> dict[str, np.ndarray]:
    """Of each side's logprobs from one plain pass over each episode. Sides with the same tokens share the pass."""
    import torch

    passes, found = {}, defaultdict(list)
    for name, side in sides.items():
        for calls in side.episodes:
            for call in reversed(calls):  # the last turn's pass covers those before it
                ids = (*call.request.prompt_ids.tolist(), *call.completion.ids.tolist())
                if ids not in passes:
                    row = torch.tensor(ids, device=model.device)
                    first = len(calls[0].request.prompt_ids)
                    with torch.inference_mode():
                        logits = model(row[None, :-1], logits_to_keep=len(ids) - first, use_cache=False).logits[0]
                    logprobs = logits.float().log_softmax(-1).gather(1, row[first:, None])[:, 0].cpu().numpy()
                    passes |= {ids[: first + count]: logprobs[:count] for count in range(1, len(logprobs) + 1)}
                found[name].append(np.abs(passes[ids][-len(call.completion.ids) :] - call.completion.logprobs))
    return {name: np.concatenate(each) for name, each in found.items()}
