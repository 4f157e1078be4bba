"""Spreads the faults over the run by its progress, and lets them overlap."""

import asyncio
import random
import time

_SPREAD = 0.85  # the share of the run by which all are due
_MOST_AHEAD = 5  # faults that may strike before they are due, so that some meet a recovery under way
_SLOWEST = 3.0  # seconds for a model call, while the run is held back for faults that are overdue


async def strike_all(faults, striker, model, progress):
    """`progress` gives the share of the model calls that have been answered."""
    waiting, latency, next_early = list(faults), model.latency, 0.0
    async with asyncio.TaskGroup() as tasks:
        while waiting:
            due = progress() / _SPREAD * len(faults) - (len(faults) - len(waiting))
            model.latency = min(_SLOWEST, latency * max(1, due - 1))
            is_time = due >= 1 or (due > -_MOST_AHEAD and time.monotonic() > next_early)
            ready = next((fault for fault in waiting if striker.can_strike(fault)), None) if is_time else None
            if ready and progress():
                waiting.remove(ready)
                tasks.create_task(striker.strike(ready))
                next_early = time.monotonic() + random.Random(ready.seed).uniform(0.5, 6)
            await asyncio.sleep(0.1)
        model.latency = latency
