"""A short, seeded round of each target, which needs no fuzzer."""

import random
from importlib import import_module
from pathlib import Path

import pytest

TARGETS = sorted(path.stem for path in Path(__file__).with_name("targets").glob("*.py"))


def mutated(rng, seeds):
    data, other = rng.choice(seeds), rng.choice(seeds)
    at, start = rng.randint(0, len(data)), rng.randint(0, len(other))
    inserted = rng.choice([b"", rng.randbytes(rng.randint(1, 4)), other[start : start + rng.randint(1, 40)]])
    return data[:at] + inserted + data[at + rng.choice([0, 1, 8, len(data)]) :]


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_read_or_refused(name):
    target = import_module(f"tests.fuzz.targets.{name}")
    rng, seeds = random.Random(0), target.seeds()
    assert seeds
    for data in (*seeds, *(mutated(rng, seeds) for _ in range(300))):
        target.read(data)
