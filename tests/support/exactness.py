"""What every episode's traces must hold, whatever its agent did."""

from rollbook.pins.approved import TAIL_IDS, Pins
from rollbook.pins.gates import judge
from rollbook.pins.own_gates import own_claims
from rollbook.schemas.sections.gates import GateConfig


def assert_exact(callback, steps, exchanges):
    """Each request is a prefix of one trace, followed there by just what the server returned; all else has mask 0."""
    sequences = [[*trace.prompt_ids.tolist(), *trace.response_ids.tolist()] for trace in callback.traces]
    trained = []
    for trace, ids in zip(callback.traces, sequences, strict=True):
        mask = [0] * len(trace.prompt_ids) + trace.loss_mask.tolist() + [0]
        logprobs = [0.0] * len(trace.prompt_ids) + trace.response_logprobs.tolist()
        starts = [place for place in range(len(ids)) if mask[place] and not mask[place - 1]]
        for start in starts:
            end = mask.index(0, start)
            trained.append((ids[:start], ids[start:end], logprobs[start:end]))
        assert not any(logprob for logprob, counts in zip(logprobs, mask, strict=False) if not counts)
        assert len(trace.policy_versions) == len(trace.last_policy_versions) == len(starts)
    choices = [(request["prompt"], reply["choices"][0]) for request, reply in exchanges]
    served = [(prompt, choice["token_ids"], choice["logprobs"]["token_logprobs"]) for prompt, choice in choices]
    assert sorted(trained) == sorted(served)
    assert from_steps(steps) == sequences
    assert judge(callback, GateConfig()) == []
    assert judge(callback, GateConfig(skip=["G9:missing_evidence"]), pins_of(callback)) == []


def pins_of(callback):
    """Pins that approve what an episode claims. Its tails come from the template, and not from its ids."""
    listed = {TAIL_IDS: callback.evidence.tails}
    for key, value, _ in own_claims(callback, callback.evidence):
        listed.setdefault(key, []).append(value)
    return Pins(listed)


def from_steps(steps):
    sequences = []
    for call in (step.model for step in steps if step.model):
        if call.trace == len(sequences):
            sequences.append([] if call.forked_from is None else sequences[call.forked_from][: call.shared_tokens])
        sequences[call.trace] += [*call.context_ids.tolist(), *call.sampled_ids.tolist()]
    return sequences
