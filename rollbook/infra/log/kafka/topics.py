"""What Rollbook needs of its topics, and how ones that an administrator made can fall short."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from rollbook.infra.log.kafka.cluster import MAX_MESSAGE_BYTES, Cluster
from rollbook.infra.log.kafka.overflow import OVERFLOW, SMALLEST_LIMIT
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import EPISODE_TOPICS, Partition, Topic

TOPICS = (*Topic, OVERFLOW)
SHARED_TOPICS = (Topic.TASKS, *EPISODE_TOPICS)  # those of which every partition is used
SETTINGS = {
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "cleanup.policy": "delete",
    "max.message.bytes": str(MAX_MESSAGE_BYTES),
}
DESCRIBED = (*SETTINGS, "min.insync.replicas", "unclean.leader.election.enable", "message.timestamp.type")

_ALTER = "--alter --entity-type topics --entity-name {} --add-config "
_DEFAULT_MESSAGE_LIMIT = 2**20
_HOUR_MS = 3_600_000
_CENTURY_MS = 100 * 365 * 24 * _HOUR_MS


class TopicFacts(NamedTuple):
    partitions: int
    replicas: int  # of the partition that has fewest
    in_sync: int  # likewise; 0 if one has no leader
    settings: Mapping[str, str]  # in effect, so with the broker's defaults. Empty if this user may not see them

    def number(self, setting: str, default: int) -> int:
        return int(self.settings.get(setting) or default)

    @property
    def message_limit(self) -> int:
        return min(self.number("max.message.bytes", _DEFAULT_MESSAGE_LIMIT), MAX_MESSAGE_BYTES)

    @property
    def takes_writes(self) -> bool:
        return self.in_sync >= min(self.number("min.insync.replicas", 1), self.replicas)

    @property
    def expiry(self) -> str | None:
        """When records are deleted, in words."""
        if "delete" not in self.settings.get("cleanup.policy", ""):
            return None
        age, size = self.number("retention.ms", -1), self.number("retention.bytes", -1)
        limits = [f"after {_in_words(age)}"] if 0 <= age < _CENTURY_MS else []
        return " or ".join(limits + ([f"beyond {size:,} bytes a partition"] if size >= 0 else [])) or None


def partitions_of(topics: Mapping[str, TopicFacts]) -> set[Partition]:
    return {Partition(topic, number) for topic, facts in topics.items() for number in range(facts.partitions)}


def _in_words(milliseconds: int) -> str:
    units = ("days", 24 * _HOUR_MS), ("hours", _HOUR_MS), ("seconds", 0)
    name, size = next(unit for unit in units if milliseconds >= 2 * unit[1])
    return f"{milliseconds / (size or 1000):g} {name}"


class Fault(NamedTuple):
    is_grave: bool  # records will be lost, or cannot be written
    detail: str
    fix: str


class TopicsMissing(LogError):
    def __init__(self, cluster: Cluster, cause: str, partitions: Mapping[str, int]) -> None:
        detail = f"topics are missing, and cannot be made: {cause}"
        self.fault = Fault(True, detail, f"An administrator makes them with:\n{_how_to_create(cluster, partitions)}")
        super().__init__(f"Kafka at {cluster.bootstrap}: {detail}. {self.fault.fix}")


def uneven_partitions(cluster: Cluster, topics: Mapping[str, TopicFacts]) -> Fault | None:
    counts = {cluster.name(topic): topics[topic].partitions for topic in EPISODE_TOPICS if topic in topics}
    if len(set(counts.values())) <= 1:
        return None
    most, listed = max(counts.values()), ", ".join(f"{name} has {count}" for name, count in counts.items())
    fewer = [name for name, count in counts.items() if count < most]
    fix = _command(cluster, "kafka-topics.sh", fewer, f"--alter --topic {{}} --partitions {most}")
    return Fault(True, f"these topics need equally many partitions: {listed}", fix)


def _how_to_create(cluster: Cluster, partitions: Mapping[str, int]) -> str:
    settings = " ".join(f"--config {key}={value}" for key, value in SETTINGS.items())
    commands = []
    for count in sorted(set(partitions.values())):
        names = [cluster.name(topic) for topic in partitions if partitions[topic] == count]
        options = f"--create --if-not-exists --topic {{}} --partitions {count} \\\n    {settings}"
        commands.append(_command(cluster, "kafka-topics.sh", names, options))
    return "\n".join(commands)


def replaced_timestamps(cluster: Cluster, topics: Mapping[str, TopicFacts]) -> Fault | None:
    """It matters only to an import, whose records keep the times that they have."""
    key = "message.timestamp.type"
    if not (names := [cluster.name(topic) for topic in topics if topics[topic].settings.get(key) == "LogAppendTime"]):
        return None
    fix = _command(cluster, "kafka-configs.sh", names, _ALTER + f"{key}=CreateTime")
    return Fault(True, f"{', '.join(names)} would replace the records' times with the broker's", fix)


def faults(cluster: Cluster, topics: Mapping[str, TopicFacts], brokers: int) -> Iterator[Fault]:
    """Topics with the same fault share one."""
    for rule in _RULES:
        found: dict[Fault, list[str]] = {}
        for topic, facts in topics.items():
            if fault := rule(topic, facts, brokers):
                found.setdefault(fault, []).append(cluster.name(topic))
        for (is_grave, detail, fix), names in found.items():
            if "=" in fix:
                fix = _command(cluster, "kafka-configs.sh", names, _ALTER + fix)
            subject = f"every topic {cluster.name('*')}" if len(names) == len(TOPICS) else ", ".join(names)
            yield Fault(is_grave, f"{subject}: {detail}", fix)


def tool_for(cluster: Cluster, tool: str) -> str:
    """How an administrator's command begins."""
    login = " --command-config admin.properties" if cluster.config.tls or cluster.config.sasl else ""
    server = cluster.bootstrap if "[" not in cluster.bootstrap else f"'{cluster.bootstrap}'"
    return f"{tool} --bootstrap-server {server}{login}"


