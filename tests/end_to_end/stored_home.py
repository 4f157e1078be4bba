"""A small home with something of every stored kind, and all that can be read from it.

When the log's version is raised, `pytest tests/end_to_end/stored_home.py` stores its home. Stored ones never change.
"""

import hashlib
import json
import tarfile
from pathlib import Path

import rollbook
from rollbook.infra.log.base import FORMAT_VERSION, Entry
from rollbook.schemas.topics import Partition, Topic
from tests.support.checkpoints import checkpoint
from tests.support.project import finish, wait_until
from tests.support.records import append
from tests.support.scripted import call, refusal, script
from tests.support.tiny_tokenizer import decode

OWN_CODE = """
class Game:
    def reset(self): return "Go."
    def step(self, action): return "More.", len(action), action == "stop"

def centred(episodes): return [each.reward - 0.5 for each in episodes]
"""
AGENTS = {
    "reader": {"tools": ["search_case", "write"], "group_reward": "stored_code:centred"},
    "player": {"env": "stored_code:Game", "reward": ["env", {"kind": "judge", "model": "judge", "rubric": "Good?"}]},
}
SEARCHING = script(call("search_case", query="captain"), call("write", path="out/a.txt", content="kept"), "Marta")
ROWS = [
    {
        "id": "ferry",
        "prompt": SEARCHING,
        "case_id": "ferry",
        "timestep": 2,
        "answer": "marta",
        "metadata": {"n": 2**70},
    },
    {"id": "game", "prompt": script("a", "stop"), "agent": "player"},
    {"id": "held-out", "prompt": "?", "case_id": "held-out", "timestep": 1, "answer": "hello"},
    {"id": "failing", "prompt": "fail"},
    {"id": "invalid", "prompt": ""},
]
RUNS = "finished", "training", "training-eval"
ARCHIVE = "archive/rollbook.yaml"


def configure(project, model):
    (project.folder / "stored_code.py").write_text(OWN_CODE)
    model.routes["/v1/chat/completions"] = lambda _: (
        200,
        {"choices": [{"message": {"content": "SCORE: 9"}, "finish_reason": "stop"}]},
    )
    follow = model.respond
    model.respond = lambda request: refusal(400, "no") if "fail" in decode(request["prompt"]) else follow(request)
    project.configure(agents=AGENTS, models={"judge": {"name": "judge", "url": model.url}})


def read_whole(project):
    views = [row["name"] for row in project.sql("SHOW TABLES")]
    blobs = [path for kind in ("artifacts", "weights") for path in (project.config.home / kind).rglob("*")]
    with rollbook.connect(project.folder / ARCHIVE) as book:
        archived = book.sql("SELECT episode_id, reward FROM episodes ORDER BY ALL").to_pylist()
    return {
        "views": {view: project.sql(f"FROM {view} ORDER BY ALL") for view in views},
        "exports": {run: project.exported(run, "--all") for run in RUNS},
        "blobs": {
            str(path.relative_to(project.config.home)): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in sorted(blobs)
            if path.is_file()
        },
        "archived": archived,
    }


def _train_halfway(project):
    server = project.serve()
    with rollbook.connect(project.file) as book:
        rows = [{"id": f"t{n}", "prompt": f"#{n}", "answer": "hello"} for n in range(4)]
        book.submit(rows, run="training", agent="reader", samples=2, shuffle=True, max_staleness=0)
        batches, served = book.subscribe("training", order="task", settings={"rate": 0.1}), []
        for version in (1, 2):
            served.append(batch := next(batches))
            batches.commit(batch, metrics={"loss": 1 / version})
            book.publish_policy("training", version, checkpoint(project.folder / "weights", version))
            state = batches.state_dict() if version == 1 else state  # noqa: F821
        book.collect(rows[:1], run="training-eval", policy="training", agent="reader", key="v2")
    append(project, Entry(Partition(Topic.TASKS, 0), None, b"no task"))
    wait_until(lambda: project.sql("FROM dead_letters"))
    server.terminate()
    finish(server)
    return {"checkpoint": state, "fingerprints": [batch.fingerprint for batch in served]}


def test_store_this_versions_home(project, model, monkeypatch):
    monkeypatch.chdir(project.folder)
    configure(project, model)
    reading = project.tasks(ROWS).name, "--skip-invalid"
    project.cli("pins", "approve", *reading, "--pins", "pins.json")
    for run in ("pruned", "finished"):
        project.cli("run", *reading, "--run", run, "-n", 2, "--pins", "pins.json")
    project.cli("prune", "pruned", "--to", Path(ARCHIVE).parent)
    project.configure(agents=AGENTS | {"reader": AGENTS["reader"] | {"reward": "exact"}})
    project.cli("regrade", "finished", "--pins", "pins.json")
    project.configure(agents=AGENTS)
    with rollbook.connect(project.file) as book:
        list(book.subscribe("finished", groups_per_batch=8))
    as_read = _train_halfway(project) | read_whole(project)
    assert [view for view, rows in as_read["views"].items() if not rows] == ["abandoned_steps"]
    Path("as-read.json").write_text(json.dumps(as_read))

    def portable(member):  # the script for DuckDB has this folder's path, and is written again when it is missing
        return (
            None if member.name.endswith("views.sql") else member.replace(uid=0, gid=0, uname="", gname="", deep=False)
        )

    with tarfile.open(Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz"), "x:xz") as archive:
        for name in (".rollbook", "archive", "pins.json", "tasks.jsonl", "as-read.json"):
            archive.add(name, filter=portable)
