"""From a recorded batch to the episodes of one rank, each checked again before a trainer sees it."""

from rollbook.consumers.episodes import Batch, Episode
from rollbook.consumers.judge import Judge
from rollbook.infra.log.base import Log, Record
from rollbook.infra.log.events import callback_in
from rollbook.pins.fingerprints import episode_fingerprint
from rollbook.schemas import events
from rollbook.schemas.errors import CheckFailed
from rollbook.schemas.topics import Topic


async def read_batch(log: Log, judge: Judge, event: events.Batch, shard: slice) -> Batch:
    """Raises CheckFailed if an episode of the shard fails the judge's gates, or is not the one that was recorded."""
    groups = event.groups[shard]
    members = [member for group in groups for member in group.members]
    records = await log.fetch([member.callback.on(Topic.CALLBACKS) for member in members])
    episodes = iter([await _checked(judge, member, record) for member, record in zip(members, records, strict=True)])
    return Batch(
        event.run,
        event.batch,
        event.fingerprint,
        [[next(episodes) for _ in group.members] for group in groups],
        policy_version=event.policy_version,
        mean_reward=event.mean_reward,
        left_out=event.left_out,
    )


async def _checked(judge: Judge, member: events.Member, record: Record) -> Episode:
    callback = callback_in(record)
    if findings := (await judge(callback)).findings:
        raise CheckFailed(
            f"episode {member.episode_id} fails this trainer's gates: {', '.join(findings)}. The validator had"
            " other pins or gates. After `rollbook revalidate --all` with these, a new group gets only what passes"
        )
    if callback.outcome.split != "train" or episode_fingerprint(callback.traces) != member.fingerprint:
        raise CheckFailed(f"episode {member.episode_id} is not the training episode that its batch recorded")
    return Episode.of(callback, findings)
