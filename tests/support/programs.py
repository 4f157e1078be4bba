"""For tests of agents that are programs."""

import shutil

from rollbook.engine.agents.programs.mounts import INSTALLED
from tests.support.needs import unavailable
from tests.support.scripted import follow_script, script
from tests.support.tiny_tokenizer import decode, encode

FERRY = {"case_id": "ferry", "timestep": 2}


def installed(name):
    """The release that `make agents` pins, whatever else is on the PATH."""
    return shutil.which(name, path=INSTALLED / name / "bin") or unavailable(
        f"{name} is not installed; run: make agents"
    )


def say_in_order(model, *turns):
    """Whatever the prompts are, for agents that drop a turn or whose prompt cannot hold a script."""

    def respond(request):
        turn = turns[min(len(model.exchanges), len(turns) - 1)]
        return follow_script({**request, "prompt": encode(script(turn) + "<|im_start|>assistant")})

    model.respond = respond


def prompts(model):
    return [decode(request["prompt"]) for request, _ in model.exchanges]


def assert_token_exact(model, traces):
    """Each request is a prefix of a trace, where its answer follows, and nothing else is trainable."""
    wanted = [[0] * len(trace["loss_mask"]) for trace in traces]
    for request, body in model.exchanges:
        [choice], start = body["choices"], len(request["prompt"])
        whole = request["prompt"] + choice["token_ids"]
        at = next(n for n, t in enumerate(traces) if [*t["prompt_ids"], *t["response_ids"]][: len(whole)] == whole)
        span = slice(start - len(traces[at]["prompt_ids"]), len(whole) - len(traces[at]["prompt_ids"]))
        assert list(traces[at]["response_logprobs"][span]) == choice["logprobs"]["token_logprobs"]
        wanted[at][span] = [1] * len(choice["token_ids"])
    assert [list(trace["loss_mask"]) for trace in traces] == wanted


def ending(callback):
    return callback.outcome.end_reason, callback.outcome.reward
