"""Top logprobs and routed experts for the scripted model, spelt as a live vLLM 0.32 spells them."""

import base64
import io

import numpy as np

LAYERS = 3


def likeliest(token, logprob, count):
    """Ids and logprobs. The sampled token is the second of them if its id is even, and else not among them."""
    others = [(token + 1 + rank, logprob / (rank + 2)) for rank in reversed(range(count))]
    if token % 2 == 0:
        others = [
            others[0],
            (token, logprob),
            *((each, logprob - rank) for rank, (each, _) in enumerate(others[2:], 1)),
        ]
    return others[:count]


def routes(ids):
    """Two experts in each layer, which depend on the token and its place."""
    first = np.add.outer(np.asarray(ids) + np.arange(len(ids)), np.arange(LAYERS)) % 200
    return np.stack([first, first + 1], -1).astype(np.uint8)


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return base64.b64encode(file.getvalue()).decode()


def add_extras(request, choice, routes_experts):
    ids, logprobs = choice["token_ids"], choice["logprobs"]
    if count := request["logprobs"]:
        spelt = "token_id:{}" if request.get("return_tokens_as_token_ids") else "word{}"
        rows = [[pair, *likeliest(*pair, count)] for pair in zip(ids, logprobs["token_logprobs"], strict=True)]
        logprobs.setdefault("top_logprobs", [{spelt.format(token): value for token, value in row} for row in rows])
    if routes_experts:
        read = routes([*request["prompt"], *ids[:-1]])
        choice.setdefault("routed_experts", as_npy(read[request.get("routed_experts_prompt_start", 0) :]))


def assert_extras_follow_the_tokens(trace, count):
    """Of an exported trace."""
    rows = zip(trace["response_ids"], trace["response_logprobs"], trace["loss_mask"], strict=True)
    expected = [likeliest(token, logprob, count) if sampled else [(0, 0)] * count for token, logprob, sampled in rows]
    assert np.array_equal(trace["top_ids"], np.array(expected)[..., 0])
    assert np.array_equal(np.float32(trace["top_logprobs"]), np.float32(expected)[..., 1])
    assert np.array_equal(trace["routed_experts"], routes([*trace["prompt_ids"], *trace["response_ids"][:-1]]))
