from typing import Any


def SimulatedUsers(config: Any, name: str) -> Any:
    raise NotImplementedError
