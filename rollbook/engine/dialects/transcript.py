"""Putting an assistant's turn together again, where a dialect lets it come back in pieces."""

from dataclasses import dataclass, field

from rollbook.engine.gateway.conversation import Call, Message


@dataclass(slots=True)
class _Turn:
    index: int
    origin: str
    content: str = ""
    thoughts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


class Transcript:
    def __init__(self, earlier: list[Message]) -> None:
        self._messages = earlier
        self._turn: _Turn | None = None

    def add(self, message: Message, origin: str = "") -> None:
        """`origin` is the answer that an assistant's piece came from, where that is known."""
        if message.role != "assistant":
            if message.role != "tool":
                self._end_turn()
            self._messages.append(message)
            return
        turn = self._turn
        if turn is None or not self._continues(turn, message, origin):
            self._end_turn()
            turn = self._turn = _Turn(len(self._messages), origin)
            self._messages.append(message)
        turn.origin = turn.origin or origin
        turn.content += message.content
        turn.thoughts.append(message.reasoning)
        turn.calls += message.calls

    @property
    def awaiting_text(self) -> str:
        """The origin of the turn that may yet get its text."""
        return self._turn.origin if self._turn and not self._turn.content else ""

    def finish(self) -> list[Message]:
        self._end_turn()
        return self._messages

    def _continues(self, turn: _Turn, piece: Message, origin: str) -> bool:
        if turn.content and piece.content:
            return False
        if origin and turn.origin:  # also across results, since many agents put each one right after its call
            return origin == turn.origin
        # A turn is reasoning, text and calls, in that order. What breaks the order begins another.
        out_of_order = (piece.reasoning and (turn.content or turn.calls)) or (piece.content and turn.calls)
        return turn.index == len(self._messages) - 1 and not out_of_order

    def _end_turn(self) -> None:
        turn, self._turn = self._turn, None
        if turn is not None and len(turn.thoughts) > 1:
            self._messages[turn.index] = Message("assistant", turn.content, "".join(turn.thoughts), tuple(turn.calls))
