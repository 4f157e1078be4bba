"""What can be checked of every page without running it."""

import ast
import json
import re
import shlex
import subprocess

import jsonschema
import pytest
import yaml

from rollbook.cli.main import build_parser
from rollbook.schemas.config import Config
from tests.docs.markdown import PAGES, ROOT, blocks, name_of, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def leads_somewhere(link, start):
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_its_links_lead_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', prose(page))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_pages_that_messages_and_comments_name_exist():
    files = subprocess.check_output(["git", "ls-files", "-z", ":!*.md", ":!*.xz", ":!tests"], cwd=ROOT, text=True)
    texts = [(ROOT / file).read_text(errors="replace") for file in files.split("\0") if (ROOT / file).is_file()]
    named = {link for text in texts for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", text)}
    assert named and [link for link in named if not leads_somewhere(link, ROOT / "README.md")] == []


def test_every_page_can_be_reached_from_the_readme():
    linked = {(ROOT / link).resolve() for link in re.findall(r"\]\(([^)#\s]+)", prose(ROOT / "README.md"))}
    assert [name_of(page) for page in ROOT.glob("docs/**/*.md") if page.resolve() not in linked] == []


def commands_in(text):
    """The arguments of each `rollbook` that starts a line, or follows an operator."""
    for found in re.finditer(
        r"(?:^|&& |\| )(?:\w+=\S+ )*rollbook ((?:\"[^\"]*\"|'[^']*'|\\\n|[^\n#&|;<>])*)", text, re.M
    ):
        yield shlex.split(found[1].replace("\\\n", " "))


@each_page
def test_its_commands_code_and_settings_are_well_formed(page):
    schema = jsonschema.Draft7Validator(json.loads((ROOT / "rollbook/schemas/rollbook.schema.json").read_text()))
    for block in blocks(page):
        if block.language == "sh":
            for words in commands_in(block.text):
                try:
                    build_parser().parse_args(words)
                except SystemExit as leaving:
                    assert leaving.code == 0, f"line {block.line}: {words}"
        elif block.language == "python":
            ast.parse(block.text)
        elif block.language == "yaml" and block.title in (None, "rollbook.yaml"):
            settings = yaml.safe_load(block.text)
            if isinstance(settings, dict) and settings.keys() & Config.model_fields.keys():
                part = {"frozen": "agent.json"} | settings  # which lets it leave out required keys
                assert [error.message[:200] for error in schema.iter_errors(part)] == [], f"line {block.line}"


def test_the_files_that_the_contributors_page_names_exist():
    named = re.findall(r"`(\w+/[\w/.]+)`", prose(ROOT / "docs/contributing.md"))
    assert len(named) > 20
    assert [name for name in named if not (ROOT / name).exists() and not (ROOT / "rollbook" / name).exists()] == []


def test_every_invariants_test_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/architecture.md").read_text()))
    written = {name for path in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert len(named) >= 9 and named <= written
