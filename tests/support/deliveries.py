"""Small results in Polar's shape, and a receiver to post them to."""

import http.client
import json
from urllib.parse import urlsplit

# What a deployment without gsj's harness has no evidence for.
PLAIN_POLAR = {"polar": {"skip": ["G1", "G2:missing_evidence", "G3:missing_evidence", "G5", "G7"]}}


def result(session="s", task="t", metadata=None, **changes):
    trace = {
        "prompt_ids": [1, 2, 3],
        "response_ids": [4, 5, 6, 7],
        "loss_mask": [1, 1, 0, 1],
        "response_logprobs": [-0.5, -1.0, 0.0, -0.25],
        "prompt_messages": [{"role": "user", "content": f"What is {task}?"}],
        "response_messages": [{"role": "assistant", "content": "A ferry."}],
        "finish_reason": "stop",
        "reward": 1.0,
        **changes,
    }
    trajectory = {"status": "COMPLETED", "traces": [trace]}
    return {
        "session_id": session,
        "task_id": task,
        "status": "COMPLETED",
        "trajectory": trajectory,
        "metadata": metadata or {},
    }


def envelope(*results):
    return {"results": list(results)}


def counts(accepted, rejected=0):
    return 200, {"accepted": accepted, "rejected": rejected}


def post(url, body, query="", headers=None, method="POST"):
    """The status and the answer. A dict is sent as JSON, and an iterator in chunks."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=90)
    try:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, f"{parts.path}?{query}", data, headers or {})
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


def start_receiver(project, *arguments):
    """`serve` in a process of its own, and the address that it printed."""
    process = project.serve(*arguments, "--port", 0)
    return process, process.stdout.readline().strip()
