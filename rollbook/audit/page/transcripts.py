"""The sample of episodes that the page shows, each within its share of the bytes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from markupsafe import Markup

from rollbook.audit.page.markup import render
from rollbook.audit.page.pieces import Decode
from rollbook.audit.page.shading import rewards_by_place, shaded
from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.events import Trace

Row = dict[str, Any]

_MOST_EPISODES = 120
_SHOWN_WHOLE = 8  # a run of so few episodes is not sampled
_MOST_TRACES = 6
_MOST_BLOCKS = 40
_ROOM, _ROOM_FOR_ONE = 4_000_000, 400_000  # bytes
_BYTES_PER_TOKEN = 60  # a first guess
_OPEN_RUNS = 3

_KINDS = ("best early", "worst early", "best late", "worst late", "first quarantined", "another")
_KEPT_FIRST = (2, 4, 3, 0, 1)  # where there are too many

# Of equal rewards, the best is the one furthest from the run's middle, and the worst is another sample of its task.
_CHOSEN = f"""
WITH judged AS (
    SELECT run, episode_id, accepted, reward, task_index, sample FROM stored.judged WHERE run IN (SELECT unnest($1))
), middles AS (
    SELECT run, (min(task_index) + max(task_index)) / 2 AS middle FROM stored.verdicts GROUP BY run
), halved AS (
    SELECT *, task_index > middle AS late, abs(task_index - middle) AS outward FROM judged JOIN middles USING (run)
)
SELECT run, [
    arg_max(episode_id, (reward IS NOT NULL, reward, outward, -sample)) FILTER (accepted AND NOT late),
    arg_max(episode_id, (reward IS NOT NULL, -reward, outward, sample)) FILTER (accepted AND NOT late),
    arg_max(episode_id, (reward IS NOT NULL, reward, outward, -sample)) FILTER (accepted AND late),
    arg_max(episode_id, (reward IS NOT NULL, -reward, outward, sample)) FILTER (accepted AND late),
    arg_min(episode_id, (task_index, sample)) FILTER (NOT accepted)
] AS episodes, if(count(*) <= {_SHOWN_WHOLE}, arg_min(episode_id, (task_index, sample), {_SHOWN_WHOLE}), []) AS whole
FROM halved GROUP BY run ORDER BY run"""
_DESCRIBED = "FROM stored.judged WHERE episode_id IN ({})"


@dataclass(frozen=True)
class Material:
    """What could be had of an episode. `blocks` are recorded titles and texts, for where `decode` is None."""

    traces: Sequence[Trace] = ()
    decode: Decode | None = None
    blocks: Sequence[tuple[str, str]] = ()
    note: str = ""
    closing: Sequence[tuple[str, str]] = ()  # what an environment, a user or a judge said after the last token


Fetch = Callable[[Sequence[Row]], Iterable[Material]]


@dataclass(frozen=True)
class Transcripts:
    by_run: dict[str, list[Markup]]
    shown: int
    left_out: int


def transcripts(ledger: Ledger, runs: Sequence[str], fetch: Fetch, room: int) -> Transcripts:
    """`room` is in bytes."""
    chosen = _chosen(ledger, runs)
    kept = sorted(chosen[:_MOST_EPISODES], key=lambda episode: episode["kinds"])
    room = min(min(room, _ROOM) // max(len(kept), 1), _ROOM_FOR_ONE)
    by_run: dict[str, list[Markup]] = {run: [] for run in runs}
    for episode, material in zip(kept, fetch(kept), strict=True):
        earlier = by_run[episode["run"]]
        earlier.append(_within(room, episode, material, is_open=not earlier and episode["run"] in runs[:_OPEN_RUNS]))
    return Transcripts({run: each for run, each in by_run.items() if each}, len(kept), len(chosen) - len(kept))


def _chosen(ledger: Ledger, runs: Sequence[str]) -> list[Row]:
    """Those that matter most come first."""
    found = ledger.rows(_CHOSEN, [list(runs)])
    ids = {row["run"]: row["episodes"] for row in found}
    kinds: dict[tuple[str, str], list[int]] = {}
    for kind, run in product(_KEPT_FIRST, runs):
        if run in ids and ids[run][kind] is not None:
            kinds.setdefault((run, ids[run][kind]), []).append(kind)
    for key in ((row["run"], id_) for row in found for id_ in row["whole"]):
        kinds.setdefault(key, [len(_KINDS) - 1])
    rows = ledger.rows(_DESCRIBED.format(", ".join("?" * len(kinds))), [id_ for _, id_ in kinds]) if kinds else []
    described = {(row["run"], row["episode_id"]): row for row in rows}
    return [described[key] | {"kinds": sorted(each)} for key, each in kinds.items()]


def _within(room: int, episode: Row, material: Material, is_open: bool) -> Markup:
    """With no tokens at all, it takes under 15 kB."""
    tokens = room // _BYTES_PER_TOKEN
    rewards = rewards_by_place(material.traces, episode["turn_rewards"] or [])
    while True:
        traces = _ends(material.traces, min(_MOST_TRACES, 2 + tokens // 100))
        blocks = _ends(material.blocks, min(_MOST_BLOCKS, 2 + tokens // 20))
        closing = _ends(material.closing, min(_MOST_BLOCKS, 2 + tokens // 20))
        html = render(
            "transcript",
            episode=episode,
            kinds=[_KINDS[kind] for kind in episode["kinds"]],
            material=material,
            traces=[
                (number, shaded(trace, material.decode, tokens // len(traces), rewards[number]))
                for number, trace in traces
            ],
            blocks=blocks,
            closing=closing,
            block_length=tokens * 20 // max(len(blocks) + len(closing), 1),
            is_open=is_open,
        )
        if len(html.encode()) <= room or not tokens:
            return html
        tokens //= 2


def _ends(items: Sequence[Any], most: int) -> list[tuple[int, Any]]:
    numbered = [*enumerate(items)]
    return numbered if len(items) <= most else numbered[: most // 2] + numbered[-(most // 2) :]
