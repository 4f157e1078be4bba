"""`step:N - key:value - key:value`, which may be wrapped, or cut, at any character."""

import re
from collections.abc import Iterable

from rollbook.audit.verl.lines import Piece

_SEPARATOR = " - "
_HEAD = re.compile(r"(?<![\w/])step: ?(\d{1,18})(?= -(?: |$)| ?$)", re.ASCII)
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[Nn]a[Nn]|[Ii]nf(?:inity)?)|True|False"
_VALUE = re.compile(
    rf" ?(?:({_NUMBER})|np\.(True|False)_|[\w.]{{1,30}}\(\[?['\"]?({_NUMBER})['\"]?\]?(?:, ?[^()]{{0,200}})?\))",
    re.ASCII,
)
_DEVICE = re.compile(r"device='\w+:\d+'")
_TRUTH = {"True": 1.0, "False": 0.0}
_REST_OF_NUMBER = re.compile(r"[\d.eE+-]{1,30}")
_ROUNDED = re.compile(r":-?\d+\.\d{3}$")
_LONGEST_PAIR = 2000
# Behind unknown words, it takes this many to tell verl's line from a model's or a user's mention of one.
_UNMISTAKABLE = 8


def _pair(text: str) -> tuple[str, float] | None:
    key, _, written = (_DEVICE.sub("device", text) if text.endswith(")") else text).rpartition(":")
    if not key or len(text) > _LONGEST_PAIR or not (value := _VALUE.fullmatch(written)):
        return None
    number = value[1] or value[2] or value[3]
    return key.strip(), _TRUTH[number] if number in _TRUTH else float(number)


def _parts(text: str) -> list[str]:
    return [part.strip() for part in f"{text.rstrip()} ".split(_SEPARATOR)]


def _begins_with_a_metric(text: str) -> bool:
    pair = _pair(_parts(text)[0])
    return pair is not None and "/" in pair[0] and " " not in pair[0]


class StepLine:
    """Its last pair is held back until `close`, since the next line may go on with it."""

    def __init__(self, piece: Piece, head: re.Match[str]) -> None:
        self.line, self.process, self.step = piece.line, piece.process, int(head[1])
        self.metrics: dict[str, float] = {}
        self.is_rounded = True  # to three decimals, as verl did until 0.4
        self.is_cut = False
        self.ending = ""  # its last pair, as written
        self.last_key = ""  # if its value has no closing bracket, and so may be the start of a longer one
        self._is_mid_line = piece.may_be_quoted or bool(piece.text[: head.start()].strip(" \t\ufffd"))
        self._start_of_key = ""
        self._extend(piece, piece.text[head.end() :])

    @classmethod
    def at(cls, piece: Piece) -> "StepLine | None":
        head = _HEAD.search(piece.text)
        return head and cls(piece, head)

    def goes_on_with(self, piece: Piece) -> bool:
        """Ray repeats the tag where it splits a line. A terminal does not, but then nothing comes between."""
        is_next = piece.line <= self._last.line + 1
        if piece.process != self.process and (piece.process or not is_next):
            return False
        text, tail = piece.text.strip(), self._tail
        if _HEAD.match(text) and not tail.endswith("global_"):
            return False
        first, *more = _parts(text)
        if text.startswith("- "):
            fits, joint = _begins_with_a_metric(text[2:]), " "
        elif _pair(tail) and not _REST_OF_NUMBER.fullmatch(first):
            fits, joint = _begins_with_a_metric(text), _SEPARATOR
        elif _pair(tail + first):
            fits, joint = is_next or bool(more), ""
        else:
            fits, joint = is_next and not _pair(tail) and " " not in text, ""
        if fits:
            self._extend(piece, tail + joint + text if tail else _SEPARATOR + text.removeprefix("- "))
        return fits

    def close(self) -> bool:
        """Whether it is a line of metrics, or the start of one that was cut off."""
        tail = self.ending = self._tail
        if not _pair(tail) and (remark := re.match(r"(\S+:\S+)\s", tail)):
            tail = remark[1]
        elif _pair(tail) and not tail.endswith(")"):
            is_surely_whole = self.is_rounded and len(self.metrics) > 1 and _ROUNDED.search(tail)
            if not self._last.ended and not is_surely_whole:
                tail = ""
        if pair := _pair(tail):
            self.last_key = "" if tail.endswith(")") else self._start_of_key + pair[0]
            self._take([tail])
        self.is_cut = pair is None and (not self._last.ended or not re.search(r":[A-Z\['\"]", tail))
        if not self.metrics:
            return not self._last.ended and not self._is_mid_line
        enough = _UNMISTAKABLE if self._is_mid_line else 1
        return len(self.metrics) >= enough and any("/" in key for key in self.metrics)

    def _extend(self, piece: Piece, text: str) -> None:
        *whole, tail = _parts(text)
        self._take(whole)
        self._tail, self._last = tail[: _LONGEST_PAIR + 1], piece

    def _take(self, parts: Iterable[str]) -> None:
        for part in parts:
            if pair := _pair(part):
                self.metrics[self._start_of_key + pair[0]] = pair[1]
                self.is_rounded = self.is_rounded and _ROUNDED.search(part) is not None
                self._start_of_key = ""
            elif ":" not in part and "/" in self._start_of_key + part and len(self._start_of_key) < _LONGEST_PAIR:
                self._start_of_key += part + _SEPARATOR  # a data source's name may hold one
            else:
                self._start_of_key = ""
