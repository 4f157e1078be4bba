"""Which GPU each service gets, and which of them take turns. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rollbook.infra.gpus import Gpu
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.service import ServiceConfig

# The roles that are swapped, from the first choice to the last.
_LEVELS = ((), ("policy", "world_model"), ("policy", "world_model", "perception", "other"))
_UNLIMITED = 2**62


@dataclass(frozen=True)
class Placement:
    is_resident: bool = True  # the others are one group, of which one is loaded at a time
    gpu: Gpu | None = None


def plan(services: Mapping[str, ServiceConfig], gpus: Sequence[Gpu]) -> dict[str, Placement]:
    """For those without a `url`. Raises ConfigurationError."""
    own = {name: service for name, service in sorted(services.items()) if not service.url}
    sizes = {name: int(service.gpu_memory) for name, service in own.items() if service.gpu_memory and gpus}
    for roles in _LEVELS:
        swapped = {
            name
            for name, service in own.items()
            if service.mode == "on_demand" or (service.mode is None and service.role in roles and name in sizes)
        }
        # Where the group's largest fits, each of the others does.
        largest = max((name for name in sizes if name in swapped), key=sizes.__getitem__, default="")
        at_once = sorted(
            (name for name in sizes if name not in swapped or name == largest), key=lambda name: -sizes[name]
        )
        room = [_UNLIMITED if gpu.free is None else gpu.free for gpu in gpus]
        if (places := _pack([sizes[name] for name in at_once], room, set())) is not None:
            chosen = {name: gpus[place] for name, place in zip(at_once, places, strict=True)}
            chosen |= {name: chosen[largest] for name in swapped if name in sizes}
            return {name: Placement(name not in swapped, chosen.get(name)) for name in own}
    needs = ", ".join(f"{name} needs {in_gib(sizes[name])}" for name in at_once)
    has = ", ".join(f"GPU {gpu.device} has {in_gib(gpu.free or 0)} free" for gpu in gpus)
    raise ConfigurationError(
        f"the services do not fit, even with one model loaded at a time where `mode` and `role` allow: {needs}, and "
        f"{has}. Free some memory, name more GPUs in CUDA_VISIBLE_DEVICES, or give a service a `url`"
    )


def _pack(sizes: list[int], room: list[int], failed: set[tuple[int, ...]]) -> list[int] | None:
    """Exact. It tries the emptiest GPU first, which spreads the load. `sizes` descend."""
    if not sizes:
        return []
    usable = sorted(free for free in room if free >= sizes[-1])
    state = (len(sizes), *usable)
    if state in failed or sum(sizes) > sum(usable) or len(sizes) > sum(free // sizes[-1] for free in usable):
        return None
    for place in sorted(range(len(room)), key=lambda place: -room[place]):
        if room[place] >= sizes[0]:
            after = [*room[:place], room[place] - sizes[0], *room[place + 1 :]]
            if (rest := _pack(sizes[1:], after, failed)) is not None:
                return [place, *rest]
    failed.add(state)
    return None


def in_gib(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
