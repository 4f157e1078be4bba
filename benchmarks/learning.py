"""Whether the example learns: its runbook through a local Kafka for each seed, and held-out reward before and after.

python -m benchmarks.learning [--seeds 1 2 3] [--keep FOLDER] [options of train.py]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import yaml
from scipy.stats import ttest_1samp

import rollbook
from rollbook.infra.ports import free_port
from tests.support.project import child_of

EXAMPLE = Path(__file__).parents[1] / "examples" / "grpo"
ROLLBOOK = [sys.executable, "-m", "rollbook"]
QUICK = ["--samples", "4", "--groups", "2", "--eval-samples", "1"]


def command(*arguments):
    return subprocess.run([*ROLLBOOK, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def sql(query):
    return json.loads(command("sql", query, "--json"))


def configure(section, **settings):
    file = Path("rollbook.yaml")
    config = yaml.safe_load(file.read_text())
    config[section].update(settings)
    file.write_text(yaml.safe_dump(config))


@contextmanager
def kafka():
    configure("kafka", bootstrap=f"127.0.0.1:{free_port()}")
    command("kafka", "up")
    try:
        yield
    finally:
        command("kafka", "down")


@contextmanager
def serving():
    with subprocess.Popen([*ROLLBOOK, "serve"]) as process:
        try:
            yield child_of(process)
        finally:
            process.terminate()


def train(server, run, seed, options):
    def clocks():
        return time.monotonic(), sum(server.cpu_times()[:2]), os.times().children_user + os.times().children_system

    began = clocks()
    subprocess.run([sys.executable, "train.py", "--run", run, "--seed", str(seed), *options], check=True, stdout=2)
    wall, sampling, training = (end - start for start, end in zip(began, clocks(), strict=True))
    [count] = sql(f"SELECT count(*) AS episodes FROM episodes WHERE run IN ('{run}', '{run}-eval')")
    print(
        f"\n{run}: {wall:.0f} s; {training:.0f} CPU-s in the trainer; {sampling:.0f} CPU-s and "
        f"{server.memory_info().rss / 2**30:.1f} GiB in `serve`, for {count['episodes']} episodes"
    )


def report_curves(run):
    curve = sql(f"""SELECT avg(reward) AS reward FROM episodes JOIN batch_episodes USING (run, episode_id)
                    WHERE run = '{run}' GROUP BY batch ORDER BY batch""")
    print("training reward by batch:", *(f"{row['reward']:.2f}" for row in curve))
    [ratio] = sql(f"SELECT max(metrics['max_ratio_error']) AS error FROM updates WHERE run = '{run}'")
    print(f"largest |importance ratio - 1|: {ratio['error']}")
    for row in sql(f"""SELECT policy_version AS version, avg(reward) AS reward, count(reward) AS graded,
                       avg((tool_calls > 0)::INT) AS called, count_if(tool_calls = 0) AS guesses,
                       count_if(tool_calls = 0 AND reward > 0) AS lucky
                       FROM episodes WHERE run = '{run}-eval' GROUP BY ALL ORDER BY version"""):
        print(
            "version {version:2}: held-out reward {reward:.3f} of {graded} episodes; {called:.0%} call the tool; "
            "{lucky} of the other {guesses} are right".format(**row)
        )


def report_difference(label, before, after):
    """Each is a condition on `episodes`. A case's tasks share its pages, so the interval takes cases as its units."""
    pairs = f"""SELECT case_id, avg(reward) FILTER ({before}) AS old, avg(reward) FILTER ({after}) AS new
                FROM episodes WHERE ({before}) OR ({after}) GROUP BY case_id, task_id"""
    [tasks] = sql(f"""SELECT avg(old) AS old, avg(new) AS new, count_if(new > old) AS better,
                      count_if(new = old) AS same, count_if(new < old) AS worse FROM ({pairs})""")
    gains = [row["gain"] for row in sql(f"SELECT avg(new - old) AS gain FROM ({pairs}) GROUP BY case_id")]
    low, high = ttest_1samp(gains, 0).confidence_interval(0.95)
    print(
        f"{label}: {tasks['old']:.3f} to {tasks['new']:.3f}, paired difference {sum(gains) / len(gains):+.3f}, "
        f"95% interval {low:+.3f} to {high:+.3f} over {len(gains)} cases; "
        f"tasks better {tasks['better']}, same {tasks['same']}, worse {tasks['worse']}",
        flush=True,
    )


def measure(seeds, options):
    runs = {f"seed-{seed}": seed for seed in seeds}
    with serving() as server:
        for run, seed in runs.items():
            train(server, run, seed, options)
            report_curves(run)
            held_out = f"run = '{run}-eval' AND policy_version"
            [last] = sql(f"SELECT max(version) AS version FROM policies WHERE policy = '{run}'")
            report_difference(run, f"{held_out} = 0", f"{held_out} = {last['version']}")
    # Training also makes sampling less random, which a low temperature would do for nothing.
    print("\nAt temperature 0")
    configure("sampling", temperature=0)
    with serving(), rollbook.connect("rollbook.yaml") as book:
        book.collect("eval.csv", run="untrained-greedy", samples=1, timeout=1800)
        for run in runs:
            book.collect("eval.csv", run=f"{run}-greedy", policy=run, samples=1, timeout=1800)
            report_difference(run, "run = 'untrained-greedy'", f"run = '{run}-greedy'")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is kept")
    parser.add_argument("--quick", action="store_true", help="one seed and two small updates, too few to learn")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary, "grpo")
        shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns(".rollbook", "checkpoints", "corpus"))
        os.chdir(folder)
        if arguments.quick:
            arguments.seeds, options = arguments.seeds[:1], [*QUICK, *options]
            for file, rows in ((Path("train.csv"), 4), (Path("eval.csv"), 10)):
                file.write_text("".join(file.read_text().splitlines(keepends=True)[: rows + 1]))
        command("corpus", "import", "pages.csv")
        with kafka():
            measure(arguments.seeds, options)


if __name__ == "__main__":
    main()
