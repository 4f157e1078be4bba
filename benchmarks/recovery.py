"""How soon work flows again after kill -9 of a worker, with the default settings, and what is sampled twice.

python -m benchmarks.recovery
"""

import argparse
import asyncio
import signal
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.served import LOGS, log_settings, new_folder, running, wait_for
from rollbook.schemas.config_file import load_config
from rollbook.schemas.events import Step, Verdict
from rollbook.schemas.topics import Topic
from tests.chaos import plan, repeats, workload
from tests.chaos.evidence import Evidence, Topics
from tests.chaos.model import CountingModel
from tests.chaos.processes import Member, rollbook
from tests.chaos.watcher import Watcher

TARGET_SECONDS = 15
EPISODES, TURNS, CALL_SECONDS = 100, 8, 0.4
SURVIVOR, RESTARTED, CHILD = (
    "another worker takes over",
    "the only worker is started again",
    "`serve` replaces its child",
)


class Recovery(NamedTuple):
    first_call: float
    last_call: float  # until every interrupted call has been made again
    first_verdict: float  # for an interrupted episode, which first has turns left to sample
    in_flight: int
    repeated: int


async def measure(folder: Path, case: str, log: dict[str, str]) -> Recovery:
    async with CountingModel(CALL_SECONDS) as model:
        names = ["victim", "survivor"] if case == SURVIVOR else ["victim"]
        workers = [
            Member(name, "engine", workload.write_config(folder, name, model.url(name), **log)) for name in names
        ]
        victim = workers[0]
        others = Member("others", "scheduler validator batcher ledger", victim.config)
        watcher = Watcher(load_config(victim.config))
        async with running([*workers, others]):
            watching = asyncio.create_task(watcher.run())
            tasks = workload.write_tasks(folder, workload.tasks(EPISODES, TURNS, shell_every=None))
            await rollbook("submit", tasks, "--run", workload.RUN, "-n", workload.SAMPLES, "--config", victim.config)
            await wait_for("episodes to be under way", lambda: len(model.answered) >= 2.5 * EPISODES)
            kill = plan.Fault(plan.KILL, "engine", 0, began=time.time(), workers={victim.name})
            await (victim.kill_child() if case == CHILD else victim.end(signal.SIGKILL, whole_tree=True))
            if case == RESTARTED:
                victim.start()
            await asyncio.sleep(0.2)  # for its last requests to arrive
            kill.ended = time.time()
            await wait_for("every verdict", lambda: len(watcher.records[Topic.VERDICTS]) >= EPISODES)
            watching.cancel()
            await asyncio.wait([watching])
    records = [record for topic in Topic for record in watcher.records[topic]]
    topics = Topics(records)
    counted = repeats.account(Evidence(EPISODES, records, [], [], model.requests, [kill], watcher.seen_at), topics)
    victims = {each.seed: each for each in model.requests if each.worker == victim.name and each.at <= kill.ended}
    again = {each.seed: each.at for each in model.requests if victims.get(each.seed, each) is not each}
    cut_off = {
        step.episode_id for step in topics.events(Step) if step.model and workload.seed_in(step.model.text) in again
    }
    verdicts = [
        watcher.seen_at[at] for verdict, at, _ in topics.logged(Verdict) if verdict.outcome.episode_id in cut_off
    ]
    moments = (moment - kill.began for moment in (min(again.values()), max(again.values()), min(verdicts)))
    return Recovery(*moments, counted.in_flight.total(), len(model.requests) - EPISODES * TURNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", choices=LOGS, help="default: both")
    chosen, slowest = parser.parse_args().log, 0.0
    print(f"{EPISODES} episodes of {TURNS} turns, at {CALL_SECONDS} s a call. Times are from the kill.\n")
    print("| Log | After the kill | First call again | Last | First verdict | Calls in flight | Repeated |")
    print("|---" * 7 + "|")
    for log in [chosen] if chosen else LOGS:
        with log_settings(log) as new_log:
            for case in (SURVIVOR, RESTARTED, CHILD):
                with new_folder() as folder:
                    found = asyncio.run(measure(folder, case, new_log()))
                times = " | ".join(f"{seconds:.1f} s" for seconds in found[:3])
                print(f"| {log} | {case} | {times} | {found.in_flight} | {found.repeated} |", flush=True)
                slowest = max(slowest, found.first_verdict)
    if slowest > TARGET_SECONDS:
        raise SystemExit(f"Verdicts took {slowest:.1f} s to flow again; the target is {TARGET_SECONDS} s")


if __name__ == "__main__":
    main()
