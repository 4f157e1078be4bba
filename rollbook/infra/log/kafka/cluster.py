"""How Rollbook addresses a cluster: its names, its clients' settings and its patience."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient

from rollbook.infra.log.kafka import reaching
from rollbook.infra.log.kafka.credentials import credentials
from rollbook.infra.log.kafka.failures import FAILURES, cause_of, lasting_error
from rollbook.infra.log.kafka.internals import (
    Client,
    abandon,
    ask_only_about_topics_in_use,
    never_expire_batches,
    retry_finding_coordinators,
    watch_replies,
)
from rollbook.infra.log.kafka.open_transactions import OpenTransactions
from rollbook.infra.log.kafka.reaching import Answer, Unreachable
from rollbook.infra.log.kafka.throttling import Throttling
from rollbook.schemas.errors import LogError, LogInterrupted
from rollbook.schemas.sections.kafka import KafkaConfig
from rollbook.schemas.topics import Partition

T = TypeVar("T")

MAX_MESSAGE_BYTES = 16 * 2**20
_SHORTEST_TRANSACTION_MS = 1000


class Cluster:
    def __init__(self, config: KafkaConfig, folder: Path) -> None:
        """`folder` is the configuration's."""
        self.config = config
        self.bootstrap = config.bootstrap
        # How long one broker may be silent before another way is tried.
        self.request_seconds = max(config.timeout / 4, min(config.timeout, 5))
        self.open_transactions = OpenTransactions()
        self._throttling = Throttling(config.bootstrap)
        self._folder = folder
        self._prefix = f"{config.prefix}."
        self._credentials = credentials(config, folder)
        self._answer: Answer | None = None
        self._is_in_doubt = True  # whether the broker that gave that answer is still there
        # How long a killed writer's open transaction holds readers back, if nobody claims its place sooner.
        self._transaction_ms = 15_000

    def name(self, topic_or_group: str) -> str:
        return self._prefix + topic_or_group

    def theirs(self, partition: Partition) -> TopicPartition:
        return TopicPartition(self.name(partition.topic), partition.number)

    def ours(self, partition: TopicPartition) -> Partition:
        return Partition(self.our_topic(partition.topic), partition.partition)

    def our_topic(self, name: str) -> str:
        return name.removeprefix(self._prefix)

    async def connect(self) -> Answer:
        """First contact, which waits out nothing: a wrong setting is far likelier than a restart."""
        seconds = self.config.connect_timeout
        answer = await self._reach(seconds)
        if answer.address not in answer.brokers:
            outcome = await reaching.first_answer(answer.brokers, self._credentials, seconds, answer.cluster_id)
            if not isinstance(outcome, Answer):
                raise LogError(
                    f"Kafka at {answer.address} answers, but sends its clients on to {_listed(outcome)}."
                    " Its `advertised.listeners` must be addresses that this machine reaches"
                )
        return answer

    async def out_of_reach(self, answer: Answer) -> list[Unreachable]:
        seconds = self.config.connect_timeout
        asking = [reaching.ask(address, self._credentials, seconds, answer.cluster_id) for address in answer.brokers]
        return [outcome for outcome in await asyncio.gather(*asking) if isinstance(outcome, Unreachable)]

    async def _reach(self, seconds: float) -> Answer:
        """Brokers that were learnt of count too, so the ones in `bootstrap` may be lost."""
        last, addresses = self._answer, self.bootstrap.split(",")
        if last is not None:
            addresses += [address for address in last.brokers if address not in addresses]
            self._credentials = credentials(self.config, self._folder)  # their files may have been renewed
        outcome = await reaching.first_answer(addresses, self._credentials, seconds, last and last.cluster_id)
        if isinstance(outcome, Answer):
            self._answer, self._is_in_doubt = outcome, False
            return outcome
        if refusal := next((each for each in outcome if each.is_refusal), None):
            raise LogError(f"Kafka at {refusal.address}: cannot connect: {refusal}")
        is_absent = last is None and str(outcome[0]) == "connection refused"
        advice = ". `rollbook kafka up` starts a local one" if is_absent else ""
        raise LogInterrupted(f"no Kafka broker answers at {_listed(outcome)}{advice}")

    def _connection(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self._answer.address if self._answer else self.bootstrap,
            "client_id": "rollbook",
            "request_timeout_ms": int(self.request_seconds * 1000),
            **self._credentials,
        }

    def admin(self) -> AIOKafkaAdminClient:
        return AIOKafkaAdminClient(**self._connection())

    def producer(self, transactional_id: str | None = None) -> AIOKafkaProducer:
        producer = AIOKafkaProducer(
            **self._connection(),
            acks="all",
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=self._transaction_ms,
            compression_type="zstd",
            max_batch_size=MAX_MESSAGE_BYTES,  # batches are cut by `Sender`
            retry_backoff_ms=20,
        )
        never_expire_batches(producer)
        retry_finding_coordinators(producer)
        return producer

    async def started_writer(self, transactional_id: str) -> AIOKafkaProducer:
        """The broker's `transaction.max.timeout.ms` is found by trying, since few users may read its settings."""
        while True:
            tried_ms = self._transaction_ms
            try:
                return await self.started(partial(self.producer, transactional_id))
            except errors.InvalidTransactionTimeout:
                if tried_ms < _SHORTEST_TRANSACTION_MS:
                    raise
                self._transaction_ms = min(self._transaction_ms, tried_ms // 2)

    def consumer(self, *, committed_only: bool = True, **settings: Any) -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            **self._connection() | {"auto_offset_reset": "none", "metadata_max_age_ms": 15_000} | settings,
            enable_auto_commit=False,
            isolation_level="read_committed" if committed_only else "read_uncommitted",
        )

    async def started(self, make: Callable[[], Client]) -> Any:
        """One try."""
        if self._is_in_doubt:
            await self._reach(self.request_seconds * 0.8)
        client = make()
        ask_only_about_topics_in_use(client)
        watch_replies(client, self._throttling.note)
        try:
            await client.start()
        except BaseException:
            await self.give_up_on(client)
            raise
        return client

    async def give_up_on(self, client: Client) -> None:
        self._is_in_doubt = True
        await abandon(client)

    @asynccontextmanager
    async def attempt(self, action: str, seconds: float | None) -> AsyncIterator[None]:
        """aiokafka retries many things for ever; this gives them a deadline, and our own errors."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise self.interrupted(action) from None
        except FAILURES as error:
            cause = cause_of(error)
            lasting = lasting_error(cause, action, self.bootstrap)
            raise lasting or self.interrupted(action, str(cause) or type(cause).__name__) from None

    def interrupted(self, action: str, cause: object = "no answer in time") -> LogInterrupted:
        quota = self._throttling.explanation(self.request_seconds)
        return LogInterrupted(f"Kafka at {self.bootstrap}: cannot {action}: {cause}{quota}")

    async def retried(self, action: str, once: Callable[[], Awaitable[T]]) -> T:
        """For what is safe to repeat. It waits out a fault for `timeout`, and then raises LogInterrupted."""
        give_up_at, pause, failure = time.monotonic() + self.config.timeout, 0.02, None
        while (left := give_up_at - time.monotonic()) > 0:
            try:
                async with self.attempt(action, min(left, self.request_seconds)):
                    return await once()
            except LogInterrupted as error:
                if failure is None or time.monotonic() < give_up_at:  # a try that was cut short says less
                    failure = error
            await asyncio.sleep(min(pause := min(2 * pause, 0.5), left))
        raise failure or self.interrupted(action)


def _listed(failures: list[Unreachable]) -> str:
    return ", ".join(f"{each.address} ({each})" for each in failures)
