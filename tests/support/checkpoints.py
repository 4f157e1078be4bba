"""Folders of weights, for a model server that never reads them."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file


def checkpoint(folder, mark, adapter=False):
    folder.mkdir(parents=True, exist_ok=True)
    save_file({"mark": np.float32([mark])}, folder / f"{'adapter_' if adapter else ''}model.safetensors")
    if adapter:
        (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    return folder


def mark_in(folder):
    """0 for anything that is no checkpoint, such as the name of the model as it started."""
    return next((int(load_file(file)["mark"][0]) for file in Path(folder).glob("*.safetensors")), 0)
