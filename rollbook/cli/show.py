"""`show`."""

import json
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from rollbook.cli.common import config_of
from rollbook.cli.ledger_access import current_ledger
from rollbook.cli.terminal import printable
from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.errors import InputError


def show(arguments: Namespace) -> None:
    print(transcript(current_ledger(config_of(arguments)), arguments.episode))


def transcript(ledger: Ledger, id_start: str) -> str:
    matches = ledger.rows(
        "FROM (SELECT episode_id FROM episodes UNION SELECT episode_id FROM stored.steps)"
        " WHERE starts_with(episode_id, ?) ORDER BY 1 LIMIT 4",
        [id_start],
    )
    if not matches:
        raise InputError(
            f'there is no episode {id_start!r}. `rollbook sql "SELECT episode_id FROM episodes"` lists them'
        )
    if len(matches) > 1:
        raise InputError(f"{id_start!r} starts several ids, such as {', '.join(row['episode_id'] for row in matches)}")
    episode_id = matches[0]["episode_id"]
    judged = ledger.rows("SELECT * FROM episodes WHERE episode_id = ?", [episode_id])
    steps = ledger.rows("SELECT * FROM steps WHERE episode_id = ? ORDER BY step", [episode_id])
    header = [*_header(judged[0])] if judged else [f"episode {episode_id}: no verdict yet"]
    for artifact in ledger.rows("SELECT * FROM artifacts WHERE episode_id = ? ORDER BY path", [episode_id]):
        place = f"at {artifact['file']} under home" if artifact["file"] else f"left out: {artifact['left_out']}"
        header.append(f"artifact: {artifact['path']}, {artifact['size']} bytes, {place}")
    blocks = [
        f"{printable(title)}\n{textwrap.indent(printable(text.rstrip(), keep=chr(10) + chr(9)), '    ')}"
        for step in steps
        for title, text in _blocks(step)
    ]
    return "\n".join([*map(printable, header), "", *blocks]).rstrip()


def _header(episode: dict[str, Any]) -> Iterator[str]:
    yield "episode {episode_id}: run {run}, task {task_id}, sample {sample}, agent {agent}".format_map(episode)
    if episode["case_id"] is not None:
        yield "case {case_id} at timestep {timestep}".format_map(episode)
    verdict = "accepted" if episode["accepted"] else "quarantined"
    reward = "no reward" if episode["reward"] is None else f"reward {episode['reward']:g}"
    yield f"{verdict}, {reward}, " + "ended as {end_reason}, {sampled_tokens} of {tokens} tokens sampled".format_map(
        episode
    )
    if parts := dict(episode["reward_parts"] or ()):
        shown = (f"{name} {'none' if part is None else format(part, 'g')}" for name, part in parts.items())
        yield f"reward parts: {', '.join(shown)}"
    if episode["last_policy_version"]:
        versions = dict.fromkeys([episode["policy_version"], episode["last_policy_version"]])
        yield f"policy {episode['policy']}, version {' to '.join(map(str, versions))}"
    yield from (f"finding: {finding}" for finding in episode["findings"])
    if episode["error"]:
        yield from f"error: {episode['error']}".replace("\n", "\n    ").split("\n")
    if episode["grader_output"]:
        yield from f"reward {episode['grader_output']}".replace("\n", "\n    ").split("\n")


def _blocks(step: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if step["kind"] == "tool":
        yield f"[tool {step['tool']} {step['arguments']}]", step["text"]
    elif step["kind"] == "model":
        for message in json.loads(step["messages"]):
            calls = [" ".join(call["function"].values()) for call in message.get("tool_calls", ())]
            yield f"[prompt: {message['role']}]", "\n".join(filter(None, [message["content"], *calls]))
        place = f", in trace {step['trace']}" if step["trace"] else ""
        yield f"[assistant: {step['sampled_tokens']} sampled tokens{place}]", step["text"]