def _command(cluster: Cluster, tool: str, names: list[str], options: str) -> str:
    """Topics' names need no quoting."""
    start = tool_for(cluster, tool)
    if len(names) == 1:
        return f"{start} {options.format(names[0])}"
    return f"for topic in {' '.join(names)}; do\n  {start} {options.format('$topic')}\ndone"


# A rule's fix is either settings to change, as KEY=VALUE, or advice.


def _retention(topic: str, facts: TopicFacts, brokers: int) -> Fault | None:
    if facts.expiry is None:
        return None
    detail = f"Kafka deletes records {facts.expiry}, and the log is their only copy"
    return Fault(True, detail, "retention.ms=-1,retention.bytes=-1")


def _compaction(topic: str, facts: TopicFacts, brokers: int) -> Fault | None:
    if "compact" not in facts.settings.get("cleanup.policy", ""):
        return None
    detail = "compaction deletes all but the last record of each run, and refuses records of no run"
    return Fault(True, detail, "cleanup.policy=delete,retention.ms=-1,retention.bytes=-1")


def _message_limit(topic: str, facts: TopicFacts, brokers: int) -> Fault | None:
    fix = f"max.message.bytes={MAX_MESSAGE_BYTES}"
    if facts.message_limit < SMALLEST_LIMIT:
        return Fault(True, f"a message limit of {facts.message_limit:,} bytes is too small to write to", fix)
    if facts.message_limit < 10**6:
        return Fault(False, f"with messages of {facts.message_limit:,} bytes, episodes go slowly, in parts", fix)
    return None


def _replication(topic: str, facts: TopicFacts, brokers: int) -> Fault | None:
    replicas, needed = facts.replicas, facts.number("min.insync.replicas", 0)
    fix = f"min.insync.replicas={2 if replicas >= 3 else 1}"
    if needed > replicas:
        detail = (
            f"min.insync.replicas is {needed}, but replicas: {replicas}. A broker refuses every write, or ignores it"
        )
        return Fault(False, detail, fix)
    if needed == replicas > 1:
        return Fault(False, f"a write needs all {replicas} replicas, so the loss of one broker stops it", fix)
    if replicas == 1 < brokers:
        return Fault(False, "one broker holds the only replica", "Add replicas with kafka-reassign-partitions.sh")
    if needed == 1 and replicas >= 3:
        return Fault(False, "a record can count as written when only one broker has it", fix)
    return None


def _unclean_elections(topic: str, facts: TopicFacts, brokers: int) -> Fault | None:
    if facts.replicas == 1 or facts.settings.get("unclean.leader.election.enable") != "true":
        return None
    return Fault(False, "a replica that lacks records may become the leader", "unclean.leader.election.enable=false")


def _spare_partitions(topic: str, facts: TopicFacts, brokers: int) -> Fault | None:
    if topic in SHARED_TOPICS or facts.partitions == 1:
        return None
    return Fault(False, "only the first partition is used", "The others do no harm. Write nothing to them")


def _hidden_settings(topic: str, facts: TopicFacts, brokers: int) -> Fault | None:
    if facts.settings:
        return None
    detail = "this user may not see the settings, so a retention that deletes records would go unnoticed"
    return Fault(False, detail, "Allow it DescribeConfigs, or have an administrator check that retention is unlimited")


_RULES: tuple[Callable[[str, TopicFacts, int], Fault | None], ...] = (
    _retention,
    _compaction,
    _message_limit,
    _replication,
    _unclean_elections,
    _spare_partitions,
    _hidden_settings,
)
