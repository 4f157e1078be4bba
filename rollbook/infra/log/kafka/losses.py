"""Tells records that a retention or an administrator has deleted from those that `prune` has."""

from collections.abc import Mapping
from contextlib import aclosing

from rollbook.infra.log.base import reached
from rollbook.infra.log.events import event_or_none
from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.fetching import Fetcher
from rollbook.infra.log.kafka.reading import KafkaReader
from rollbook.infra.log.kafka.topics import TopicFacts, partitions_of
from rollbook.schemas.events import RunPruned
from rollbook.schemas.topics import Partition, Topic

_CONTROL = Partition(Topic.CONTROL, 0)


async def loss(cluster: Cluster, fetcher: Fetcher, topics: Mapping[str, TopicFacts]) -> str | None:
    """In words. Once a run has been pruned, a cut counts only on `control` and on topics that have a retention."""
    cut = {at.topic for at, start in (await fetcher.starts(partitions_of(topics))).items() if start}
    if cut and Topic.CONTROL in topics.keys() - cut and await _has_pruned(cluster, fetcher, topics):
        cut = {topic for topic in cut if topics[topic].expiry}
    if not cut:
        return None
    names = ", ".join(sorted(map(cluster.name, cut)))
    return f"the oldest records of {names} have been deleted, so the runs that had some there are incomplete"


async def _has_pruned(cluster: Cluster, fetcher: Fetcher, topics: Mapping[str, TopicFacts]) -> bool:
    ends = await fetcher.ends([_CONTROL])
    async with aclosing(KafkaReader(cluster, fetcher, topics, {_CONTROL: 0})) as reader:
        while not reached(reader.offsets, ends):
            if any(isinstance(event_or_none(record), RunPruned) for record in await reader.poll()):
                return True
    return False
