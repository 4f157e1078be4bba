"""A small trained run with a bit of everything, whose numbers can be worked out on paper.

`grpo-43` has six tasks of two samples, two tasks to a batch, each batch sampled from the version that trains on it.
An episode's reward is its sample's number plus its version. But t0 earns nothing, and t3's second sample fails.
t1 reads a file that is not there, and t2 leaves an artifact.
"""

import rollbook
from rollbook.schemas.identity import call_seed, episode_seed
from tests.support.checkpoints import mark_in
from tests.support.scripted import call, follow_script, script
from tests.support.tiny_tokenizer import decode, encode
from tests.support.training import rows, task_of

_CALLS = {"t1": call("read", path="nowhere"), "t2": call("write", path="out/note", content="hello")}

# It writes and merges far more often than a real server does.
_HASTY_SERVER = """
import sys
from rollbook.cli.main import main
from rollbook.consumers.ledger import manifest, retired, segments, writer

segments.MERGE_FROM, writer._FLUSH_SECONDS = 2, 0.02
manifest.FINAL_FROM_BYTES, retired.GRACE_SECONDS = map(float, sys.argv[1:])
main(["serve"])
"""


def serve_hastily(project, final_from_bytes=2**20, grace_seconds=3600):
    process = project.python("-c", _HASTY_SERVER, final_from_bytes, grace_seconds)
    while not (line := process.stderr.readline()).startswith("Serving"):
        assert line, "serve ended before it was ready"
    return process


def study(project, gym, model):
    """Its server has ended when it returns."""
    _script(gym, model)
    server = serve_hastily(project)
    with rollbook.connect(project.file) as book:
        book.submit([*rows(6), {"id": "bad"}], run="grpo-43", samples=2, max_staleness=0, skip_invalid=True)
        _train(book, gym)
    server.terminate()
    server.wait()
    project.configure(sampling={"temperature": 0.5})
    with rollbook.connect(project.file) as book:
        book.submit(rows(6), run="grpo-44", samples=2, seed=44)
        book.subscribe("grpo-44", settings={"lr": 0.2, "clip": 0.2})


def _script(gym, model):
    def says(task, sample):
        version = mark_in(model.weights)
        if task in ("t8", "t9"):  # for eval: t8 is solved from version 1, and t9 from version 2
            return int(version > int(task[1]) - 8)
        return 0 if task == "t0" else "error" if (task, sample) == ("t3", 1) else sample + version

    def respond(request):
        task = task_of(request)
        if task in _CALLS:
            is_first = decode(request["prompt"]).count("<|im_start|>assistant") == 1
            said = _CALLS[task] if is_first else f"{says(task, _sample_in(request))} it is"
            return follow_script(request | {"prompt": encode(script(said))})
        return answer(request)

    answer, model.respond, gym.says = model.respond, respond, says
    gym.configure(tools=["read", "write"])


def _sample_in(request):
    """Of a second turn."""
    return next(n for n in range(2) if call_seed(episode_seed(0, task_of(request), n), 1) == request["seed"])


def _train(book, gym):
    def commit(batch, update):
        batches.commit(batch, update=update, metrics={"clip_fraction": update / 10})

    batches = book.subscribe("grpo-43", groups_per_batch=2, order="task", timeout=90, settings={"lr": 0.1, "clip": 0.2})
    for update in range(3):
        checkpoint = batches.state_dict()
        commit(batch := next(batches), update)
        if update == 1:  # it is restored, and trains on that batch again
            batches.load_state_dict(checkpoint)
            commit(next(batches), update)
        book.collect(rows(2, first=8), policy="grpo-43", samples=2, timeout=90)
        gym.publish(book, update + 1, "grpo-43")
    commit(batch, 3)
    assert list(batches) == []
