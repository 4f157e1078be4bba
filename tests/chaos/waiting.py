"""Waiting on a condition without holding up the model, which shares the loop."""

import asyncio
import time


async def until(condition, seconds, every=0.05):
    """Whether it came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(every)
    return True
