"""One episode's earlier responses, for `previous_response_id` and `item_reference`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rollbook.engine.dialects.wire import encode
from rollbook.engine.gateway.conversation import Message

MAX_STORED_BYTES = 32 << 20
_NODE_BYTES = 300


@dataclass(slots=True)
class _Node:
    message: Message
    parent: int | None  # a position, not a reference, so that there is no cycle to wait for the collector
    children: list[int] = field(default_factory=list)


class ResponseStore:
    """Conversations are paths in a tree, so a history that is sent whole each turn is kept once."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._nodes: list[_Node] = []
        self._roots: list[int] = []
        self._ends: dict[str, int | None] = {}
        self._items: dict[str, tuple[Message, str]] = {}
        self._bytes = 0

    def keep(self, response_id: str, conversation: Sequence[Message], items: Mapping[str, Message]) -> None:
        """`items` are the pieces of the response, by item id and by call id. A full store starts again, empty."""
        if self._bytes > MAX_STORED_BYTES:
            self._forget()
        for item_id, piece in items.items():
            self._items[item_id] = (piece, response_id)
            self._bytes += _size(piece)
        parent, children = None, self._roots
        for message in conversation:
            for position in reversed(children):
                if self._nodes[position].message == message:
                    break
            else:
                position = len(self._nodes)
                children.append(position)
                self._nodes.append(_Node(message, parent))
                self._bytes += _size(message)
            parent, children = position, self._nodes[position].children
        self._ends[response_id] = parent

    def conversation(self, response_id: str) -> list[Message]:
        """Up to and with this response; empty if it is not kept."""
        messages, position = [], self._ends.get(response_id)
        while position is not None:
            messages.append(self._nodes[position].message)
            position = self._nodes[position].parent
        return messages[::-1]

    def item(self, item_id: str) -> tuple[Message | None, str]:
        """A piece of a response, and that response's id."""
        return self._items.get(item_id, (None, ""))


def _size(message: Message) -> int:
    return _NODE_BYTES + len(encode(message))
