import itertools
import random
from collections import Counter

import pytest

from rollbook.infra.gpus import Gpu
from rollbook.infra.placement import Placement, plan
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.service import ServiceConfig

ROLES = ("policy", "world_model", "perception", "other", "kinematics")


def needing(memory, role="other", **settings):
    return ServiceConfig(code="m:C", gpu_memory=memory, role=role, **settings)


def cards(*free):
    return [Gpu(str(index), each) for index, each in enumerate(free)]


def holds(services, swapped, where):
    """Whichever of the group is loaded."""
    for loaded in swapped or [None]:
        used = Counter()
        for name, gpu in where.items():
            used[gpu] += services[name].gpu_memory if name not in swapped or name == loaded else 0
        if any(taken > gpu.free for gpu, taken in used.items()):
            return False
    return True


def by_brute_force(services, gpus):
    sized = [name for name, each in services.items() if each.gpu_memory and not each.url]
    fixed = {name for name, each in services.items() if each.mode == "on_demand" and not each.url}
    for level, roles in enumerate([(), ROLES[:2], ROLES[:4]]):
        swapped = fixed | {name for name in sized if services[name].role in roles and not services[name].mode}
        for places in itertools.product(gpus, repeat=len(sized)):
            if holds(services, swapped, dict(zip(sized, places, strict=True))):
                return level, swapped, set(sized)
    return None, None, None


def test_random_plans_fit_and_swap_no_more_than_brute_force_does():
    levels = Counter()
    for seed in range(1500):
        draw = random.Random(seed)
        gpus = cards(*(draw.randint(4, 16) for _ in range(draw.randint(1, 3))))
        services = {
            f"s{index}": needing(
                draw.randint(0, 9),
                draw.choice(ROLES),
                mode=draw.choice([None] * 6 + ["resident", "on_demand"]),
                **({"url": "http://127.0.0.1:1"} if draw.random() < 0.1 else {}),
            )
            for index in range(draw.randint(1, 6))
        }
        level, swapped, sized = by_brute_force(services, gpus)
        levels[level] += 1
        if level is None:
            with pytest.raises(ConfigurationError):
                plan(services, gpus)
            continue
        made = plan(services, gpus)
        where = {name: each.gpu for name, each in made.items() if each.gpu}
        assert made.keys() == {name for name, each in services.items() if not each.url}, seed
        assert {name for name, each in made.items() if not each.is_resident} == swapped, seed
        assert where.keys() == sized and holds(services, swapped, where), seed
        assert plan(dict(reversed(services.items())), gpus) == made, seed
    assert len(levels) == 4 and min(levels.values()) > 30


def test_packing_is_exact_where_largest_first_fails():
    made = plan({f"s{index}": needing(size) for index, size in enumerate([3, 3, 2, 2, 2])}, cards(6, 6))
    assert all(each.is_resident for each in made.values()) and made["s0"].gpu == made["s1"].gpu


@pytest.mark.timeout(60)
def test_many_services_that_just_miss_are_planned_at_once():
    made = plan({f"s{index}": needing(100 + index) for index in range(25)}, cards(*[298] * 12))
    assert not any(each.is_resident for each in made.values())


def test_without_a_gpu_all_are_resident_unless_fixed():
    made = plan({"a": needing("80GiB", "policy"), "b": needing("1GiB", mode="on_demand")}, [])
    assert made == {"a": Placement(True, None), "b": Placement(False, None)}


def test_gpus_of_unknown_memory_hold_anything_and_share_the_load():
    made = plan({"a": needing("80GiB"), "b": needing("80GiB")}, cards(None, None))
    assert set(made.values()) == {Placement(True, gpu) for gpu in cards(None, None)}


def test_what_cannot_fit_is_named_with_what_is_free():
    services = {"big": needing("20GiB", "policy"), "arm": needing("512MiB", "kinematics")}
    with pytest.raises(ConfigurationError, match=r"big needs 20.0 GiB, arm needs 512 MiB, and GPU 0 has 20.0 GiB free"):
        plan(services, cards(20 * 2**30))
