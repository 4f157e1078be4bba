"""`show`."""

import re
import textwrap
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

from rollbook.cli.common import config_of
from rollbook.cli.output.result import print_result
from rollbook.cli.output.terminal import printable
from rollbook.cli.results.ledger_access import callback_of, current_ledger
from rollbook.cli.results.polar_transcript import polar_blocks
from rollbook.cli.results.step_blocks import reward_in_words, step_blocks
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.run_progress import UNPINNED, under_pins
from rollbook.infra.blobs import blob_store
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.text import object_in

_KEPT_OF_AN_ANSWER = 1000  # characters, at its end, in `grader_output`
_ROUTES = {"map": "the agent map", "default": "the default agent"}


def show(arguments: Namespace) -> None:
    config = config_of(arguments)
    ledger = current_ledger(config)
    episode_id = _episode_or_first_of_run(ledger, arguments.episode.strip() or arguments.episode)
    from_polar = ledger.rows("FROM stored.judged WHERE episode_id = ? AND session_id IS NOT NULL", [episode_id])
    results = [object_in(callback_of(config, row).polar_json) or {} for row in from_polar]  # these have no steps
    print_result(
        arguments,
        {"episode_id": episode_id, **_rows_of(ledger, episode_id), "polar": results[0] if results else None},
        transcript(ledger, episode_id, str(blob_store(config)) if config.blobs else "home"),
        *(f"\n{_rendered(polar_blocks(result))}" for result in results),
    )


def _episode_or_first_of_run(ledger: Ledger, name: str) -> str:
    try:
        return episode_named(ledger, name)
    except InputError:
        first = "SELECT episode_id FROM episodes WHERE run = ? ORDER BY task_index, sample LIMIT 1"
        if rows := ledger.rows(first, [printable(name)]):
            return str(rows[0]["episode_id"])
        raise


def episode_named(ledger: Ledger, id_start: str) -> str:
    matches = ledger.rows(
        """
        SELECT DISTINCT episode_id FROM (
            SELECT episode_id, unnest([episode_id, session_id]) AS name FROM stored.judged
            UNION SELECT episode_id, episode_id FROM stored.steps
        )
        WHERE starts_with(name, $1) QUALIFY rank() OVER (ORDER BY name <> $1) = 1 ORDER BY 1 LIMIT 4""",
        [printable(id_start)],
    )
    if not matches:
        raise InputError(
            f'there is no episode {id_start!r}. `rollbook sql "SELECT episode_id FROM episodes"` lists them'
        )
    if len(matches) > 1:
        raise InputError(f"{id_start!r} starts several ids, such as {', '.join(row['episode_id'] for row in matches)}")
    return str(matches[0]["episode_id"])


def _rows_of(ledger: Ledger, episode_id: str) -> dict[str, Any]:
    def rows(view: str, order: str) -> list[dict[str, Any]]:
        return ledger.rows(f"FROM {view} WHERE episode_id = ? ORDER BY {order}", [episode_id])

    return {
        "episode": next(iter(rows("episodes", "episode_id")), None),
        "verdicts": rows("verdicts", "superseded, revision"),
        "artifacts": rows("artifacts", "path"),
        "steps": rows("steps", "step"),
    }


def transcript(ledger: Ledger, episode_id: str, blobs: str = "home") -> str:
    """What the ledger has of it."""
    rows = _rows_of(ledger, episode_id)
    episode, steps = rows["episode"], rows["steps"]
    header = [*_header(episode), *_graders(episode, steps)] if episode else [f"episode {episode_id}: no verdict yet"]
    header += _revisions(rows["verdicts"])
    for artifact in rows["artifacts"]:
        place = f"at {artifact['file']} under {blobs}" if artifact["file"] else f"left out: {artifact['left_out']}"
        header.append(f"artifact: {artifact['path']}, {artifact['size']} bytes, {place}")
    blocks = _rendered(step_blocks(steps))
    return "\n".join([*map(printable, header), "", blocks]).rstrip()


