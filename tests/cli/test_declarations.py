"""What holds for every command, read from the parser, so that a new one cannot differ."""

import re
import shlex
from argparse import SUPPRESS
from importlib import import_module
from pathlib import Path

import pytest

from rollbook.cli.main import main
from rollbook.cli.parsers import values
from rollbook.cli.parsers.parser import commands_under
from rollbook.cli.parsers.tree import SECTIONS, build_parser, command_parsers
from rollbook.cli.serving import monitoring
from rollbook.schemas.config import Config
from rollbook.schemas.events import base, runs
from rollbook.schemas.rows import native
from tests.support.commands import run_command

PARSERS = command_parsers(build_parser())
ARGUMENTS = [(name, action) for name, parser in PARSERS.items() for action in parser._actions]
# They serve until they are stopped, or what they print is a tour or a script.
WITHOUT_JSON = {"serve", "mcp serve", "service", "demo", "completion"}

every_command = pytest.mark.parametrize("name", PARSERS)


def words_of(example):
    program, *words = shlex.split(example.partition(" > ")[0])
    assert program == "rollbook"
    return words


def parsed(*words):
    return build_parser().parse_args(words)


def refusal(capsys, *words):
    printed = run_command(capsys, *words, status=2)
    assert printed.out == ""
    return re.fullmatch(r"error: (.*)\. See `rollbook[a-z ]* --help`\n", printed.err)[1]


def label(name, action):
    return f"{name} {[*action.option_strings, action.metavar][0]}"


@every_command
def test_help_shows_examples_that_parse_as_that_command(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*name.split(), "--help"])
    shown, examples = capsys.readouterr().out, PARSERS[name].examples
    assert shown.startswith(f"usage: rollbook {name} ") and examples
    for example in examples:
        assert f"\n  {example}\n" in shown
        assert parsed(*words_of(example)).command == f"rollbook {name}"


def test_every_handler_is_there_and_every_summary_fits_a_line():
    for command in (command for section in SECTIONS for command in section.commands):
        module, _, function = command.handler.partition(":")
        assert callable(getattr(import_module(f"rollbook.cli.{module}"), function))
        assert re.fullmatch(r"[A-Z].{9,74}[^.]", command.summary)


def test_every_command_with_a_result_takes_json():
    assert {name for name, parser in PARSERS.items() if "--json" not in parser._option_string_actions} == WITHOUT_JSON


def test_config_is_taken_before_and_after_any_command():
    for parser in PARSERS.values():
        words = words_of(parser.examples[0])
        assert str(parsed("--config", "x", *words).config) == str(parsed(*words, "--config", "x").config) == "x"


def test_every_argument_has_help_that_words_its_default_one_way():
    for name, action in ARGUMENTS:
        assert action.help and not action.help.endswith("."), label(name, action)
        if action.help is not SUPPRESS:
            assert not re.search(r"(?<!\()default:|\(default[^:]|by default", action.help), label(name, action)
            if action.nargs != 0 and action.default not in (None, SUPPRESS, []):
                said = f"{action.default:g}" if isinstance(action.default, float) else action.default
                assert action.help.endswith(f"(default: {said})"), label(name, action)


def test_what_is_written_goes_where_o_says():
    for name, action in ARGUMENTS:
        if {"-o", "--output", "--out"} & {*action.option_strings}:
            assert action.option_strings[:2] == ["-o", "--output"], name
    assert str(parsed("policy", "export", "--name", "P", "--out", "x").output) == "x"
    assert str(parsed("prune", "r", "--to", "x").output) == "x"


def test_a_run_is_named_with_or_without_its_flag():
    takers = [name for name, action in ARGUMENTS if action.metavar == "RUN"]
    assert {"export", "seal", "report", "audit fidelity"} <= {*takers}
    for name in takers:
        words = [*name.split(), *(["-o", "x"] if name == "export" else [])]
        for arguments in (parsed(*words, "r"), parsed(*words, "--run", "r"), parsed(*words[:2], *words[2:], "--run=r")):
            assert (getattr(arguments, "runs", None) or [arguments.run]) == ["r"]


