import json
import os
import subprocess
import sys
from argparse import Namespace
from collections import namedtuple
from dataclasses import make_dataclass
from pathlib import Path
from types import SimpleNamespace

import pydantic
import pytest

from rollbook.schemas.dotted_settings import flatten, settings_json
from tests.support.needs import unavailable

WITH_HYDRA = """
import json, sys
from omegaconf import OmegaConf
from rollbook.schemas.dotted_settings import flatten, settings_json

config = OmegaConf.create(json.loads(sys.argv[1]))
print(json.dumps([flatten(config), flatten(json.loads(settings_json(config)))]))
"""


@pytest.mark.parametrize(
    "section",
    [
        dict,
        Namespace,
        SimpleNamespace,
        namedtuple("Hub", ["repo", "hf_token"]),
        make_dataclass("Hub", ["repo", "hf_token"]),
        make_dataclass("Hub", ["repo", "hf_token"], slots=True),
        pydantic.create_model("Hub", repo=str, hf_token=str),
    ],
)
def test_a_section_has_its_own_keys_and_hides_its_secrets_whichever_class_holds_it(section):
    hub, recorded = section(repo="mine", hf_token="hunter2"), {"repo": "mine", "hf_token": "(hidden)"}
    assert json.loads(settings_json({"hub": hub, "more": [hub]})) == {"hub": recorded, "more": [recorded]}
    assert flatten({"hub": hub}) == {"hub.repo": "mine", "hub.hf_token": "hunter2"}


@pytest.mark.parametrize("prefix", ["x", "x."])
def test_a_prefix_is_joined_by_one_dot(prefix):
    assert flatten({"a": {"b": 1}}, prefix) == {"x.a.b": 1}


@pytest.mark.parametrize(
    ("config", "flat"),
    [
        ({"lr": 1, "a": {"lr": "${lr}", "path": "???"}}, {"lr": 1, "a.lr": 1, "a.path": "???"}),
        ({"lr": 1, "a": {"lr": "${gone}", "list": ["???"]}}, {"lr": 1, "a.lr": "${gone}", "a.list": ["???"]}),
    ],
)
def test_hydras_configuration_is_read_with_its_gaps(config, flat):
    if not (folder := Path(sys.prefix) / "verl").exists():
        unavailable("verl, which brings OmegaConf, is not installed. Run: make verl")
    command = [sys.executable, "-c", WITH_HYDRA, json.dumps(config)]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(folder)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [flat, flat]
