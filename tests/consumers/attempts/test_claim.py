from types import SimpleNamespace

import pytest

from rollbook.consumers.attempts import claim
from rollbook.consumers.attempts.watermark import Watermark
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Progress
from rollbook.schemas.topics import Partition, Topic


@pytest.mark.parametrize(("seconds", "commits"), [([0], 1), ([10, 0], 2), ([10, 10], 2)])
async def test_a_claim_is_confirmed_again_if_the_answer_is_stale_but_a_slow_log_stops_no_call(
    monkeypatch, seconds, commits
):
    clock, made = SimpleNamespace(now=100), []
    monkeypatch.setattr(claim, "time", SimpleNamespace(monotonic=lambda: clock.now))

    async def commit(entries, progress):
        clock.now += seconds[len(made)]
        made.append(progress)
        return []

    watermark = Watermark(Progress(0), 0, {Topic.ATTEMPTS: 0, Topic.CALLBACKS: 0})
    shared = claim.SharedClaim(SimpleNamespace(commit=commit), Partition(Topic.RELEASES, 0), watermark)
    async with alongside(shared.run()):
        await shared.confirm()
    assert len(made) == commits
