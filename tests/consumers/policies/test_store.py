import json
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from rollbook.consumers.policies.store import WeightStore
from rollbook.schemas.errors import InputError
from tests.support.checkpoints import checkpoint

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"


@pytest.fixture
def store(tmp_path):
    store = WeightStore(tmp_path / "home", "log", "../policy")
    store.folder.mkdir(parents=True)
    return store


def index(*shards):
    return json.dumps({"weight_map": {f"w{number}": shard for number, shard in enumerate(shards)}}).encode()


def header(**about):
    text = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | about}).encode()
    return len(text).to_bytes(8, "little") + text + bytes(4)


def test_only_what_a_sampler_needs_is_copied_and_hashed(store, tmp_path):
    source = tmp_path / "step"
    source.mkdir()
    files = {INDEX: index("a.safetensors", "b.safetensors"), "config.json": b"{}"}
    files |= dict.fromkeys(["a.safetensors", "b.safetensors"], header())
    for name, content in (files | {"optimizer.pt": b"?", "stale.safetensors": b"?"}).items():
        (source / name).write_bytes(content)
    weights_hash, is_adapter = store.add(source, "v1")
    assert {path.name: path.read_bytes() for path in (store.folder / "v1").iterdir()} == files and not is_adapter
    listed = subprocess.check_output("sha256sum * | sha256sum", shell=True, cwd=store.folder / "v1", text=True)
    assert weights_hash == listed.split()[0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "has no model.safetensors"),
        ({"pytorch_model.bin": b""}, "Pickled weights are never read"),
        ({WHOLE: b""}, "no header"),
        ({WHOLE: b"version https://git-lfs.github.com/spec/v1"}, "no header"),
        ({WHOLE: header()[:-1]}, "its header accounts for"),
        ({WHOLE: header(shape=[2])}, "does not fit"),
        ({WHOLE: header(data_offsets=None)}, "not a whole safetensors file"),
        ({WHOLE: header(shape=[1e999])}, "not a whole safetensors file"),
        ({WHOLE: (2).to_bytes(8, "little") + b"[]"}, "not a whole safetensors file"),
        ({WHOLE: (2).to_bytes(8, "little") + b"{}"}, "no tensors"),
        ({INDEX: index("a.safetensors", "b.safetensors"), "a.safetensors": header()}, "lacks 'b.safetensors'"),
        ({INDEX: index("../a.safetensors")}, "lacks '../a.safetensors'"),
        ({INDEX: index("a.bin"), "a.bin": b""}, "weight_map should"),
        ({INDEX: b"\xff{"}, "is not JSON"),
        ({INDEX: index("a.safetensors"), "a.safetensors": header(), WHOLE: header()}, "has both"),
        ({"adapter_model.safetensors": header(), WHOLE: header()}, "has both"),
        ({"adapter_model.safetensors": header()}, "no adapter_config.json"),
        ({"adapter_model.safetensors": header(), "adapter_config.json": b'{"peft_type": "IA3"}'}, "only LORA"),
    ],
)
def test_a_bad_folder_is_refused_by_name_and_leaves_no_copy(store, tmp_path, files, cause):
    source = tmp_path / "step"
    source.mkdir()
    for name, content in files.items():
        (source / name).write_bytes(content)
    with pytest.raises(InputError, match=f"^{source}.*{cause}"):
        store.add(source, "v1")
    assert not list(store.folder.iterdir())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_values_that_are_not_finite_are_found_in_every_type(store, tmp_path, dtype):
    def add(last):
        tensors = {"ints": torch.full([3], -1), "w": torch.tensor([0, 1e-7, last], dtype=dtype)}
        save_file(tensors, checkpoint(tmp_path / "step", 0) / WHOLE)
        return store.add(tmp_path / "step", "v1")

    for bad in (np.nan, np.inf, -np.inf):
        with pytest.raises(InputError, match="'w' has values that are not finite"):
            add(bad)
    add(torch.finfo(dtype).min)
