"""The reader has a run on the embedded log, and a broker. This one needs no login: test_secured_broker.py has those."""

import yaml

from tests.support.commands import run_command
from tests.support.scripted import MODEL


def prepare(folder, request):
    model = {"name": MODEL, "backend": "vllm", "urls": [request.getfixturevalue("model").url], "tokenizer": "tokenizer"}
    settings = yaml.safe_load((folder / "rollbook.yaml").read_text()) | {"model": model, "search": {"mode": "lexical"}}
    (laptop := folder / "laptop.yaml").write_text(yaml.safe_dump(settings))
    run_command(request.getfixturevalue("capfd"), "run", folder / "tasks.jsonl", "--run", "first", "--config", laptop)
    return request.getfixturevalue("kafka_settings")
