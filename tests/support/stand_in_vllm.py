"""Stands in for `vllm serve`: a scripted model, and a child that ignores SIGTERM, as a stuck engine would."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from tests.support.scripted import ScriptedModel


def main():
    arguments, key = sys.argv[1:], os.environ["VLLM_API_KEY"]
    child = subprocess.Popen(["/bin/sh", "-c", 'trap "" TERM; echo; exec sleep 600'], stdout=subprocess.PIPE)
    child.stdout.readline()
    started = {"arguments": arguments, "pids": [os.getpid(), child.pid], "key": key}
    told = ("CUDA_VISIBLE_DEVICES", "VLLM_SERVER_DEV_MODE", "VLLM_MAX_STOP_STRINGS")
    started |= {name: os.environ.get(name) for name in told}
    with Path("starts.jsonl").open("a") as starts:
        starts.write(json.dumps(started) + "\n")
    if Path("fail").exists():
        sys.exit(f"\x1b[31mout of memory, with the key {key}")
    if "--never-ready" not in arguments:
        ScriptedModel(int(arguments[arguments.index("--port") + 1])).api_key = key
    threading.Event().wait()
