import pytest

from rollbook.engine.backends.vllm import backend as vllm
from rollbook.engine.backends.vllm import preflight, weights
from tests.support.scripted import ScriptedModel


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(vllm, "RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(vllm, "FULL_SECONDS", 0.002)
    monkeypatch.setattr(vllm, "WATCH_SECONDS", 0.02)
    monkeypatch.setattr(preflight, "BUSY_DELAYS", (0, 0))
    monkeypatch.setattr(weights, "POLL_SECONDS", 0.02)


@pytest.fixture
def pair():
    made = ScriptedModel(), ScriptedModel()
    yield made
    for each in made:
        each.close()
