"""The tables of codes and reasons have what the source spells, no more and no less."""

import ast
import re
from pathlib import Path

from rollbook.pins.approved import GATE_OF, TAIL_IDS, Pins
from rollbook.pins.findings import CODES, code_of
from rollbook.schemas.events import CANCELLED
from rollbook.schemas.sections.gates import SKIPPABLE
from scripts.reference import reasons

PACKAGE = Path(__file__).parents[2] / "rollbook"


def source_of(*patterns):
    files = [file for pattern in patterns for file in PACKAGE.glob(pattern)]
    return [file.read_text() for file in files if file != PACKAGE / "pins" / "findings.py"]


def spelt(pattern, *files):
    """The quoted words in what `pattern` captures."""
    found = [text for source in source_of(*files) for text in re.findall(pattern, source, re.MULTILINE)]
    return {word for text in found for word in re.findall(r'"([a-z_]+)"', text)}


def test_every_code_that_a_gate_gives_is_in_the_table():
    nodes = [node for text in source_of("pins/**/*.py", "consumers/judging/*.py") for node in ast.walk(ast.parse(text))]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    given = {code_of(text) for text in texts if re.match(r"[A-Z]+\d+:", text)}
    given |= {code_of(finding) for key in GATE_OF.keys() - {TAIL_IDS} for finding in Pins({}).unapproved(key, "?")}
    assert given == CODES.keys()
    assert {*map(code_of, SKIPPABLE)} <= CODES.keys()


def test_every_end_reason_is_explained():
    failures = spelt(r'^(?:    end_reason|CANCELLED|NOT_DELIVERED) = (".*?")', "**/*.py")
    failures |= spelt(r"^_FAILURES.* = (.*)", "pins/received.py")
    assert failures == reasons.FAILED.keys()
    ends = spelt(r"(?:\bEnding\(|\bMove\(|\breason=|^Ended = )(.*?)(?:\) if |$)", "engine/**/*.py")
    ends |= spelt(r"cause: Literal(\[.*?\])", "engine/gateway/*.py") - {"invalid", *failures}  # the gateway's refusals
    ends |= spelt(r'return ("\w+"), f?"', "engine/robot/programs.py")
    assert ends == reasons.GRADED.keys()


def test_every_reason_for_leaving_an_episode_out_is_explained():
    given = spelt(r"(?:\.dropped\(|\.flaw or |return .* else )(.*)", "consumers/batching/groups.py")
    given |= spelt(r"\.dropped(\(.*?\))", "consumers/**/*.py")
    assert given | {CANCELLED} == reasons.LEFT_OUT.keys()
