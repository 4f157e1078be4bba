"""Which text belongs to which tokens. A character may lie across several, so no token is decoded alone."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

Decode = Callable[[Sequence[int]], str]

_UNDECODED = "\ufffd"
_MARGINS = range(4, 8)  # tokens. A character has at most four bytes, so one of these ends on a whole one
_LONGEST_GUESS = 8  # tokens


class Piece(NamedTuple):
    """The tokens from `start` up to `end`. They have no text if the vocabulary lacks them."""

    start: int
    end: int
    text: str


def pieces_of(ids: Sequence[int], start: int, end: int, decode: Decode) -> Iterator[Piece]:
    """The shortest pieces that spell whole characters, and lie between `start` and `end`."""
    first, last = max(start - _MARGINS[0], 0), end + _MARGINS[0]
    if _UNDECODED in decode(ids[first:last]):  # with byte fallback, half a character spoils all the bytes beside it
        windows = ((max(start - before, 0), end + after) for before, after in product(_MARGINS, repeat=2))
        first, last = min(windows, key=lambda window: decode(ids[window[0] : window[1]]).count(_UNDECODED))
    for piece in _split(ids[first:last], decode):
        if start <= first + piece.start and first + piece.end <= end:
            yield Piece(first + piece.start, first + piece.end, piece.text)


def _split(ids: Sequence[int], decode: Decode) -> Iterator[Piece]:
    """Every text is a slice of the decoded whole. Decoding a few tokens after the piece before only finds its end."""
    whole = decode(ids)
    context = start = place = 0
    for end in range(1, len(ids) + 1):
        if end == len(ids):
            text = whole[place:]
        elif (waited := end - start) <= _LONGEST_GUESS:
            text = decode(ids[context:end])[len(decode(ids[context:start])) :]
        elif waited.bit_count() <= 2 and whole.startswith(so_far := decode(ids[:end])):  # ever more seldom
            text = so_far[place:]
        else:
            continue
        if whole.startswith(text, place):
            yield Piece(start, end, text)
            context, start, place = start if text else max(context, end - _LONGEST_GUESS), end, place + len(text)
