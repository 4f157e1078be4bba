"""Resuming with the torch back end, whose cache dies with its worker. It runs on a GPU where there is one."""

import json

from tests.engine.backends.torch.test_torch_backend import save_model
from tests.support.modules import write_module
from tests.support.project import finish
from tests.support.tiny_tokenizer import TOKENIZER

AGENT = """
    import os, signal
    from pathlib import Path

    class Asker:
        def run(self, episode):
            messages = episode.messages
            for turn in range(5):
                messages += [episode.chat(messages, []), {"role": "user", "content": "Go on."}]
                if turn == 3 and Path("die").exists():
                    Path("die").unlink()
                    os.kill(os.getpid(), signal.SIGKILL)
"""


def sampled_ids(project, run):
    episodes = sorted(project.exported(run), key=lambda episode: episode["sample"])
    return [[trace["response_ids"] for trace in episode["traces"]] for episode in episodes]


def test_resumed_episodes_have_the_tokens_of_undisturbed_ones_and_the_models_own_logprobs(project):
    save_model(project.folder / "tokenizer", vocab_size=TOKENIZER.get_vocab_size())
    agent = {"kind": f"{write_module(project, AGENT)}:Asker"}
    model = {"name": "tokenizer", "dtype": "float32"}
    project.configure(model=model, agents={"reader": agent}, sampling={"max_tokens": 6})
    tasks = project.tasks([{"prompt": "Who?"}])
    project.cli("run", tasks, "--run", "calm", "-n", 4)
    (project.folder / "die").touch()
    finish(project.start("run", tasks, "--run", "killed", "-n", 4))

    assert project.value("SELECT sum(replayed_calls) FROM episodes WHERE run = 'killed'") > 0
    resumed = sampled_ids(project, "killed")
    assert len(resumed) == 4 and resumed == sampled_ids(project, "calm")
    report = json.loads(project.cli("audit", "fidelity", "killed", "--json").out)
    assert report["tokens"] == project.value("SELECT sum(sampled_tokens) FROM episodes WHERE run = 'killed'")
    assert report["max"] < 1e-4
