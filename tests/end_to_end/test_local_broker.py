"""`kafka up` and `kafka down`, with work going on."""

import pytest

from rollbook.infra.local_kafka import free_port, missing_requirement
from tests.support.needs import unavailable
from tests.support.project import finish, wait_until

pytestmark = pytest.mark.kafka


def test_a_run_outlives_a_restart_of_its_broker(project, model):
    if reason := missing_requirement():
        unavailable(reason)
    address = f"127.0.0.1:{free_port()}"
    project.configure(kafka={"bootstrap": address}, concurrency=8)
    try:
        assert project.cli("kafka", "up").out == f"{address}\n"
        model.holds = lambda request: len(model.exchanges) >= 50
        running = project.start("run", project.tasks([{"prompt": "?"}] * 600), "--run", "run")
        wait_until(lambda: model.held)
        model.released.set()
        project.cli("kafka", "down")
        assert running.poll() is None
        project.cli("kafka", "up")
        assert "600 accepted" in finish(running)
        assert project.value("SELECT count(*) FROM stored.verdicts") == 600
    finally:
        project.cli("kafka", "down")
