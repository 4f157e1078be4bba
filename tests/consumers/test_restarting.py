import itertools
from types import SimpleNamespace

import pytest

from rollbook.consumers import restarting
from rollbook.schemas.errors import ConfigurationError, KeepsDying, LogInterrupted, NewerFormat, NotAllowed


class Log:
    is_away = False

    def partitions(self, *topics):
        return []

    async def ends(self, partitions):
        if self.is_away:
            raise LogInterrupted("no broker answers")


@pytest.fixture
def starts_with(monkeypatch):
    """Runs a role that raises these errors in turn and then ends, with a clock that leaps at each look."""
    monkeypatch.setattr(restarting, "PAUSES", (0,) * 6)
    monkeypatch.setattr(restarting, "_RETRY_SECONDS", 0)

    async def starts_with(errors, *, leap=1, log=None):
        clock, errors = itertools.count(0, leap), iter(errors)
        monkeypatch.setattr(restarting, "time", SimpleNamespace(monotonic=lambda: next(clock)))

        async def role():
            starts_with.count += 1
            if error := next(errors, None):
                raise error

        starts_with.count = 0
        await restarting.persist("validator", log or Log(), role)
        return starts_with.count

    return starts_with


async def test_a_role_that_raises_starts_again(starts_with):
    assert await starts_with([KeyError("x"), OSError("no space"), *[LogInterrupted("away")] * 10]) == 13


async def test_one_that_keeps_failing_stops_with_the_cause(starts_with):
    with pytest.raises(KeepsDying, match="the validator has failed 7 times in a row: ValueError: bad"):
        await starts_with(itertools.repeat(ValueError("bad")))
    with pytest.raises(KeepsDying, match="away"):
        await starts_with(itertools.repeat(LogInterrupted("away")))


async def test_failures_far_apart_do_not_add_up(starts_with):
    assert await starts_with([ValueError("bad")] * 50, leap=40) == 51


async def test_a_log_that_stays_away_stops_it(starts_with):
    (log := Log()).is_away = True
    with pytest.raises(LogInterrupted, match="no broker answers"):
        await starts_with([LogInterrupted("away")], log=log)


@pytest.mark.parametrize("error", [ConfigurationError("wrong"), NewerFormat("upgrade"), NotAllowed("no right")])
async def test_what_cannot_mend_itself_stops_it_at_once(starts_with, error):
    with pytest.raises(type(error)):
        await starts_with([error])
