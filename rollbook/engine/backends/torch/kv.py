"""The keys and values of one sequence, and a cache of those of finished sequences."""

from typing import Self

import numpy as np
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
        filled = self.tensors[slot][:, :, : len(self.ids) + new.shape[2]]
        filled[:, :, len(self.ids) :] = new
        return filled

    def fork(self, length: int, capacity: int) -> Self:
        """A copy of the first `length` tokens."""
        fork = type(self)(capacity)
        for slot, tensor in self.tensors.items():
            fork.write(slot, tensor[:, :, :length])
        fork.ids = self.ids[:length].copy()
        return fork


class PrefixCache:
    """Holds at most `capacity` tokens, and drops the least recently used store first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.stores: list[KVStore] = []

    def resize(self, capacity: int) -> None:
        if capacity < self.capacity:
            while sum(store.capacity for store in self.stores) > capacity:
                self.stores.pop(0)
        self.capacity = capacity

    def touch(self, store: KVStore) -> None:
        if store in self.stores:
            self.stores.remove(store)
            self.stores.append(store)

    def keep(self, store: KVStore) -> None:
        length = min(len(store.ids), self.capacity)
        # An episode's latest turn makes its earlier ones redundant.
        self.stores = [old for old in self.stores if common_prefix(old.ids, store.ids) < len(old.ids)]
        excess = sum(old.capacity for old in self.stores) + length - self.capacity
        while excess > 0:
            excess -= self.stores.pop(0).capacity
        self.stores.append(store if length == store.capacity else store.fork(length, length))
