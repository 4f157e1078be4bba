"""The configuration as `pprint` writes it, taken line by line so that other lines can be told from it."""

import ast
import re
import warnings
from typing import Any

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<text>'(?:[^'\\]|\\.)*+'|"(?=[^"]*')(?:[^"\\]|\\.)*+")  # Python uses double quotes only around a single one
        | (?P<number>-?(?:\d{1,400}(?:\.\d*)?(?:e[-+]?\d+)?|inf|nan)(?![\w.]))
        | (?P<word>None|True|False)\b
        | (?P<object>[A-Za-z_][\w.]{0,80}\([^()]{0,2000}\)|<[^<>]{1,200}>)  # such as a path, or a member of an enum
        | (?P<mark>[\[\]{}(),:])
    )""",
    re.VERBOSE | re.ASCII,
)
_ENTRY = re.compile(r"\s+'[^']*': ")
_WORDS = {"None": None, "True": True, "False": False}
_CLOSING = {"{": "}", "[": "]", "(": ")"}
_SECTIONS = ("algorithm", "data", "trainer")
_MOST_CHARACTERS = 2**22
_MOST_LEVELS = 50

_Token = tuple[str, str]  # its kind, which for a mark is the mark, and its text


class PrintedConfig:
    """Ray may break a line between any two tokens, so the grammar decides what belongs, and not the indentation."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.is_damaged = False
        self._tokens: list[_Token] = []
        self._open: list[str] = []  # closing brackets
        self._expected = "value"
        self._size = 0
        self._sections: set[str] = set()

    @property
    def is_verls(self) -> bool:
        return "actor_rollout_ref" in self._sections or len(self._sections.intersection(_SECTIONS)) > 1

    @property
    def is_whole(self) -> bool:
        return bool(self._tokens) and not self._open

    def take(self, text: str) -> bool:
        """Whether the line was its own."""
        if text.startswith("{") and self._tokens and self._tokens[-1][0] != ":":
            return False  # another dict, since this one's would be indented
        tokens, position = [], 0
        while token := _TOKEN.match(text, position):
            kind = token.lastgroup or ""
            tokens.append((token[kind] if kind == "mark" else kind, token[kind]))
            position = token.end()
        # Another writer's words may follow a whole entry, since the line feed is written apart from it.
        is_entry = _ENTRY.match(text) is not None
        is_readable = not text[position:].strip() or (is_entry and tokens[-1:] in ([(",", ",")], [("}", "}")]))
        self._size += position
        if is_readable and self._size <= _MOST_CHARACTERS and self._advance(tokens):
            return True
        self.is_damaged |= is_entry or self._size > _MOST_CHARACTERS
        return False

    def _advance(self, tokens: list[_Token]) -> bool:
        """Changes nothing unless every token is in its place."""
        still_open, expected, sections = self._open.copy(), self._expected, set()
        previous = self._tokens[-1][0] if self._tokens else ""
        for kind, text in tokens:
            if kind in _CLOSING and expected == "value" and len(still_open) < _MOST_LEVELS:
                still_open.append(_CLOSING[kind])
                expected = "key" if kind == "{" else "value"
            elif [kind] == still_open[-1:] and (expected == "," or previous in (",", *_CLOSING)):
                still_open.pop()
                expected = ","
            elif kind == expected and still_open:
                expected = "key" if kind == "," and still_open[-1] == "}" else "value"
            elif kind.isalpha() and expected in ("key", "value"):
                if expected == "key" and len(still_open) == 1:
                    sections.add(text[1:-1])
                expected = ":" if expected == "key" else ","
            elif not (kind == previous == "text" and expected == ","):  # a long string is written in parts
                return False
            previous = kind
        self._open, self._expected = still_open, expected
        self._tokens += tokens
        self._sections |= sections
        return True

    def value(self) -> dict[str, Any]:
        """Of a whole one. Tuples become lists, and other objects the text that stood for them."""
        levels: list[list[Any]] = [[]]
        parts: list[str] = []
        for kind, text in self._tokens:
            if kind == "text":
                parts.append(_unquoted(text))
                continue
            if parts:
                levels[-1].append("".join(parts))
                parts = []
            if kind in _CLOSING:
                levels.append([])
            elif kind in _CLOSING.values():
                items = levels.pop()
                levels[-1].append(dict(zip(items[::2], items[1::2], strict=True)) if kind == "}" else items)
            elif kind == "number":
                levels[-1].append(int(text) if text.lstrip("-").isdecimal() else float(text))
            elif kind.isalpha():
                levels[-1].append(_WORDS.get(text, text))
        config: dict[str, Any] = levels[0][0]
        return config


def _unquoted(text: str) -> str:
    if "\\" in text:
        try:
            with warnings.catch_warnings(action="ignore"):
                return str(ast.literal_eval(text))  # one string, by the pattern that found it
        except (SyntaxError, ValueError):
            pass
    return text[1:-1]