BAD_VALUES = {
    "N": ["x", "-1", "1.5", "", str(2**63)],
    "S": ["x", "-1", "1.5", "", str(2**63)],
    "X": ["x", "nan", "inf", ""],
    "SECONDS": ["x", "0", "nan", "inf"],
    "PORT": ["http", "-1", "65536"],
    "HOST": ["", "[]"],
    "FILE": [""],
}


@every_command
def test_a_bad_value_is_refused_in_one_wording_before_any_work(name, capsys):
    words = words_of(PARSERS[name].examples[0])
    for action in PARSERS[name]._actions:
        assert action.type not in (int, float), f"{label(name, action)} should take its type from `values`"
        is_checked = action.option_strings and action.dest != "monitoring_host"
        for bad in BAD_VALUES.get(action.metavar, []) if is_checked else []:
            said = refusal(capsys, *words, f"{action.option_strings[-1]}={bad}")
            assert re.fullmatch(rf"{'/'.join(action.option_strings)} must be an? .+, not {re.escape(repr(bad))}", said)


def test_an_empty_folder_is_the_current_one():
    folders = [(name, action) for name, action in ARGUMENTS if action.metavar in ("FOLDER", "SOURCE")]
    assert {"init", "corpus build", "prune"} <= {name for name, _ in folders}
    for name, action in folders:
        assert action.type("") == Path(), label(name, action)


def test_an_empty_monitoring_host_is_the_configured_one():
    arguments = parsed("serve", "--monitoring-host", "", "--monitoring-port", "0")
    with monitoring._listener(Config(), arguments) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize(("text", "read"), [(" 3", 3), ("+3", 3), ("1_000", 1000), ("2024-03-31", "2024-03-31")])
def test_a_timestep_is_a_number_wherever_python_reads_one(text, read):
    assert parsed("corpus", "search", "ferry", text, "fog").timestep == read


def test_the_parsers_limits_are_the_librarys():
    ours = values.MAX_SAMPLES, values.MAX_EPOCHS, values.MAX_REPLACEMENTS, values.MAX_STALENESS
    assert ours == (base.MAX_SAMPLES, native.MAX_EPOCHS, runs.MAX_REPLACEMENTS, runs.MAX_STALENESS)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("sumbit", "there is no command 'sumbit' (did you mean 'submit'?)"),
        ("corpus biuld", "there is no command 'biuld' (did you mean 'build'?)"),
        ("import x", "there is no command 'import' (did you mean 'corpus import' or 'kafka import'?)"),
        ("zzz", "there is no command 'zzz'"),
        ("submit f --rnu r", "there is no flag '--rnu' (did you mean '--run'?)"),
        ("status --js", "there is no flag '--js' (did you mean '--json'?)"),
        ("submit f", "missing --run"),
        ("seal", "missing RUN"),
        ("seal a b", "'b' is not expected here"),
        ("seal a --run b", "--run cannot be given with RUN"),
        ("serve --port", "--port needs a value"),
        ("serve x", "ROLE must be one of scheduler, engine, validator, batcher, ledger, receiver, not 'x'"),
        ("export r -o f --format csv", "--format must be one of jsonl, parquet, polar, not 'csv'"),
    ],
)
def test_a_slip_gets_one_line(line, said, capsys):
    assert refusal(capsys, *line.split()) == said


def test_a_value_may_begin_like_a_flag():
    assert parsed("sql", "-- a note\nFROM runs").query == "-- a note\nFROM runs"
    assert parsed("seal", "--", "--odd").run == "--odd"


@pytest.mark.parametrize("family", ["", *(family for section in SECTIONS for family in section.families)])
def test_without_a_command_it_lists_them(family, capsys):
    root, printed = build_parser(), run_command(capsys, *family.split(), status=2)
    names = [*commands_under(commands_under(root)[family] if family else root)]
    assert re.findall(r"^  ([a-z]+)  +[A-Z]", printed.err, re.MULTILINE) == names
    assert printed.out == "" and (family or names[:3] == ["demo", "init", "doctor"])
