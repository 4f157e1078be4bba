"""Runs real Rollbook processes under seeded faults, and checks the invariants from the topics.

The seed fixes the episodes and the faults, but not where a fault catches a process. The exit status is 1 on a breach,
and the folder is then kept, with each process's log and `evidence.pickle`.
"""

import argparse
import asyncio
import pickle
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import disks, plan, processes


def _options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=10_000, help="an even number")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--log", choices=("kafka", "embedded"), default="kafka", help="kafka starts three brokers")
    parser.add_argument("--bootstrap", metavar="HOST:PORT", help="use these brokers instead, and spare them")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--concurrency", type=int, default=24, help="of each worker")
    parser.add_argument("--stand-bys", type=int, default=1, help="for the scheduler, the validator and the batcher")
    parser.add_argument("--only", action="append", choices=plan.WEIGHTS, metavar="KIND", help="as the table names it")
    parser.add_argument("--break-commit-order", action="store_true", help="to see the harness fail")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this new folder, and keep it")
    options = parser.parse_args()
    if options.episodes < 2 or options.episodes % 2:
        parser.error("--episodes must be even and at least 2, since each task has two")
    if min(options.workers, options.concurrency) < 1 or min(options.faults, options.stand_bys) < 0:
        parser.error("--workers and --concurrency must be at least 1, and --faults and --stand-bys at least 0")
    if options.bootstrap and options.log != "kafka":
        parser.error("--bootstrap needs --log kafka")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    possible = plan.kinds_for(options.log == "kafka", options.log == "kafka" and not options.bootstrap)
    options.kinds = options.only or possible
    if impossible := set(options.kinds) - set(possible):
        parser.error(f"this log cannot suffer: {', '.join(sorted(impossible))}")
    return options


def main():
    options, began = _options(), time.monotonic()
    options.may_mount = disks.own_mounts()
    processes.adopt_orphans()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))

    from tests.chaos import report, trial  # numpy starts threads, which must come after `own_mounts`

    folder = (options.keep or Path(tempfile.mkdtemp(prefix="chaos-"))).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        evidence = asyncio.run(trial.Trial(folder, options).run())
    except KeyboardInterrupt:
        trial.say(f"Interrupted. The logs are in {folder}")
        return 130
    finally:
        processes.send(processes.descendants(), signal.SIGKILL)
    judged = report.judge(evidence)
    for line in report.details(judged):
        print(line, file=sys.stderr)
    log = "the embedded log" if options.log == "embedded" else "Kafka" if options.bootstrap else "three Kafka brokers"
    print(f"Seed {options.seed}, on {log}, with {options.workers} workers, in {time.monotonic() - began:.0f} s.\n")
    print(report.markdown(judged))
    if judged.has_passed and not options.keep:
        shutil.rmtree(folder)
    else:
        (folder / "evidence.pickle").write_bytes(pickle.dumps(evidence))
        trial.say(f"The logs and the evidence are in {folder}")
    return 0 if judged.has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
