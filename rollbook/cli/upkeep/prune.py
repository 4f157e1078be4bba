"""`prune`. `RunPruned` divides its work: before it nothing is lost, and after it only deleting is left to do."""

import os
import re
from argparse import Namespace
from pathlib import Path

from rollbook.cli.common import config_of, on_the_log
from rollbook.cli.output.result import print_lines, print_result
from rollbook.cli.output.terminal import printable
from rollbook.cli.results.ledger_access import catch_up_or_warn
from rollbook.cli.upkeep.archive import Archive
from rollbook.cli.upkeep.artifacts import episodes_with_artifacts, remove_artifacts
from rollbook.cli.upkeep.lock import alone_in
from rollbook.cli.upkeep.removal import remove_records
from rollbook.consumers.pruning import prunings, refuse_if_needed, run_of
from rollbook.infra.async_tools import in_thread
from rollbook.infra.blobs import blob_store
from rollbook.infra.log.base import Entry, Log
from rollbook.infra.log.events import scan_events
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Attempt, RunPruned, pointers
from rollbook.schemas.identity import checked_name, short_hash
from rollbook.schemas.phrases import counted
from rollbook.schemas.topics import Topic


def prune(arguments: Namespace) -> None:
    config, run = config_of(arguments), checked_name("run", arguments.run)
    folder = Path(os.path.realpath(arguments.output or config.home / "archives" / _folder_name(run)))  # never raises

    async def archive_and_remove(log: Log) -> tuple[str, list[str]]:
        if earlier := (await prunings(log)).get(run):
            outcome = f"archived earlier, in {printable(earlier.archive)}"
        else:
            outcome = await _archive(log, config, run, folder, arguments.force)
        if not arguments.json:  # at once, since the removal can take long, or fail
            print_lines(f"{run}: {outcome}")
        attempts = scan_events(log, Attempt, log.beginning(Topic.ATTEMPTS), run=run)
        episodes = {each.episode_id async for each in attempts}
        if earlier:  # any that it missed may have come back since, or be on this host alone
            episodes &= episodes_with_artifacts(Path(earlier.archive))
        await in_thread(remove_artifacts, episodes, blob_store(config))
        pruned = await prunings(log)
        notes = await remove_records(log, pruned, run)
        await catch_up_or_warn(log, config)
        return pruned[run].archive, notes

    with alone_in(config.home):
        archive, notes = on_the_log(config, archive_and_remove)
    print_result(arguments, {"run": run, "archive": archive, "notes": notes}, *notes)


def _folder_name(run: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", run).lstrip(".-")[:100]
    return plain if plain == run else f"{plain}_{short_hash(run)}"


async def _archive(log: Log, config: Config, run: str, folder: Path, despite_trainers: bool) -> str:
    if not folder.name:
        raise InputError(f"{folder}: exists already. Name a new folder with -o")
    ends = await log.ends(log.partitions(*Topic))  # first, so that whatever changes after the check is noticed below
    await refuse_if_needed(log, run, despite_trainers=despite_trainers)
    archive = Archive(log, run, folder)
    archived = await archive.write(ends, blob_store(config))
    async for record in log.scan(ends):
        if run_of(record) == run:
            raise InputError(f"run {run!r} got a record on {record.position.topic} meanwhile. Prune it once it is idle")
    by_topic = {topic.value: {at: end for at, end in archive.run_ends.items() if at.topic == topic} for topic in Topic}
    place = str(folder).encode(errors="backslashreplace").decode()
    pruned = RunPruned(run=run, archive=place, ends={topic: pointers(each) for topic, each in by_topic.items()})
    await log.append([Entry.of(pruned)])
    counts = f"{counted(archived.episodes, 'episode')} and {counted(archived.artifacts, 'artifact')}"
    return f"{counts} archived in {printable(place)}"
