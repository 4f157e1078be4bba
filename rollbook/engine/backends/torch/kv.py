"""The keys and values of one sequence."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def common_prefix(a: NDArray[np.int32], b: NDArray[np.int32]) -> int:
    size = min(len(a), len(b))
    differs = a[:size] != b[:size]
    return int(differs.argmax()) if differs.any() else size


class KVStore:
    """Room for `capacity` tokens, of which the model has read `ids`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.ids: NDArray[np.int32] = np.empty(0, np.int32)
        self.tensors: dict[tuple[int, str], Tensor] = {}  # each is [1, heads, capacity, head size]

    def write(self, slot: tuple[int, str], new: Tensor) -> Tensor:
        """Put `new` after `ids` and return everything up to its end. Writing again overwrites, so steps can retry."""
        if slot not in self.tensors:
            self.tensors[slot] = new.new_empty(1, new.shape[1], self.capacity, new.shape[3])
        tensor, start, count = self.tensors[slot], len(self.ids), new.shape[2]
        tensor.narrow(2, start, count).copy_(new)
        return tensor.narrow(2, 0, start + count)

    def fork(self, length: int, capacity: int) -> Self:
        """A copy of the first `length` tokens."""
        return self.joined([(self, length)], capacity)

    def cut(self, start: int, end: int) -> Self:
        """A copy of these tokens, with no room for more."""
        part = type(self)(end - start)
        for slot, tensor in self.tensors.items():
            part.write(slot, tensor[:, :, start:end])
        part.ids = self.ids[start:end].copy()
        return part

    @classmethod
    def joined(cls, parts: list[tuple["KVStore", int]], capacity: int) -> Self:
        """A copy of so many of the first tokens of each store, one after another."""
        whole = cls(capacity)
        for slot in parts[0][0].tensors if parts else ():
            pieces = [store.tensors[slot][:, :, :length] for store, length in parts]
            whole.write(slot, torch.cat(pieces, 2) if len(pieces) > 1 else pieces[0])
        whole.ids = np.concatenate([whole.ids, *(store.ids[:length] for store, length in parts)])
        return whole
