"""The commands that look after a log, and those that set up a shell and an editor."""

from argparse import ArgumentParser
from pathlib import Path

from rollbook.cli.parsers.declaring import Section
from rollbook.cli.parsers.flags import add_run
from rollbook.cli.parsers.values import whole

section = Section("Set up and maintain")
section.families["kafka"] = "Run a local Apache Kafka, or move the embedded log to a cluster"


@section.command(
    "kafka up",
    "upkeep.kafka:up",
    "Start a local Apache Kafka under `home`, and print its address",
    "rollbook kafka up",
)
def _up(command: ArgumentParser) -> None:
    summary = "the port to listen on (default: that of `kafka.bootstrap` if it is local, else 9092)"
    command.add_argument("--port", type=whole(1, 65535), metavar="PORT", help=summary)


@section.command("kafka down", "upkeep.kafka:down", "Stop the local Kafka, and keep its data", "rollbook kafka down")
def _down(command: ArgumentParser) -> None: ...


@section.command(
    "kafka import",
    "upkeep.importing:import_",
    "Copy the embedded log into the configured Kafka, and verify it",
    "rollbook kafka import",
    details="Stop servers and trainers first. The embedded log stays as it was.",
)
def _import(command: ArgumentParser) -> None: ...


@section.command(
    "prune",
    "upkeep.prune:prune",
    "Archive a finished or cancelled run, and then remove it",
    "rollbook prune grpo-43 -o archives/grpo-43",
    details="The archive is a small home: give its rollbook.yaml to any command as --config.",
)
def _prune(command: ArgumentParser) -> None:
    add_run(command)
    summary = "a new folder for the archive (default: one under `home`/archives)"
    command.add_argument("-o", "--output", "--to", type=Path, metavar="FOLDER", help=summary)
    summary = "even if a trainer group has not finished with it; that trainer then gets an error"
    command.add_argument("--force", action="store_true", help=summary)


@section.command(
    "completion",
    "tooling:completion",
    "Print a script that completes these commands in a shell",
    "rollbook completion bash > ~/.local/share/bash-completion/completions/rollbook",
    "rollbook completion zsh > ~/.zfunc/_rollbook",
    "rollbook completion fish > ~/.config/fish/completions/rollbook.fish",
    details="Make the folder if it is not there. For zsh, it must be in `fpath` before `compinit` runs.",
    json=None,
)
def _completion(command: ArgumentParser) -> None:
    command.add_argument("shell", choices=("bash", "zsh", "fish"), metavar="SHELL", help="bash, zsh or fish")


@section.command(
    "schema",
    "tooling:schema",
    "Print the JSON Schema of rollbook.yaml, for an editor",
    "rollbook schema > rollbook.schema.json",
    json="changes nothing, since the schema is JSON",
)
def _schema(command: ArgumentParser) -> None: ...
