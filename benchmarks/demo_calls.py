"""Records the model calls of the demo's project, and makes them again."""

import asyncio
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import yaml

from rollbook.cli.project import TASK_FILE, starter_files, write_files
from rollbook.cli.serving.run import run_to_end
from rollbook.consumers.run_progress import RunProgress
from rollbook.engine.backends.base import Completion, Request
from rollbook.engine.backends.policies import PolicyBackend
from rollbook.engine.backends.starting import open_model
from rollbook.infra import cache_hits
from rollbook.infra.cache_hits import CacheHits
from rollbook.infra.log.opening import open_log
from rollbook.producers.checking import read_tasks
from rollbook.producers.run_settings import RunSettings
from rollbook.producers.submit import plan_submission
from rollbook.schemas.config import Config
from rollbook.schemas.config_file import DEFAULT_FILE, PINS_VARIABLES, load_config


@dataclass(frozen=True)
class Call:
    request: Request
    completion: Completion


Episodes = list[list[Call]]


@dataclass(frozen=True)
class Measured:
    episodes: Episodes
    seconds: np.ndarray  # wall and CPU
    hits: CacheHits


def clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def calls_of(episodes: Episodes) -> list[Call]:
    return [call for episode in episodes for call in episode]


@contextmanager
def demo_project(**model: object) -> Iterator[Config]:
    files = starter_files()
    settings = yaml.safe_load(files[DEFAULT_FILE])
    settings["model"] |= model
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ):
        for variable in PINS_VARIABLES:
            os.environ.pop(variable, None)
        write_files(Path(folder), files | {DEFAULT_FILE: yaml.safe_dump(settings)})
        yield load_config(Path(folder, DEFAULT_FILE))


async def run_demo(config: Config, samples: int, seed: int) -> Measured:
    """Timed from its first model call to the end of its last."""
    episodes, moments, sample = defaultdict(list), [], PolicyBackend.sample

    async def recording(backend: PolicyBackend, request: Request) -> Completion:
        moments.append(clocks())
        completion = await sample(backend, request)
        moments.append(clocks())
        episodes[request.episode].append(Call(request, completion))
        return completion

    tasks = read_tasks(config, config.file.with_name(TASK_FILE), f"seed-{seed}", samples=samples)
    with patch.object(PolicyBackend, "sample", recording), cache_hits.tallied() as hits, redirect_stdout(StringIO()):
        async with open_log(config) as log:
            plan = await plan_submission(log, config, tasks, samples=samples, settings=RunSettings(seed=seed))
            print(await run_to_end(log, config, plan))
            await (progress := RunProgress(log, tasks.run)).catch_up()
    if progress.quarantined:
        raise SystemExit(f"error: {progress.quarantined.total()} episodes failed, so nothing is measured")
    in_order = sorted(episodes.values(), key=lambda calls: calls[0].request.affinity)
    return Measured(in_order, moments[-1] - moments[0], hits)


async def replay(config: Config, episodes: Episodes) -> Measured:
    """All episodes at once, each making its calls in turn, from an empty cache."""
    async with open_model(config) as model:

        async def play(calls: list[Call]) -> list[Call]:
            return [Call(call.request, await model.backend.sample(call.request)) for call in calls]

        with cache_hits.tallied() as hits:
            began = clocks()
            played = await asyncio.gather(*map(play, episodes))
            return Measured(played, clocks() - began, hits)


def set_apart(episodes: Episodes) -> Episodes:
    """Gives each task a first token of its own, and each call exactly its recorded number of tokens to sample."""

    def changed(call: Call) -> Call:
        ids, count = call.request.prompt_ids.copy(), len(call.completion.ids)
        ids[0] += call.request.affinity
        request = replace(call.request, prompt_ids=ids, max_tokens=count, stop_ids=frozenset(), stop_strings=())
        return replace(call, request=request)

    return [[*map(changed, calls)] for calls in episodes]
