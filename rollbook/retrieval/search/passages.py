"""Cutting a text into passages, which are what a hit shows, and a passage into sentences."""

import re
from collections.abc import Iterator

PASSAGE_CHARACTERS = 600
_OVERLAP = 50
_SHORTEST_SENTENCE = 25  # less is mostly an abbreviation, a heading or a number in a list

_SENTENCE_END = re.compile(r"[.!?\u0964\u061f][\"')\u201c\u201d]?\s+|[\u3002\uff01\uff1f]\s*|\n(?=\s*[-*#|>\d])")
_SPACE = re.compile(r"\s+")


def passages(text: str) -> Iterator[str]:
    """Whole paragraphs where they fit, so that a hit is short enough for a prompt and still reads well."""
    passage = ""
    for paragraph in re.split(r"\n\s*\n", text.strip()):
        for piece in pieces(paragraph, PASSAGE_CHARACTERS):
            if passage and len(passage) + 2 + len(piece) > PASSAGE_CHARACTERS:
                yield passage
                passage = ""
            passage = f"{passage}\n\n{piece}" if passage else piece
    if passage:
        yield passage


def pieces(text: str, limit: int) -> Iterator[str]:
    """Of at most `limit` characters, cut after a sentence if possible, else between words."""
    start = 0
    while len(text) - start > limit:
        window = (text, start + limit // 4, start + limit)
        breaks = list(_SENTENCE_END.finditer(*window)) or list(_SPACE.finditer(*window))
        end = breaks[-1].end() if breaks else start + limit
        if piece := text[start:end].strip():
            yield piece
        # Without spaces the cut may fall inside a word, so the next piece repeats this one's end.
        start = end if breaks else end - min(_OVERLAP, limit // 4)
    if piece := text[start:].strip():
        yield piece


def sentences(passage: str) -> list[str]:
    found = []
    for paragraph in passage.split("\n\n"):
        start = 0
        for end in _SENTENCE_END.finditer(paragraph):
            if len(paragraph[start : end.end()].encode()) >= _SHORTEST_SENTENCE:
                found.append(paragraph[start : end.end()].strip())
                start = end.end()
        found.append(paragraph[start:].strip())
    return [sentence for sentence in found if sentence]
