"""The events' page is complete, and its producer works."""

import re
import shlex
import subprocess

import pytest

from rollbook.infra.local_kafka.jars import java_environment
from rollbook.schemas.events import EVENTS, Event, RunEvent, Struct
from rollbook.schemas.topics import Topic
from scripts.reference.docstrings import attribute_docstrings, own_docstring
from scripts.reference.pages import events
from tests.support.kafka_tools import kafka_tool
from tests.support.project import wait_until


def is_ours(struct):
    return struct.__module__.startswith("rollbook.")  # other tests define their own


def test_every_topic_event_and_part_is_explained():
    shown = [*EVENTS, *events.event_parts()]
    bases = {Struct, Event, RunEvent}
    assert {*shown} == {struct for base in bases for struct in base.__subclasses__() if is_ours(struct)} - bases
    assert [struct.__name__ for struct in shown if not own_docstring(struct)] == []
    assert attribute_docstrings(Topic).keys() == Topic.__members__.keys()


@pytest.mark.kafka
@pytest.mark.slow
def test_kafkas_own_producer_publishes_a_task_by_the_pages_command(project, kafka_settings, tmp_path):
    project.configure(**kafka_settings)
    bootstrap, prefix = kafka_settings["kafka"].values()
    script = tmp_path / "kafka-console-producer.sh"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(kafka_tool("ConsoleProducer", tmp_path))} "$@"\n')
    script.chmod(0o755)
    [command] = re.findall(r"```sh\n(.*?)```", events.page(), re.DOTALL)
    command = command.replace("127.0.0.1:9092", bootstrap).replace("rollbook.tasks", f"{prefix}.tasks")
    environment = java_environment()
    environment["PATH"] = f"{tmp_path}:{environment['PATH']}"

    project.serve()
    subprocess.run(command, shell=True, check=True, env=environment)
    wait_until(lambda: project.value("SELECT count(*) FROM episodes"))
    project.cli("seal", "live")

    wait_until(lambda: project.value("SELECT state FROM runs") == "finished")
    assert project.sql("SELECT run, seed, episodes, accepted, prompt FROM runs JOIN tasks USING (run)") == [
        {"run": "live", "seed": 0, "episodes": 1, "accepted": 1, "prompt": "Hello?"}
    ]
