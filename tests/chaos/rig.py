"""All that a trial runs and can break: the log, the model, the disks and a process for each role."""

import asyncio
import signal
import time
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.schemas.config_file import load_config
from rollbook.schemas.topics import Topic
from tests.chaos import trainer, workload
from tests.chaos.disks import Disk
from tests.chaos.model import CountingModel
from tests.chaos.processes import Member
from tests.chaos.proxy import BrokerProxy
from tests.chaos.records import Forger
from tests.chaos.watcher import Watcher

_LATENCY_SECONDS = 0.3
_REQUEST_TIMEOUT = 18


class Rig:
    cluster = proxy = log_disk = None

    def __init__(self, folder, options):
        self.folder = folder
        self.checkpoint = folder / "checkpoint.json"
        self.members = {}
        self._options = options
        self._prefix = f"chaos-{uuid.uuid4().hex[:8]}"
        self._bootstrap = options.bootstrap

    @asynccontextmanager
    async def opened(self):
        """No role is started yet."""
        options, home = self._options, self.folder / "home"
        async with AsyncExitStack() as stack:
            if options.log == "kafka" and not self._bootstrap:
                from tests.support.cluster import KafkaCluster

                self.cluster = stack.enter_context(KafkaCluster(self.folder / "kafka"))
                self._bootstrap = self.cluster.bootstrap
            if self._bootstrap:
                self.proxy = await stack.enter_async_context(BrokerProxy(self._bootstrap))
            else:
                self.log_disk = Disk(home / "log", options.may_mount)
                stack.callback(self.log_disk.close)
            self.ledger_disk = Disk(home / "ledger", options.may_mount)
            stack.callback(self.ledger_disk.close)
            self.model = await stack.enter_async_context(CountingModel(_LATENCY_SECONDS))
            # The scheduler releases enough for the living to work on while one worker is dead.
            self.config = load_config(self._write_config("rollbook", concurrency=3 * options.concurrency))
            self.ledger_folder = ledger_folder(self.config)
            self.watcher = Watcher(self.config)
            self.forger = Forger(self.config, self.watcher)
            self._add_members()
            stack.push_async_callback(self.end_all, signal.SIGKILL)
            yield self

    def _write_config(self, name, **settings):
        common = {"bootstrap": self._bootstrap, "prefix": self._prefix, "request_timeout": _REQUEST_TIMEOUT}
        common["partitions"] = 2 * self._options.workers
        return workload.write_config(self.folder, name, self.model.url(name), **common | settings)

    def _add_members(self):
        options, file = self._options, self.config.file
        members = []
        for name in (f"engine-{number}" for number in range(options.workers)):
            own = {"home": f"home-{name}"} if self.config.kafka else {}
            own |= {"bootstrap": self.proxy.bootstrap} if self.proxy and name == "engine-0" else {}
            members.append(Member(name, "engine", self._write_config(name, concurrency=options.concurrency, **own)))
        sabotage = [Path(__file__).with_name("sabotage")] if options.break_commit_order else []
        for role in ("scheduler", "validator", "batcher"):
            paths = sabotage if role == "validator" else ()
            members += [Member(f"{role}-{n}", role, file, import_paths=paths) for n in range(1 + options.stand_bys)]
        members.append(Member("ledger-0", "ledger", file))
        training = trainer.command(file, workload.RUN, self.checkpoint)
        members.append(Member("trainer-0", "trainer", file, training))
        self.members = {member.name: member for member in members}

    def of_role(self, role):
        return [member for member in self.members.values() if member.role == role]

    def has_work(self):
        verdicts, forger = self.watcher.records[Topic.VERDICTS], self.forger
        return len({each.value for each in verdicts} - forger.garbage) < self._options.episodes

    def is_sampling(self, worker):
        return any(each.worker == worker and each.at > time.time() - 0.3 for each in self.model.requests[-50:])

    async def end_all(self, number):
        """Gives the members for which the signal was not enough."""
        members = [*self.members.values()]
        ended = await asyncio.gather(*(each.end(number, whole_tree=number == signal.SIGKILL) for each in members))
        return [member for member, has_ended in zip(members, ended, strict=True) if not has_ended]
