"""A seeded sample of a run's accepted episodes. The ledger says which there are, and the log has their tokens."""

from collections.abc import Iterator
from typing import NamedTuple

from rollbook.cli.audit.fidelity_weights import RunWeights
from rollbook.cli.results.ledger_access import callback_place
from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.ledger.writer import catch_up
from rollbook.consumers.policies.history import PolicyHistory
from rollbook.consumers.policies.remote_store import weight_store
from rollbook.infra.blobs import blob_store
from rollbook.infra.log.events import callback_in, event_or_none
from rollbook.infra.log.opening import open_log
from rollbook.pins import tokens
from rollbook.schemas.config import Config
from rollbook.schemas.errors import no_such_run
from rollbook.schemas.events import Callback
from rollbook.schemas.topics import Topic

# Most of a long run's weights are gone, so episodes of the versions that are at hand come first.
_CHOOSE = """
SELECT callback_partition, callback_offset, count(*) OVER () AS accepted FROM stored.judged
WHERE run = $1 AND accepted AND ($2::BIGINT IS NULL OR $2 BETWEEN policy_version AND last_policy_version)
ORDER BY coalesce(list_has_any($3::BIGINT[], [policy_version, last_policy_version]), false) DESC,
    md5(concat_ws(' ', $4, task_id, sample, nullif(epoch, 0)))
LIMIT $5"""
_BEGINNINGS = """
SELECT episode_id, min(epoch_ms("at") - 1000 * seconds) AS began FROM steps
WHERE run = ? AND episode_id IN (SELECT unnest(?::TEXT[])) GROUP BY episode_id"""


class Span(NamedTuple):
    trace: int
    start: int  # in `response_ids`
    end: int
    versions: tuple[int, int] | None  # the oldest and the newest that may have sampled it


class Drawn(NamedTuple):
    callback: Callback
    began: float  # as the log's timestamps count
    ended: float

    def spans(self) -> Iterator[Span]:
        for number, trace in enumerate(self.callback.traces):
            places = tokens.spans(tokens.sampled(trace))
            versions = list(
                zip(trace.policy_versions, trace.last_policy_versions or trace.policy_versions, strict=False)
            )
            for turn, (start, end) in enumerate(places):
                yield Span(number, start, end, versions[turn] if len(versions) == len(places) else None)


class Sample(NamedTuple):
    accepted: int
    episodes: list[Drawn]
    weights: RunWeights


async def draw_sample(config: Config, run: str, size: int, seed: int, version: int | None, any_weights: bool) -> Sample:
    async with open_log(config) as log:
        ledger = Ledger(ledger_folder(config), ends=await catch_up(log, ledger_folder(config)))
        runs = {row["run"]: row for row in ledger.rows("SELECT run, policy, config FROM runs")}
        if run not in runs:
            raise no_such_run(run, runs)
        policy = runs[run]["policy"]
        history = PolicyHistory(policy)
        async for record in log.scan(log.beginning(Topic.CONTROL)):
            history.apply(event_or_none(record), record.timestamp_ms)
        store = weight_store(blob_store(config), config.home, log.identity, policy)
        weights = RunWeights(config, runs[run]["config"], history, store)
        preferred = [] if any_weights else weights.versions_at_hand()
        chosen = ledger.rows(_CHOOSE, [run, version, preferred, seed, size])
        records = await log.fetch([*map(callback_place, chosen)]) if chosen else []

    callbacks = [*map(callback_in, records)]
    ids = [callback.outcome.episode_id for callback in callbacks]
    beginnings = {row["episode_id"]: row["began"] for row in ledger.rows(_BEGINNINGS, [run, ids])}
    episodes = []
    for callback, record in zip(callbacks, records, strict=True):
        without_steps = record.timestamp_ms - 1000 * callback.outcome.seconds
        began = beginnings.get(callback.outcome.episode_id, without_steps)
        episodes.append(Drawn(callback, began, record.timestamp_ms))
    return Sample(chosen[0]["accepted"] if chosen else 0, episodes, weights)
