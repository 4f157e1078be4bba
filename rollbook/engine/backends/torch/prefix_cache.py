"""The keys and values of finished sequences, as a tree in which a prefix that several share is held once."""

from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rollbook.engine.backends.torch.kv import KVStore, common_prefix

_Branches = dict[int, "_Node"]  # by their first id


@dataclass(eq=False, slots=True)
class _Node:
    stretch: KVStore  # the tokens that follow its parent's
    branches: _Branches = field(default_factory=dict)


class PrefixCache:
    """Holds at most `capacity` tokens, and drops the least recently used leaf first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.tokens = 0
        self._roots: _Branches = {}
        # Where each node hangs. A node always comes before its parent, so the first one is a leaf.
        self._by_use: OrderedDict[_Node, _Branches] = OrderedDict()

    def resize(self, capacity: int) -> None:
        self.capacity = capacity
        self._shrink_to(capacity)

    def clear(self) -> None:
        self._shrink_to(0)

    def known(self, ids: NDArray[np.int32]) -> int:
        """How many of the first of `ids` it holds."""
        return sum(shared for _, shared in self._path(ids))

    def fork(self, ids: NDArray[np.int32], capacity: int) -> KVStore:
        """A store that has read as many of `ids` as are known."""
        path = self._path(ids)
        self._touch([node for node, _ in path])
        return KVStore.joined([(node.stretch, shared) for node, shared in path], capacity)

    def keep(self, store: KVStore) -> None:
        """Copies what is new in it. If a copy fails for lack of memory, the cache is still sound."""
        ids = store.ids[: self.capacity]
        path = self._path(ids)
        nodes, known = [node for node, _ in path], sum(shared for _, shared in path)
        if known < len(ids):
            if path and path[-1][1] < len(nodes[-1].stretch.ids):
                nodes[-1] = self._split(*path[-1])
            self._touch(nodes)
            self._shrink_to(self.capacity - (len(ids) - known))
            leaf = _Node(store.cut(known, len(ids)))
            self._hang(leaf, nodes[-1].branches if nodes else self._roots)
            self.tokens += len(ids) - known
            nodes.append(leaf)
        self._touch(nodes)

    def _path(self, ids: NDArray[np.int32]) -> list[tuple[_Node, int]]:
        """Each node on the way, with the number of its tokens that match. Only the last can match in part."""
        path, branches = [], self._roots
        while len(ids) and (node := branches.get(int(ids[0]))):
            shared = common_prefix(node.stretch.ids, ids)
            path.append((node, shared))
            if shared < len(node.stretch.ids):
                break
            ids, branches = ids[shared:], node.branches
        return path

    def _split(self, node: _Node, length: int) -> _Node:
        """Gives its new parent. Both parts are copies, since a view would keep the other's memory after an eviction."""
        whole = node.stretch
        parent, node.stretch = _Node(whole.cut(0, length)), whole.cut(length, len(whole.ids))
        self._hang(parent, self._by_use[node])
        self._hang(node, parent.branches)
        return parent

    def _hang(self, node: _Node, branches: _Branches) -> None:
        branches[int(node.stretch.ids[0])] = node
        self._by_use[node] = branches

    def _touch(self, nodes: list[_Node]) -> None:
        for node in reversed(nodes):
            self._by_use.move_to_end(node)

    def _shrink_to(self, tokens: int) -> None:
        while self.tokens > tokens:
            leaf, branches = self._by_use.popitem(last=False)
            del branches[int(leaf.stretch.ids[0])]
            self.tokens -= len(leaf.stretch.ids)
