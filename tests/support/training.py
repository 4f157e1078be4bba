"""A scripted model for trainers' tests: what it says depends on the sample and on the weights, as a real one's does."""

import re

from rollbook.schemas.identity import call_seed, episode_seed
from tests.support.checkpoints import checkpoint, mark_in
from tests.support.modules import write_module
from tests.support.scripted import follow_script, refusal, script
from tests.support.tiny_tokenizer import decode, encode

_REWARD = "def reward(submission):\n    return float(submission.reply.split()[0])\n"
_MOST_SAMPLES = 16


def rows(count, first=0):
    return [{"id": f"t{n}", "prompt": f"#t{n}#", "agent": "reader"} for n in range(first, first + count)]


def task_of(request):
    return re.search("#(.+?)#", decode(request["prompt"]))[1]


def sample_of(request):
    """In the first epoch of a run with the default seed, and otherwise None."""
    task = task_of(request)
    return next((n for n in range(_MOST_SAMPLES) if call_seed(episode_seed(0, task, n), 0) == request["seed"]), None)


def task_ids(batch):
    return [group[0].task_id for group in batch.groups]


def mark_of(episode):
    """Of the weights that sampled it."""
    return int(re.search(r"under (\d+)", decode(episode.traces[0].response_ids))[1])


class Gym:
    """`says(task, sample)` gives an episode's reward, or "crash" for its grader, "error" or "garbage" for the model."""

    def __init__(self, project, model):
        self.says = lambda task, sample: None  # a reward that follows from the seed
        self._project = project
        self._model = model
        model.respond = self._respond
        self.configure()

    def configure(self, **agent):
        reward = f"{write_module(self._project, _REWARD)}:reward"
        self._project.configure(agents={"reader": {"tools": [], "reward": reward, **agent}})

    def publish(self, book, version, policy="run"):
        book.publish_policy(policy, version, checkpoint(self._project.folder / "weights", version))

    def _respond(self, request):
        said = self.says(task_of(request), sample_of(request))
        if said == "error":
            return refusal(400, "the model is out of order")
        reward = request["seed"] % 2 if said in (None, "garbage") else said
        reply = f"{reward} from {request['seed'] % 10**6} under {mark_in(self._model.weights)}"
        status, body = follow_script(request | {"prompt": encode(script(reply))})
        if said == "garbage":
            body["choices"][0]["logprobs"]["token_logprobs"][0] = -9999
        return status, body
