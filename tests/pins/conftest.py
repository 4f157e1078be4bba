import json

import pytest

from rollbook.pins.files import read_pins
from tests.support.needs import shared_data


@pytest.fixture
def clean():
    """A real result that gsj accepts: two turns, at timestep 12."""
    return json.loads(shared_data("gsj/traces/clean.json").read_text())


@pytest.fixture
def gsj_pins():
    return read_pins(shared_data("gsj/pins.gsj.json"))
