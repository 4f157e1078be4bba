"""What `rollbook doctor` says of one of the other `models`. It asks it one short question."""

import asyncio
from collections.abc import Iterator

from rollbook.engine.backends.checks import Check
from rollbook.engine.other_models.client import CallFailed, ChatClient
from rollbook.schemas.config import Config

_SECONDS = 30.0


def examine_model(config: Config, key: str) -> Iterator[Check]:
    if not (users := [name for name in config.agents if key in config.models_of(name)]):
        yield Check("", None, "no agent uses it", "Name it in an agent's `user`, or in a reward of kind `judge`")
        return
    client = ChatClient(config, key)
    client.settings = client.settings.model_copy(update={"timeout": min(client.settings.timeout, _SECONDS)})
    try:
        asyncio.run(client.complete([{"role": "user", "content": "Say OK, and nothing else."}], seed=0))
    except CallFailed as failure:
        yield Check("", False, f"it {failure}", f"Start its server, or correct `models.{key}`")
    else:
        yield Check("", True, f"{client.settings.name} answers, for {', '.join(users)}")
