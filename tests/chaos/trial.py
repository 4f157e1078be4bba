"""One trial: the run with faults, the same run without them beside it, and the gathering of evidence."""

import asyncio
import json
import signal
import sys
import time
from contextlib import suppress

import psutil

from rollbook.consumers.ledger.manifest import Manifest
from rollbook.infra.log.base import reached
from rollbook.infra.log.opening import open_log
from rollbook.schemas.codec import decode
from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import RollbookError, UnreadableRecord
from rollbook.schemas.topics import Topic
from tests.chaos import ledgers, plan, processes, workload
from tests.chaos.evidence import Evidence, read_records
from tests.chaos.faults import Striker
from tests.chaos.model import CountingModel
from tests.chaos.pacing import strike_all
from tests.chaos.rig import Rig
from tests.chaos.waiting import until

_MAX_AHEAD = 768  # tasks: a trainer that stays away holds the run back
_PATIENCE_SECONDS = 120  # without progress
_SETTLE_SECONDS = 60
_TELL_EVERY_SECONDS = 30


def say(text):
    print(f"{time.strftime('%X')} {text}", file=sys.stderr, flush=True)


class Trial:
    def __init__(self, folder, options):
        self._folder = folder
        self._options = options
        self._rig = Rig(folder, options)
        tasks = workload.write_tasks(folder, workload.tasks(options.episodes))
        self._submission = [tasks, "--run", workload.RUN, "-n", workload.SAMPLES, "--seed", options.seed]
        self._faults = plan.plan(options.seed, options.faults, options.kinds)
        self._calls = options.episodes * workload.TURNS
        self._mishaps = []

    async def run(self):
        say(f"Running {self._options.episodes} episodes with faults and without, in {self._folder}")
        calm = asyncio.create_task(self._calm_run())
        async with self._rig.opened() as rig:
            await processes.rollbook(
                "submit", *self._submission, "--max-ahead", _MAX_AHEAD, "--config", rig.config.file
            )
            say(f"Starting {', '.join(rig.members)}")
            for member in rig.members.values():
                member.start()
            watching = asyncio.create_task(rig.watcher.run())
            try:
                has_ended, calm_records = await self._suffer(), await calm
                if has_ended:
                    await self._settle()
            finally:
                watching.cancel()
                await asyncio.wait([watching])
            return await self._gather(calm_records)

    async def _calm_run(self):
        async with CountingModel() as model:
            file = workload.write_config(self._folder, "calm", model.url("calm"), home="calm-home")
            await processes.rollbook("run", *self._submission, "--config", file)
        return await read_records(load_config(file))

    async def _suffer(self):
        """Whether the trainer got to the end of its data."""
        rig, [trainer] = self._rig, self._rig.of_role("trainer")
        striker = Striker(rig, say)
        striking = asyncio.create_task(
            strike_all(self._faults, striker, rig.model, lambda: len(rig.model.answered) / self._calls)
        )
        before, moved_at, told_at = None, time.monotonic(), time.monotonic()
        try:
            while not (striking.done() and trainer.is_done) and not self._has_lost_what_was_dropped():
                await asyncio.sleep(0.2)
                if striking.done():
                    striking.result()
                if before != (now := self._progress()):
                    before, moved_at = now, time.monotonic()
                elif time.monotonic() - moved_at > _PATIENCE_SECONDS:
                    self._mishaps.append(f"nothing moved for {_PATIENCE_SECONDS} seconds after {now}")
                    break
                if time.monotonic() - told_at > _TELL_EVERY_SECONDS:
                    told_at = time.monotonic()
                    say(f"== {now}")
        finally:
            striking.cancel()
            await asyncio.wait([striking])
            self._mishaps += striker.breaches
        return trainer.is_done

    def _progress(self):
        records, struck = self._rig.watcher.records, sum(bool(fault.began) for fault in self._faults)
        counts = ", ".join(f"{len(records[topic])} {topic}" for topic in (Topic.VERDICTS, Topic.BATCHES))
        return f"{len(self._rig.model.answered)} of {self._calls} calls, {counts}, {struck} faults"

    def _has_lost_what_was_dropped(self):
        """With the commit order broken, the run cannot end. This spares the wait for it."""
        with suppress(FileNotFoundError, ValueError):
            dropped = json.loads((self._folder / "dropped.json").read_text())
            return len(self._rig.watcher.records[Topic.VERDICTS]) + len(dropped) >= self._options.episodes
        return False

    async def _settle(self):
        """The checks tell what is still missing if the time runs out."""
        rig, records = self._rig, self._rig.watcher.records

        def is_settled():
            letters = set()
            for record in records[Topic.DEAD_LETTERS]:
                with suppress(UnreadableRecord):
                    letter = decode(Topic.DEAD_LETTERS, record.value)
                    letters.add(letter.source.on(letter.source_topic))
            others = (record for topic in Topic if topic != Topic.DEAD_LETTERS for record in records[topic])
            return all(record.position in letters for record in others if record.value in rig.forger.garbage)

        async def has_read_all():
            async with open_log(rig.config) as log:
                ends = await log.ends(log.partitions(*Topic))
            kept = {at: end for at, end in ends.items() if at.topic != Topic.CALLBACKS}
            await until(lambda: reached(rig.watcher.offsets, ends), _SETTLE_SECONDS)
            await until(lambda: Manifest.read(rig.ledger_folder).reaches(kept), _SETTLE_SECONDS, every=0.2)

        await has_read_all()
        await until(is_settled, _SETTLE_SECONDS, every=0.5)
        await has_read_all()
        await until(lambda: all(member.is_ready() for member in rig.members.values()), _SETTLE_SECONDS)

    async def _gather(self, calm_records):
        rig = self._rig
        say(f"== {self._progress()}. Checking")
        await until(lambda: not processes.descendants("bwrap"), 10)
        left = dict.fromkeys(processes.descendants("bwrap"), "while the workers were idle")
        self._mishaps += [f"{member.name} did not stop on SIGTERM" for member in await rig.end_all(signal.SIGTERM)]
        brokers = {rig.cluster.pid(node) for node in rig.cluster.nodes} if rig.cluster else set()

        def strays():
            return [process for process in processes.descendants() if process.pid not in brokers]

        await until(lambda: not strays(), 10)
        left |= dict.fromkeys(strays(), "after all had stopped")
        left_behind = [f"{_described(process)} ran {when}" for process, when in left.items()]
        left_behind += map(str, self._folder.glob("home*/work/*"))
        processes.send(strays(), signal.SIGKILL)
        try:
            ledger = ledgers.rows_in(rig.ledger_folder)
        except RollbookError as error:
            say(f"The ledger cannot be read: {error}")
            ledger = {}
        rebuilt = await ledgers.rebuilt_rows(rig.config, self._folder / "rebuilt-ledger")
        return Evidence(
            episodes=self._options.episodes,
            records=await read_records(rig.config),
            calm_records=calm_records,
            trained=json.loads(rig.checkpoint.read_text())["trained"] if rig.checkpoint.exists() else [],
            requests=rig.model.requests,
            faults=self._faults,
            seen_at=rig.watcher.seen_at,
            copies=rig.forger.copies,
            doubtful_copies=rig.forger.doubtful_copies,
            garbage=rig.forger.garbage,
            left_behind=left_behind,
            ledger=ledger,
            rebuilt_ledger=rebuilt,
            exits={name: member.exits for name, member in rig.members.items()},
            mishaps=self._mishaps,
        )


def _described(process):
    with suppress(psutil.Error):
        return f"process {process.pid} ({' '.join(process.cmdline()):.80})"
    return f"process {process.pid}"
