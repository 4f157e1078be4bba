"""How each kind of fault is brought about, and ended again."""

import asyncio
import os
import random
import signal
import sqlite3
import time
from contextlib import closing, suppress

import psutil

from rollbook.consumers.ledger.manifest import Manifest
from tests.chaos import plan
from tests.chaos.processes import send
from tests.chaos.waiting import until

_EXPELLED_SECONDS = plan.SESSION_SECONDS + 2, plan.SESSION_SECONDS + 5
_READY_SECONDS = 60
_OF_A_ROLE = (*plan.KILLS, plan.PAUSE, plan.FREEZE, plan.TERMINATE)


class Striker:
    """A process, the brokers, the model and the log's records each suffer one fault at a time."""

    def __init__(self, rig, say):
        self.breaches = []
        self._rig = rig
        self._say = say
        self._busy = set()
        self._workers = {member.name for member in rig.of_role("engine")}

    def can_strike(self, fault):
        if fault.kind == plan.TRUNCATE and not self._segments():
            return False
        return bool(self._free_victims(fault))

    def _free_victims(self, fault):
        if fault.kind in _OF_A_ROLE:
            names = [member.name for member in self._rig.of_role(fault.target)]
        elif fault.kind in (plan.LEDGER_DISK, plan.TRUNCATE):
            names = ["ledger-0"]
        elif fault.kind in (plan.MODEL_ERRORS, plan.MODEL_HANGS):
            names = ["model"]
        elif fault.kind in (*plan.OF_BROKERS, plan.LOG_DISK):
            names = ["log"]
        else:
            names = ["engine-0" if fault.kind == plan.CUT else "topics"]
        return [name for name in names if name not in self._busy]

    async def strike(self, fault):
        rig, rng = self._rig, random.Random(fault.seed)
        fault.victim = rng.choice(self._free_victims(fault))
        self._busy.add(fault.victim)
        if fault.victim in self._workers:  # one that has only just joined has nothing to lose yet
            await until(lambda: rig.is_sampling(fault.victim), 3)
        fault.began, fault.met_work = time.time(), rig.has_work()
        title = f"{fault.kind} ({fault.victim if fault.kind in _OF_A_ROLE else fault.target or fault.victim})"
        self._say(title)
        if member := rig.members.get(fault.victim):
            member.note(title)
        await self._ACTIONS[fault.kind](self, fault, rng, member)
        fault.ended = fault.ended or time.time()
        if member:
            await until(member.is_ready, _READY_SECONDS)
        self._busy.remove(fault.victim)

    async def _kill(self, fault, rng, member):
        fault.workers = {member.name} & self._workers
        fault.sandboxes = _sandboxes_of(member)
        if fault.kind == plan.KILL_CHILD:
            await member.kill_child()
        elif not await member.end(signal.SIGKILL, whole_tree=fault.kind == plan.KILL):
            self.breaches.append(f"{member.name}'s child outlived its parent")
        await asyncio.sleep(plan.ARRIVAL_SECONDS)
        fault.ended = time.time()
        if fault.kind != plan.KILL_CHILD:
            await asyncio.sleep(rng.choice([0, 0, 1, 10]))  # back at once, or only after another has taken over
            member.start()

    async def _terminate(self, fault, rng, member):
        if not await member.end(signal.SIGTERM):
            self.breaches.append(f"{member.name} did not stop on SIGTERM")
        member.start()

    async def _stop(self, fault, rng, member):
        is_long = fault.kind == plan.FREEZE
        stopped = member.tree()[rng.choice([0, 0, -1]) :]  # the whole tree, or the child alone
        send(stopped, signal.SIGSTOP)
        try:
            seconds = rng.uniform(*_EXPELLED_SECONDS) if is_long else rng.uniform(0.3, 2.5)
            fault.workers = {member.name} & self._workers if is_long else set()
            await asyncio.sleep(seconds / 2)
            if is_long and not self._rig.config.kafka and await asyncio.to_thread(self._log_is_locked):
                fault.workers, fault.remark = self._workers, "held the log's lock"
            await asyncio.sleep(seconds / 2)
        finally:
            send(stopped, signal.SIGCONT)

    def _log_is_locked(self):
        with closing(sqlite3.connect(self._rig.config.home / "log/log.sqlite", timeout=2)) as db:
            try:
                db.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                return True
        return False

    async def _break_broker(self, fault, rng, _):
        cluster, prefix = self._rig.cluster, self._rig.config.kafka.prefix
        fault.workers, node = self._workers, rng.choice(cluster.nodes)
        if fault.target == "group":
            node = await asyncio.to_thread(cluster.group_coordinator, f"{prefix}.engine")
        elif fault.target == "transaction":
            node = await asyncio.to_thread(cluster.transaction_coordinator, f"{prefix}.engine.0")
        await asyncio.to_thread(cluster.stop if fault.kind == plan.RESTART_BROKER else cluster.kill, node)
        await asyncio.sleep(0 if fault.kind == plan.RESTART_BROKER else rng.uniform(8, 15))
        await asyncio.to_thread(cluster.start, node)

    async def _cut(self, fault, rng, member):
        proxy, fault.workers = self._rig.proxy, {member.name}
        if _peers_of(member) & set(proxy.brokers):
            raise RuntimeError(f"{member.name} reaches a broker without the proxy, so its network cannot be cut")
        proxy.cut(loudly=fault.target == "reset")
        await asyncio.sleep(rng.choice([rng.uniform(1, 4), *[rng.uniform(*_EXPELLED_SECONDS)] * 2]))
        proxy.mend()

    async def _break_model(self, fault, rng, _):
        model, before = self._rig.model, len(self._rig.model.requests)
        if fault.target == "stall":
            model.running.clear()
            await asyncio.sleep(rng.uniform(2, 6))
            model.running.set()
            return
        model.failure = fault.target
        await until(lambda: len(model.requests) > before or not self._rig.has_work(), 15, every=0.01)
        await asyncio.sleep(0 if fault.target == "silence" else rng.uniform(0.2, 1.5))
        model.failure = None

    async def _fill_disk(self, fault, rng, member):
        rig = self._rig
        disk, writers = (rig.ledger_disk, [member]) if member else (rig.log_disk, [*rig.members.values()])
        fault.workers = set() if member else self._workers
        marks = {writer: writer.mark() for writer in writers}

        def is_reported():
            said = "".join(writer.said_since(mark) for writer, mark in marks.items())
            return "No space left" in said or "disk is full" in said

        async with disk.full(writers):
            if not disk.is_mounted:
                fault.remark = "by a limit on file sizes"
            elif not await until(is_reported, 15, every=0.2):
                fault.remark = "no write failed"
            await asyncio.sleep(rng.uniform(0.5, 3))

    def _segments(self):
        return Manifest.read(self._rig.ledger_folder).segments

    async def _truncate(self, fault, rng, member):
        if not await until(self._segments, _READY_SECONDS):
            return
        segment = rng.choice(self._segments())
        with suppress(FileNotFoundError):
            os.truncate(self._rig.ledger_folder / segment.file, rng.randrange(segment.size))
        if not await until(lambda: segment.file not in {each.file for each in self._segments()}, 10, every=0.2):
            fault.remark = "mended by a restart"
            await self._terminate(fault, rng, member)

    async def _forge(self, fault, rng, _):
        forger = self._rig.forger
        ways = {plan.DUPLICATES: forger.duplicate, plan.GARBAGE: forger.litter, plan.UNKNOWN: forger.from_the_future}
        await ways[fault.kind](rng)

    _ACTIONS = {  # noqa: RUF012
        **dict.fromkeys(plan.KILLS, _kill),
        **dict.fromkeys([plan.PAUSE, plan.FREEZE], _stop),
        **dict.fromkeys(plan.OF_BROKERS, _break_broker),
        **dict.fromkeys([plan.MODEL_ERRORS, plan.MODEL_HANGS], _break_model),
        **dict.fromkeys([plan.LEDGER_DISK, plan.LOG_DISK], _fill_disk),
        **dict.fromkeys([plan.DUPLICATES, plan.GARBAGE, plan.UNKNOWN], _forge),
        plan.TERMINATE: _terminate,
        plan.CUT: _cut,
        plan.TRUNCATE: _truncate,
    }


def _sandboxes_of(member):
    count = 0
    for process in member.tree():
        with suppress(psutil.Error):
            count += sum(child.name() == "bwrap" for child in process.children())
    return count


def _peers_of(member):
    peers = set()
    for process in member.tree():
        with suppress(psutil.Error):
            peers |= {tuple(link.raddr) for link in process.net_connections("tcp")}
    return peers
