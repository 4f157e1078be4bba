"""From a recorded batch to the episodes of one rank, each checked again before a trainer sees it."""

from collections.abc import Iterable
from itertools import islice

from rollbook.consumers.episodes import Batch, Episode
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.trainer.disagreement import fails_the_trainers_gates
from rollbook.consumers.trainer.tensors import Layout
from rollbook.infra.log.base import Log, Record
from rollbook.infra.log.events import callback_in
from rollbook.pins.fingerprints import episode_fingerprint
from rollbook.schemas import events
from rollbook.schemas.errors import CheckFailed
from rollbook.schemas.recorded_settings import rewards_turns
from rollbook.schemas.topics import Topic


async def first_layout(log: Log, opened: events.RunOpened | None, event: events.Batch, shard: slice) -> Layout:
    """From the run's settings. A rank without a share also looks at an episode of another's."""
    layout = Layout(turn_rewards=opened is not None and rewards_turns(opened.config_json))
    if event.groups[shard] or not event.groups:
        return layout
    records = await log.fetch([event.groups[0].members[0].callback.on(Topic.CALLBACKS)])
    return layout.widened_by([Episode.of(callback_in(record), []) for record in records])


async def read_batch(log: Log, judge: Judge, event: events.Batch, shard: slice, layout: Layout) -> Batch:
    """Raises CheckFailed if an episode of the shard fails the judge's gates, or is not the one that was recorded."""
    groups = event.groups[shard]
    places = [member.callback.on(Topic.CALLBACKS) for group in groups for member in group.members]
    records = iter(await log.fetch(places))
    checked = [await _checked(judge, group.members, islice(records, len(group.members))) for group in groups]
    return Batch(
        event.run,
        event.batch,
        event.fingerprint,
        checked,
        policy_version=event.policy_version,
        mean_reward=event.mean_reward,
        left_out=event.left_out,
        _layout=layout.widened_by([episode for group in checked for episode in group]),
    )


async def _checked(judge: Judge, members: list[events.Member], records: Iterable[Record]) -> list[Episode]:
    """A stage at a time, so that its code stays in the processor's cache. More than a group would burden the GC."""
    callbacks = [callback_in(record) for record in records]
    for member, callback, findings in zip(members, callbacks, await judge.findings_of_all(callbacks), strict=True):
        _check(member, callback, findings)
    return [Episode.of(callback, []) for callback in callbacks]


def _check(member: events.Member, callback: events.Callback, findings: list[str]) -> None:
    if findings:
        raise fails_the_trainers_gates(callback, findings)
    if callback.outcome.split != "train" or episode_fingerprint(callback.traces) != member.fingerprint:
        raise CheckFailed(f"episode {member.episode_id} is not the training episode that its batch recorded")
