"""Checks what a trainer group asks for, and records it. Its first subscription fixes how its batches are cut."""

import logging
from typing import Any, get_args

from rollbook.consumers.run_standing import RunStanding
from rollbook.infra.log.base import Entry, Log
from rollbook.infra.log.events import scan_events
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import MAX_STALENESS, OnFailure, Order, RunEvent, TrainerConfigured, TrainerSubscribed
from rollbook.schemas.identity import checked_name, checked_number
from rollbook.schemas.topics import Topic

logger = logging.getLogger(__name__)


def checked_subscription(
    run: str,
    group: str,
    groups_per_batch: int,
    order: Order,
    on_failure: OnFailure,
    drop_zero_variance: bool,
    max_staleness: int | None,
) -> TrainerSubscribed:
    _check_choice("order", order, get_args(Order))
    _check_choice("on_failure", on_failure, get_args(OnFailure), ". Replacements are `submit`'s `max_replacements`")
    _check_choice("drop_zero_variance", drop_zero_variance, (True, False))
    if max_staleness is not None:
        max_staleness = checked_number("max_staleness", max_staleness, 0, MAX_STALENESS)
    return TrainerSubscribed(
        run=checked_name("run", run),
        group=checked_name("group", group),
        groups_per_batch=checked_number("groups_per_batch", groups_per_batch, 1),
        order=order,
        on_failure=on_failure,
        drop_zero_variance=bool(drop_zero_variance),
        max_staleness=max_staleness,
    )


def _check_choice(name: str, value: Any, choices: tuple[object, ...], advice: str = "") -> None:
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r:.60}{advice}")


async def announce(log: Log, asked: TrainerSubscribed) -> TrainerSubscribed:
    """Gives the group's first subscription."""
    standing, first = await _first_of_its_group(log, asked)
    standing.refuse_if_pruned()
    if first is None:
        if (
            asked.max_staleness is not None
            and not standing.is_paced
            and (standing.opened or standing.first_subscription)
        ):
            logger.warning(
                "Run %r %s, and what is too old by its turn will be left out as stale. With `max_staleness` given"
                " to `submit`, a run waits for its trainer from the start",
                asked.run,
                "is sampled freely for its first group"
                if standing.first_subscription
                else "has been sampled freely so far",
            )
        await log.append([Entry.of(asked)])
        return await announce(log, asked)
    recorded = dict(first) | {"max_staleness": standing.staleness_bound(first)}
    stated = {name: value for name, value in asked if value is not None}
    if others := [f"{name}={recorded[name]!r}" for name, value in stated.items() if value != recorded[name]]:
        raise InputError(
            f"group {asked.group!r} reads run {asked.run!r} with {', '.join(others)}. "
            f"Other settings need another group name{', and `max_staleness`' if standing.is_paced else ''}"
        )
    return first


async def record_settings(log: Log, asked: TrainerSubscribed, settings_json: str) -> None:
    """Unless they are the group's latest already."""
    configured = TrainerConfigured(run=asked.run, group=asked.group, settings_json=settings_json)
    recorded = scan_events(log, TrainerConfigured, log.beginning(Topic.CONTROL), run=asked.run)
    if [event async for event in recorded if event.group == asked.group][-1:] != [configured]:
        await log.append([Entry.of(configured)])


async def _first_of_its_group(log: Log, asked: TrainerSubscribed) -> tuple[RunStanding, TrainerSubscribed | None]:
    standing, first = RunStanding(), None
    async for event in scan_events(log, RunEvent, log.beginning(Topic.CONTROL), run=asked.run):
        standing.note(event)
        if first is None and isinstance(event, TrainerSubscribed) and event.group == asked.group:
            first = event
    return standing, first
