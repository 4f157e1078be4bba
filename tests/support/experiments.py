"""Experiments on the scripted model, trained by a loop that only commits, and their audits."""

import json
from itertools import islice
from unittest.mock import ANY

import rollbook
from tests.support.training import rows


def sample(project, run, *options, tasks=8):
    project.cli("run", project.tasks(rows(tasks)), "--run", run, *options)


def train(project, run, metrics=lambda update: {}, updates=None, **subscription):
    with rollbook.connect(project.file) as book:
        batches = book.subscribe(run, order="task", **subscription)
        for update, batch in enumerate(islice(batches, updates)):
            batches.commit(batch, update=update, metrics=metrics(update))


def audit(project, *arguments, status=0):
    return json.loads(project.cli("audit", "runs", *arguments, "--json", status=status).out)


def answers(project, claims, *arguments):
    (path := project.folder / "claims.yaml").write_text("".join(f"- {claim}\n" for claim in claims))
    printed = project.cli("audit", "runs", *arguments, "--claims", path, "--json", status=ANY)
    return [each["answer"] for each in json.loads(printed.out)["stats"]["claims"]]


def raised(report):
    """What is more than information, as (level, check, tag)."""
    return [(each["level"], each["check"], each["tag"]) for each in report["findings"] if each["level"] != "info"]


def lacking(report, check):
    return " ".join(each["reason"] for each in report["no_evidence"] if each["check"] == check)
