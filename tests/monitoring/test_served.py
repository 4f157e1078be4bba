"""A real `serve`, watched from outside."""

import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import rollbook
from tests.support.project import finish, wait_until
from tests.support.scraping import Scrape, get
from tests.support.scripted import call, follow_script, refusal, script
from tests.support.tiny_tokenizer import decode

ROOT = Path(__file__).parents[2]


def names_in(path):
    return set(re.findall(r"\brollbook_[a-z_]+", (ROOT / path).read_text()))


@pytest.mark.kafka
def test_metrics_health_logs_and_status_tell_what_the_ledger_does(project, kafka_settings, model):
    project.configure(**kafka_settings, concurrency=3, drain_seconds=200, monitoring={"port": 0, "lag_seconds": 0.2})
    server, lines = project.start("serve", "--log-format", "json"), []
    while not lines or not lines[-1]["message"].startswith("Serving"):
        lines.append(json.loads(server.stderr.readline()))
    [url] = [found[0] for line in lines if (found := re.search(r"http://.*/metrics", line["message"]))]
    wait_until(lambda: get(url, "/readyz")[0] == 200)

    def scraped(condition):
        return wait_until(lambda: (scrape := Scrape.of(url)) and condition(scrape) and scrape)

    model.holds = lambda request: True
    model.respond = lambda request: follow_script(request) if "SAY" in decode(request["prompt"]) else refusal(400, "no")
    prompts = [script(call("write", path="a", content="b"), call("made_up"), "done"), "refused"]
    project.cli("submit", project.tasks([{"prompt": prompt} for prompt in prompts]), "--run", "run", "-n", 4)
    busy = scraped(lambda scrape: scrape.total("episodes_in_flight") == 3 and scrape.total("lag_episodes") == 8)
    project.configure(home="elsewhere")  # from here on, commands have only Kafka in common with the server
    watch = project.start("status", "--watch", 0.5, "--json")

    def frame():
        found = json.loads(watch.stdout.readline())
        return {row["role"]: (row["live"], row["lag"]) for row in found["roles"]}, found["runs"][0]["pending"]

    assert frame()[0]["engine"] == (1, 8)
    model.released.set()
    idle = {"scheduler": (1, 0), "engine": (1, 0), "validator": (1, 0), "batcher": (1, None)}
    wait_until(lambda: frame() == (idle, 0))
    watch.send_signal(signal.SIGINT)
    finish(watch)

    with rollbook.connect(project.file) as book:
        batches = len([*book.subscribe("run", group="trainer", groups_per_batch=1)])  # and commits none
    scraped(lambda scrape: scrape.by("lag_batches", "run", "group") == {("run", "trainer"): batches})
    done = scraped(lambda scrape: scrape.total("verdicts_total") == 8 and scrape.total("lag_offsets") == 0)
    assert done.by("lag_offsets", "role").keys() == {"scheduler", "engine", "validator", "ledger"} and batches
    assert done.total("lag_episodes") == done.total("episodes_in_flight") == 0
    episodes = project.sql("FROM episodes")
    assert done.by("verdicts_total", "verdict", "end_reason") == {
        ("accepted", "answered"): 4,
        ("quarantined", "model_error"): 4,
    }
    findings = project.sql("SELECT code, count(DISTINCT episode_id) AS count FROM findings GROUP BY ALL")
    assert done.by("findings_total", "code") == {row["code"]: row["count"] for row in findings}
    assert done.total("tokens_total", kind="sampled") == sum(episode["sampled_tokens"] for episode in episodes)
    assert done.total("model_call_seconds_count") == 12
    assert done.by("tool_call_seconds_count", "tool") == {"write": 4, "(other)": 4}
    served = {re.sub(r"_(bucket|count|sum)$", "", sample.name) for sample in busy.samples + done.samples}
    served = {name for name in served if name.startswith("rollbook_") and not name.endswith("_created")}
    assert {name.removesuffix("_bucket") for name in names_in("docs/how-to/operate.md")} == served
    assert names_in("deploy/kubernetes/scaling.yaml") <= served

    model.released.clear()
    project.cli("submit", project.tasks([{"prompt": "?"}]), "--run", "last")
    scraped(lambda scrape: scrape.total("run_episodes_in_flight", run="last"))
    server.terminate()
    wait_until(lambda: get(url, "/readyz") == (503, "draining\n"))
    model.released.set()
    lines = [*map(json.loads, server.stderr)]
    assert server.wait() == 0
    judged = [line for line in lines if line.get("run") == "run" and line["role"] == "validator"]
    assert sorted(line["episode_id"] for line in judged) == sorted(episode["episode_id"] for episode in episodes)


def test_a_taken_port_stops_serve_before_the_model_is_asked_and_says_so_in_json(project, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        project.configure(monitoring={"port": taken.getsockname()[1], "log_format": "json"})
        server = project.start("serve")
        [line] = map(json.loads, server.communicate(timeout=240)[1].splitlines())
    assert (server.returncode, line["level"], model.probes) == (2, "error", [])
    assert "Address already in use" in line["message"]


def test_nothing_is_loaded_for_monitoring_unless_it_is_on_and_libraries_log_json_too():
    program = """
import logging, sys, warnings
import rollbook.cli.serving.serve
from rollbook.cli.main import _log_to_stderr
from rollbook.infra.structured_logs import about, log_as_json
assert "prometheus_client" not in sys.modules
_log_to_stderr()
log_as_json()
with about(role="engine"), about(run="a\\nb\\ud800", episode="e"):
    logging.getLogger("aiokafka").error("theirs", exc_info=KeyError("k"))
warnings.warn("old")
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr
    theirs, warning = map(json.loads, printed.splitlines())
    assert (theirs["role"], theirs["run"], theirs["episode_id"]) == ("engine", "a\nb\ud800", "e")
    assert "KeyError" in theirs["exception"] and "old" in warning["message"] and "run" not in warning
