"""The reader has a learner. This one only counts its steps, and checks that it was given something to learn from."""

LEARNER = """
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


class Model:
    steps = 0

    def save_pretrained(self, folder):
        Path(folder).mkdir(exist_ok=True)
        save_file({"mark": np.float32([self.steps])}, f"{folder}/model.safetensors")


model = Model()


def step(tensors):
    assert tensors["loss_mask"].any()
    model.steps += 1
    return {"loss": 0.0}


def save(file, **state):
    Path(file).write_text(json.dumps(state))


def load(file):
    state = json.loads(Path(file).read_text())
    model.steps = state["version"]
    assert model.steps == 3
    return state
"""


def prepare(folder, request):
    (folder / "learner.py").write_text(LEARNER)
