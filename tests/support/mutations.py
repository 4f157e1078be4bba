"""Changing one field of a JSON document."""

import math
from contextlib import contextmanager

GONE = object()


@contextmanager
def changed(document, path, value):
    """In place, and undone afterwards. A path is a tuple, or keys and indexes with dots between them."""
    *parents, last = [int(key) if key.isdecimal() else key for key in path.split(".")] if type(path) is str else path
    holder = document
    for key in parents:
        holder = holder[key]
    before = holder.copy()
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value
    try:
        yield document
    finally:
        holder.clear()
        (holder.update if isinstance(holder, dict) else holder.extend)(before)


def fields(value, random, path=()):
    """Each field's path and value. Of a long list, both ends and a few entries between."""
    if isinstance(value, dict):
        keys = list(value)
    elif isinstance(value, list):
        keys = (
            range(len(value)) if len(value) < 8 else sorted({0, len(value) - 1, *random.sample(range(len(value)), 6)})
        )
    else:
        return
    for key in keys:
        yield (*path, key), value[key]
        yield from fields(value[key], random, (*path, key))


def any_json(random, depth=0):
    kind = random.randrange(6 if depth < 2 else 4)
    if kind == 0:
        return random.choice([None, True, False, 0, 1, 2, -1, 254, 255, 256, 2**31, 2**64, 10**400, -(10**400)])
    if kind == 1:
        return random.choice([0.0, 1.0, 0.5, -0.5, 1e-60, -1e300, -9999.0, math.nan, math.inf, -math.inf])
    if kind == 2:
        return random.choice(
            ["", "0", "1", "free", "skill:x", "system", "tool", "unhashable", "\ud800", "\0", "é" * 999]
        )
    if kind == 3:
        return random.choice([[], {}, random.randrange(-5, 200_000), random.uniform(-20, 1)])
    if kind == 4:
        return [any_json(random, depth + 1) for _ in range(random.randrange(1, 4))]
    keys = random.sample(["text", "role", "id", "findings", "pages", "function", "content"], 2)
    return {key: any_json(random, depth + 1) for key in keys}
