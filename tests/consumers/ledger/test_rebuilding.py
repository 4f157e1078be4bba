"""The log is the truth: a ledger that is built again has the rows of the one that grew with the run."""

import asyncio
import shutil

from rollbook.cli.results.ledger_access import current_ledger
from rollbook.consumers.ledger.manifest import Manifest, ledger_folder
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas.events import Step, ToolCall
from rollbook.schemas.topics import Partition, Topic
from tests.support.ledgers import every_row, opened
from tests.support.logged_runs import approve
from tests.support.study import study


def rows_now(project):
    return every_row(current_ledger(project.config).query)


async def litter(config, episode_id):
    """Records that nobody can read, and twice the step of an attempt that came to nothing."""
    tool = ToolCall(name="read", arguments_json="{}", output="", failed=False)
    step = Step(run="grpo-43", episode_id=episode_id, attempt=0, step=0, seconds=1, model=None, tool=tool)
    garbage = [Entry(Partition(topic, 0), b"grpo-43", b"\xff") for topic in (Topic.STEPS, Topic.UPDATES)]
    async with open_log(config) as log:
        await log.append([*garbage, Entry.of(step), Entry.of(step)])


def test_every_view_is_rebuilt_after_merges_a_restore_a_revalidation_and_dead_letters(either, gym, model):
    study(either, gym, model)
    asyncio.run(litter(either.config, either.value("SELECT min(episode_id) FROM episodes WHERE run = 'grpo-43'")))
    either.cli("status")
    either.cli("revalidate", "grpo-43", "--all", "--pins", approve(either.folder / "pins.json", "a"))
    grown, folder = rows_now(either), ledger_folder(either.config)
    assert [view for view, rows in grown.items() if not rows] == ["pruned_runs"]  # test_prune.py rebuilds that one
    assert max(segment.merges for segment in Manifest.read(folder).segments) > 1
    assert either.value("SELECT count(*) FROM verdicts WHERE superseded") == 12
    assert either.value("SELECT count(*) FROM updates WHERE superseded") == 1
    db = opened(folder)
    assert every_row(lambda query: db.sql(query).to_arrow_table()) == grown
    shutil.rmtree(folder.parent)
    assert rows_now(either) == grown
    assert len(grown["dead_letters"]) == 2
