import pytest

from rollbook.engine.other_models import client
from tests.support.chat_server import ChatServer


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.setattr(client, "FIRST_DELAY", 0.0001)
    with ChatServer() as server:
        yield server


@pytest.fixture
def configure(project, chat):
    """With `user=True` or `judge=True`, or more of their settings."""

    def configure(user=None, judge=None, agent=(), **model):
        settings = dict(agent)
        if user:
            settings["user"] = {"model": "other", "prompt": "Be a customer."} | ({} if user is True else user)
        if judge:
            settings["reward"] = {"kind": "judge", "model": "other", "rubric": "Kind?"} | (
                {} if judge is True else judge
            )
        project.configure(models={"other": {"name": "big", "url": chat.url, **model}}, agents={"reader": settings})

    return configure
