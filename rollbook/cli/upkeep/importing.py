"""`kafka import`."""

import logging
from argparse import Namespace
from contextlib import AsyncExitStack

from tqdm import tqdm

from rollbook.cli.common import config_of, run_async
from rollbook.cli.output.result import print_result
from rollbook.cli.upkeep.lock import alone_in
from rollbook.consumers.policies.remote_store import weight_store
from rollbook.consumers.policies.state import PolicyState
from rollbook.consumers.pruning import live_roles
from rollbook.infra.async_tools import in_thread
from rollbook.infra.blobs import blob_store
from rollbook.infra.log.base import Log
from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.infra.log.events import event_or_none
from rollbook.infra.log.kafka.importing import Import
from rollbook.infra.log.kafka.log import KafkaLog
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError, ModelError
from rollbook.schemas.events import PolicyPublished
from rollbook.schemas.phrases import counted
from rollbook.schemas.sections.kafka import KafkaConfig
from rollbook.schemas.topics import Topic

logger = logging.getLogger(__name__)


def import_(arguments: Namespace) -> None:
    config = config_of(arguments)
    if (kafka := config.kafka) is None:
        raise ConfigurationError(f"{config.file}: has no `kafka` section, which names the topics to import into")
    if not (config.home / "log" / "log.sqlite").is_file():
        raise InputError(f"{config.home}: has no embedded log to import")
    where = f"Kafka at {kafka.bootstrap}, under the prefix {kafka.prefix}"
    if (count := run_async(_import(config, kafka))) is None:
        outcome = f"The embedded log is in {where} already"
    else:
        outcome = f"Copied and verified {counted(count, 'record')} in {where}. The embedded log stays as it was"
    print_result(arguments, {"bootstrap": kafka.bootstrap, "prefix": kafka.prefix, "copied": count or 0}, outcome)


async def _import(config: Config, kafka: KafkaConfig) -> int | None:
    """How many records it copied, or None if that was done earlier."""
    async with AsyncExitStack() as stack:
        stack.enter_context(alone_in(config.home))
        source = await EmbeddedLog.open(config.home / "log", config.partitions)
        stack.push_async_callback(source.close)
        await _refuse_servers(source, "the embedded log")
        target = await KafkaLog.open(kafka, source.partition_counts[Topic.RELEASES], config.file.parent)
        stack.push_async_callback(target.close)
        work = Import(source, target)
        if await work.is_done():
            return None
        await _refuse_servers(target, "Kafka")
        await work.begin()
        with tqdm(desc="Copying", total=sum(work.ends.values()), unit="record", disable=None, leave=False) as bar:
            await work.copy(bar.update)
            bar.reset()
            bar.set_description("Verifying")
            count = await work.verify(bar.update)
        versions = await _versions_in_use(source)
        for version in (each for each in versions if each.folder is not None):
            await _copy_weights(config, version, source.identity, target.identity)
        await work.finish()
    if versions:
        logger.warning("Restart any model server that holds published weights: to it, Kafka is another deployment")
    return count


async def _refuse_servers(log: Log, name: str) -> None:
    if roles := await live_roles(log):
        raise InputError(f"a server is running on {name} ({', '.join(roles)}). Stop it, and any trainer, first")


async def _versions_in_use(log: Log) -> list[PolicyPublished]:
    state = PolicyState()
    async for record in log.scan(log.beginning(Topic.CONTROL)):
        state.apply(event_or_none(record))
    policies = state.policies | {
        each.policy for each in (*state.waiting, *([state.change.asked] if state.change else []))
    }
    versions = [each for policy in sorted(policies) for each in (state.current(policy), *state.pending(policy))]
    return [each for each in versions if isinstance(each, PolicyPublished)]


async def _copy_weights(config: Config, version: PolicyPublished, source: str, target: str) -> None:
    """Each log has a place of its own for them, so a later version on Kafka does not sweep away the source's."""
    old, new = (weight_store(blob_store(config), config.home, log, version.policy) for log in (source, target))
    subject = f"version {version.version} of policy {version.policy!r}"
    if not await in_thread(old.has, version):
        logger.warning("The weights of %s are not in the blob store, so they were not copied", subject)
        return
    try:
        folder = await in_thread(lambda: old.find(version, verify=False))
    except ModelError as error:
        raise InputError(f"{subject} cannot be copied: {error}") from None
    async with new.locked():
        await in_thread(new.remove, version.label)
        weights_hash, _ = await in_thread(new.add, folder, version.label)
    if weights_hash != version.weights_hash:
        raise InputError(f"{folder}: is no longer {subject} as it was published. Put it back, or delete it")
