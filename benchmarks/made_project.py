"""A project with four finished training runs of made-up episodes: two arms, each with two seeds.

python -m benchmarks.made_project FOLDER --episodes 100000
"""

import argparse
import asyncio
import json
import math
import random
import uuid
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from statistics import fmean

from benchmarks.made_episodes import AGENT, MAX_TURNS, SAMPLES, Episode, task
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.pins.fingerprints import batch_fingerprint
from rollbook.schemas import events
from rollbook.schemas.config import Config
from rollbook.schemas.config_file import load_config

RUNS = ("grpo-1", "grpo-2", "tis-1", "tis-2")
GROUPS_PER_BATCH = 16
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_GROUP, _MAX_STALENESS = "trainer", 2
# The ledger does not read callbacks, so a run has only these first ones, and later verdicts point at them in turn.
_TASKS_WITH_CALLBACKS = 16


class _Run:
    def __init__(self, name: str, tasks: int, config: Config, callback_ends: list[int]) -> None:
        self._name, self._tasks, self._config, self._callback_ends = name, tasks, config, callback_ends
        self._arm, self._seed = name.split("-")[0], int(name.split("-")[1])
        self._chance = random.Random(name)
        self._trainer = {"run": name, "group": _GROUP}
        self._callbacks: list[events.Pointer] = []
        self._groups: list[events.Group] = []
        self._left_out: list[events.LeftOut] = []
        self._rewards: list[float] = []
        self._updates = 0

    def entries(self) -> Iterator[list[Entry]]:
        """A task's worth at a time."""
        seeds = {"seed": self._seed, "data_seed": self._seed}
        opened = events.RunOpened.of(self._name, self._config, samples=SAMPLES, max_staleness=_MAX_STALENESS, **seeds)
        subscribed = events.TrainerSubscribed(**self._trainer, groups_per_batch=GROUPS_PER_BATCH)
        settings = {"learning_rate": 2e-6, "importance_sampling": self._arm == "tis"}
        configured = events.TrainerConfigured(**self._trainer, settings_json=json.dumps(settings))
        yield [Entry.of(opened), Entry.of(subscribed), Entry.of(configured)]
        of_the_run = opened.model_dump(include={"run", "seed", "config_json"})
        for index, number in enumerate(random.Random(self._seed).sample(range(self._tasks), self._tasks)):
            release = events.Release(task=task(self._name, number), task_index=index, **of_the_run)
            entries = [Entry.of(release.task), *self._sampled(release, index % len(self._callback_ends))]
            yield entries + ([*map(Entry.of, self._trained())] if len(self._groups) == GROUPS_PER_BATCH else [])
        ending = [
            *(self._trained() if self._groups else ()),
            events.RunSealed(run=self._name, task_ends=[]),
            events.RunReleased(run=self._name, tasks=self._tasks, episodes=self._tasks * SAMPLES, task_ends=[]),
            events.DataEnded(**self._trainer, batches=self._updates, left_out=self._left_out),
        ]
        yield [*map(Entry.of, ending)]

    def _sampled(self, release: events.Release, partition: int) -> Iterator[Entry]:
        yield Entry.of(release, partition)
        skill = 0.2 + (0.65 if self._arm == "tis" else 0.6) * (1 - math.exp(-4 * release.task_index / self._tasks))
        version = max(0, self._updates - self._chance.randint(0, _MAX_STALENESS))
        members = []
        for sample in range(SAMPLES):
            episode = Episode(release, sample, version, skill, self._chance)
            if release.task_index < _TASKS_WITH_CALLBACKS:
                self._callbacks.append(events.Pointer(partition=partition, offset=self._callback_ends[partition]))
                self._callback_ends[partition] += 1
                yield Entry.of(episode.callback(_MODEL), partition)
            verdict = episode.verdict(self._callbacks[(release.task_index * SAMPLES + sample) % len(self._callbacks)])
            yield from (Entry.of(event, partition) for event in (episode.attempt, *episode.steps, verdict))
            if verdict.trainable:
                place = {"episode_id": episode.id, "callback": verdict.callback}
                members.append(events.Member(**place, fingerprint=verdict.fingerprint))
                self._rewards.append(episode.outcome.reward)
            else:
                why = "eval" if verdict.accepted else "quarantined"
                self._left_out.append(events.LeftOut(task_id=release.task.task_id, episode_id=episode.id, reason=why))
        if members:
            self._groups.append(events.Group(task_id=release.task.task_id, members=members))

    def _trained(self) -> list[events.Event]:
        number, label = self._updates, f"{self._name}-{self._updates + 1}"
        fingerprint = batch_fingerprint(member.fingerprint for group in self._groups for member in group.members)
        so_far = number * GROUPS_PER_BATCH + len(self._groups)
        batch = self._trainer | {"batch": number, "groups_so_far": so_far, "fingerprint": fingerprint}
        metrics = {"clip_fraction": 0.02, "sampler_kl": 0.002, "loss": 0.1, "grad_norm": 1.0}
        metrics |= {"importance_weight": 1.0} if self._arm == "tis" else {}
        metrics = {name: mean * self._chance.lognormvariate(0, 0.2) for name, mean in metrics.items()}
        written = [
            events.BatchWanted(**self._trainer, batch=number),
            events.Batch(
                **batch, groups=self._groups, left_out=self._left_out, policy_version=number,
                mean_reward=fmean(self._rewards),
            ),
            events.Update(**batch, update=number, next_batch=number + 1, metrics=metrics),
            events.PolicyPublished(
                policy=self._name, version=number + 1, label=label, parent=f"{self._name}-{number}" if number else None,
                weights_hash=None, folder=None, is_adapter=False,
            ),
            events.PolicySettled(label=label, error=None),
        ]  # fmt: skip
        self._groups, self._left_out, self._rewards, self._updates = [], [], [], number + 1
        return written


async def _write_log(config: Config, episodes: int) -> None:
    """The runs go on side by side, so their records alternate."""
    tasks = episodes // SAMPLES // len(RUNS)
    async with open_log(config) as log:
        callback_ends = [0] * config.partitions
        entries: list[Entry] = []
        for turn in zip_longest(*(_Run(name, tasks, config, callback_ends).entries() for name in RUNS), fillvalue=[]):
            entries += (entry for of_one_run in turn for entry in of_one_run)
            if len(entries) > 2000:
                await log.append(entries)
                entries = []
        await log.append(entries)


def make_project(folder: Path, episodes: int, bootstrap: str | None = None) -> None:
    folder.mkdir(parents=True)
    agent = {"kind": "builtin", "tools": ["search_case"], "max_turns": MAX_TURNS, "reward": "contains"}
    settings = {"model": {"name": _MODEL, "backend": "torch"}, "agents": {AGENT: agent}}
    if bootstrap:
        settings["kafka"] = {"bootstrap": bootstrap, "prefix": f"benchmark-{uuid.uuid4().hex[:8]}"}
    (file := folder / "rollbook.yaml").write_text(json.dumps(settings))
    asyncio.run(_write_log(load_config(file), episodes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one. The first command that reads it builds its ledger")
    parser.add_argument("--episodes", type=int, default=100_000, help=f"a multiple of {SAMPLES * len(RUNS)}")
    parser.add_argument("--bootstrap", help="a broker to leave topics on. Default: the embedded log")
    arguments = parser.parse_args()
    if arguments.episodes < 1 or arguments.episodes % (SAMPLES * len(RUNS)):
        parser.error(f"--episodes must be a multiple of {SAMPLES * len(RUNS)}")
    make_project(arguments.folder, arguments.episodes, arguments.bootstrap)


if __name__ == "__main__":
    main()
