"""Follows the topics during the faults, to note when each step could first be read."""

import asyncio
import time
from collections import defaultdict

from rollbook.infra.log.opening import open_log
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import Topic


class Watcher:
    def __init__(self, config):
        self.records = defaultdict(list)  # by topic
        self.seen_at = {}  # by position
        self.offsets = None
        self._config = config

    async def run(self):
        while True:
            try:
                await self._follow()
            except LogError:
                await asyncio.sleep(0.2)

    async def _follow(self):
        async with open_log(self._config) as log, log.read(self.offsets or log.beginning(*Topic)) as reader:
            while True:
                records, now = await reader.poll(), time.time()
                self.offsets = dict(reader.offsets)
                for record in records:
                    self.records[record.position.topic].append(record)
                    self.seen_at[record.position] = now
                await asyncio.sleep(0.05)
