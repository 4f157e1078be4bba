"""The tasks, what the model says to them, and the project that runs them."""

import json
import random
import re
import zlib

import yaml

from tests.support import tiny_tokenizer
from tests.support.scripted import MODEL, call

RUN = "chaos"
PREFIX = "chaos"
SAMPLES = 2
TURNS = 3
AGENTS = {
    "files": {"tools": ["read", "write"], "reward": "contains", "max_turns": 16},
    "shell": {"tools": ["bash"], "reward": "contains", "max_turns": 16},
}


def tasks(episodes, turns=TURNS, shell_every=5, refused_every=None):
    """`refused_every` has the model refuse the last call of some tasks, which fails their episodes."""

    def row(number):
        agent = "shell" if shell_every and number % shell_every == 0 else "files"
        fate = "refused" if refused_every and number % refused_every == 1 else "answered"
        prompt = f"Task {number}: {agent}, {turns} turns, {fate}."
        return {"id": f"t{number}", "prompt": prompt, "agent": agent, "answer": "heads"}

    return [row(number) for number in range(episodes // SAMPLES)]


def reply(prompt, seed):
    """None is a refusal. Each turn depends on all before it, and reads what the one before left in the workspace."""
    agent, turns, fate = re.search(r"Task \d+: (\w+), (\d+) turns, (\w+)\.", prompt).groups()
    turn, note = prompt.count("<|im_start|>assistant"), f"{zlib.crc32(prompt.encode()) ^ seed:x}"
    if turn == int(turns):
        said = f"{note} {random.Random(seed).choice(['heads', 'tails'])}"
        return None if fate == "refused" else f"[{seed}] {said}"
    if agent == "shell":
        return f"[{seed}] " + call("bash", command=f"echo {note} >>notes; sleep 0.05; cat notes")
    return f"[{seed}] " + (call("write", path="notes", content=note) if turn % 2 else call("read", path="notes"))


def seed_in(text):
    """Of the request that a step's text answered."""
    return int(text[1 : text.index("]")])


def write_tasks(folder, rows):
    path = folder / "tasks.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_config(folder, name, url, bootstrap=None, prefix=PREFIX, request_timeout=None, **settings):
    if not (folder / "tokenizer").exists():
        tiny_tokenizer.save(folder / "tokenizer")
    model = {"name": MODEL, "backend": "vllm", "urls": [url], "tokenizer": "tokenizer"}
    model |= {"request_timeout": request_timeout} if request_timeout else {}
    log = {"kafka": {"bootstrap": bootstrap, "prefix": prefix}} if bootstrap else {}
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump({"home": "home", "model": model, "agents": AGENTS, **log, **settings}))
    return path
