"""What makes a subscription a torch `IterableDataset`, without importing torch."""

import sys
from typing import Any, NoReturn, Self

from rollbook.schemas.errors import InputError

_ONE_PROCESS = (
    "a subscription stays in the process that made it, so give its DataLoader num_workers=0. To read in several "
    "processes, subscribe in each, with `rank` and `world_size`"
)


def _from_torch(name: str) -> Any:
    """None until somebody else has imported it."""
    return getattr(sys.modules.get("torch.utils.data"), name, None)


class TorchIterable:
    """A base for a class with `__next__`, which leaves `__iter__` to this one."""

    @property  # type: ignore[misc]
    def __class__(self) -> type[Self]:
        """`isinstance` reads this before it decides, which is in time even if torch came after the subscription."""
        if (dataset := _from_torch("IterableDataset")) is not None:
            dataset.register(TorchIterable)
        return type(self)

    def __iter__(self) -> Self:
        if (worker_info := _from_torch("get_worker_info")) is not None and worker_info() is not None:
            raise InputError(_ONE_PROCESS)
        return self

    def __reduce__(self) -> NoReturn:
        """Workers that are spawned get their dataset by pickle."""
        raise InputError(f"{_ONE_PROCESS}. For a checkpoint, save its `state_dict()`")