def _revisions(verdicts: list[dict[str, Any]]) -> Iterator[str]:
    """The one that counts comes first."""
    for each in verdicts:
        if each["superseded"]:
            findings, pins = ", ".join(each["findings"]) or "accepted", under_pins(each["pins_hash"])
            reward = f", {reward_in_words(each['revision_reward'])}" if verdicts[0]["regraded"] else ""
            yield f"superseded: revision {each['revision']}, judged {pins}: {findings}{reward}"
            continue
        if each["skipped"]:
            yield f"gates skipped: {', '.join(each['skipped'])}"
        if each["regraded"]:
            yield f"regraded with {each['regraded_with']}"


def _rendered(blocks: Iterable[tuple[str, str]]) -> str:
    return "\n".join(
        f"{printable(title)}\n{textwrap.indent(printable(text.rstrip(), keep=chr(10) + chr(9)), '    ')}"
        for title, text in blocks
    )


def _header(episode: dict[str, Any]) -> Iterator[str]:
    place = "task {task_id}, epoch {epoch}" if episode["epoch"] else "task {task_id}"
    yield ("episode {episode_id}: run {run}, " + place + ", sample {sample}, agent {agent}").format_map(episode)
    if episode["routed_by"] in _ROUTES:
        yield f"routed by {_ROUTES[episode['routed_by']]}; the row asked for {episode['asked_agent'] or 'no agent'}"
    if episode["session_id"] is not None:
        yield "from Polar, session {session_id}".format_map(episode)
    if episode["case_id"] is not None:
        yield "case {case_id} at timestep {timestep}".format_map(episode)
    verdict = "accepted" if episode["accepted"] else "quarantined"
    reward = reward_in_words(episode["reward"])
    yield f"{verdict}, {reward}, " + "ended as {end_reason}, {sampled_tokens} of {tokens} tokens sampled".format_map(
        episode
    )
    if parts := dict(episode["reward_parts"] or ()):
        yield f"reward parts: {', '.join(f'{name} {_score(part)}' for name, part in parts.items())}"
    if episode["turn_rewards"]:
        yield f"rewards by turn: {', '.join(map(_score, episode['turn_rewards']))}"
    if episode["own_reward"] is not None:
        yield f"before its group's reward: {episode['own_reward']:g}"
    if episode["last_policy_version"] or (episode["source"] == "polar" and episode["policy_version"] is not None):
        versions = dict.fromkeys([episode["policy_version"], episode["last_policy_version"]])
        yield f"policy {episode['policy']}, version {' to '.join(map(str, versions))}"
    if episode["replayed_calls"] or episode["changed_steps"]:
        yield "attempt {attempt}: {replayed_calls} model calls replayed, {changed_steps} steps changed".format_map(
            episode
        )
    revision = f", in revision {episode['revision']}" if episode["revision"] else ""
    yield f"judged {under_pins(episode['pins_hash']) if episode['pins_hash'] else UNPINNED}{revision}"
    yield from (f"finding: {finding}" for finding in episode["findings"])
    if episode["error"]:
        yield from f"error: {episode['error']}".replace("\n", "\n    ").split("\n")


def _graders(episode: dict[str, Any], steps: list[dict[str, Any]]) -> list[str]:
    """What the graders printed, without the judges' answers, which the steps have whole."""
    output = episode["grader_output"] or ""
    for step in steps:
        if step["kind"] == "judge":
            answer = re.escape(step["text"].rpartition("</think>")[2].strip()[-_KEPT_OF_AN_ANSWER:])
            output = re.sub(rf"^[^\n:]+: {answer}(\n|\Z)", "", output, count=1, flags=re.MULTILINE)
    return f"reward {output.rstrip()}".replace("\n", "\n    ").split("\n") if output else []


def _score(score: float | None) -> str:
    return "none" if score is None else f"{score:g}"
