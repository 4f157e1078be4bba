"""The reader has two results of a Polar without gsj's harness, and the URL that its tasks would call."""

import json

from rollbook.infra.ports import free_port
from tests.support.deliveries import envelope, result

TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is that?"}]
MERGED = {
    "chains_total": 1,
    "chains_reconstructed_truncated": 0,
    "raw_completions_total": 2,
    "completions_total": 2,
    "completions_merged": 2,
}


def prepare(folder, request):
    results = [result(f"s{n}", "q-17", reward=float(n), prompt_messages=MESSAGES, tools=TOOLS) for n in range(2)]
    for each in results:
        each["trajectory"]["metadata"] = {"reconstruction_stats": MERGED}
    (folder / "results.json").write_text(json.dumps(envelope(*results)))
    port = free_port()
    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.setenv("CALLBACK_URL", f"http://127.0.0.1:{port}/callbacks/session_result?run=grpo&samples=2")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return {"receiver": {"port": port}}
