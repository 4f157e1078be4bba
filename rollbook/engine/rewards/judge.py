from typing import Any


def Judge(config: Any, part: Any) -> Any:
    raise NotImplementedError
