"""The manual's pages, and their fenced blocks."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/README.md"), *ROOT.glob("examples/*/R*.md")]
)
FENCED = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    line: int
    language: str
    title: str | None  # the file that it is
    marks: list[str]
    text: str


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    text = page.read_text()
    for found in FENCED.finditer(text):
        language, *marks = shlex.split(found[2]) or [""]
        title = next((mark.removeprefix("title=") for mark in marks if mark.startswith("title=")), None)
        body = re.sub(rf"^{found[1]}", "", found[3], flags=re.MULTILINE)
        yield Block(text.count("\n", 0, found.start()) + 1, language, title, marks, body)


def prose(page):
    return FENCED.sub("", page.read_text())
