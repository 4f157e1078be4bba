import asyncio

from rollbook.consumers.attempts import text_keeper
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.events import scan_events
from rollbook.schemas.events import PinnedText
from rollbook.schemas.topics import Topic


async def test_a_text_is_written_once_a_run_until_it_is_forgotten(log, monkeypatch):
    monkeypatch.setattr(text_keeper, "MOST_REMEMBERED", 2)
    keeper = text_keeper.TextKeeper(log)

    async def keep(*runs):
        await keeper.keep([PinnedText(run=run, pin="settings_hash", value="v", text="{}") for run in runs])
        return "".join([text.run async for text in scan_events(log, PinnedText, log.beginning(Topic.STEPS))])

    async with alongside(keeper.run()):
        assert await asyncio.gather(*(keep("a", "b") for _ in range(3))) == ["ab"] * 3
        assert [await keep(run) for run in "acab"] == ["ab", "abc", "abc", "abcb"]
