"""Flags that several commands share. A titled group is described once in the reference."""

from argparse import SUPPRESS, ArgumentParser, _ActionsContainer

from rollbook.cli.parsers.values import (
    MAX_EPOCHS,
    MAX_REPLACEMENTS,
    MAX_STALENESS,
    not_negative,
    number,
    path,
    port,
    samples,
    whole,
)


def add_run(command: ArgumentParser) -> None:
    either = command.add_mutually_exclusive_group(required=True)
    either.add_argument("run", nargs="?", default=SUPPRESS, metavar="RUN", help="the run's name, also as --run NAME")
    either.add_argument("--run", default=SUPPRESS, metavar="NAME", help=SUPPRESS)


def add_runs(command: ArgumentParser) -> None:
    summary = "a run's name or a glob, also as --run NAME"
    command.add_argument("runs", nargs="*", action="extend", default=[], metavar="RUN", help=summary)
    command.add_argument("--run", action="append", dest="runs", metavar="NAME", help=SUPPRESS)


def add_pins(command: ArgumentParser) -> None:
    summary = "the approved sets (default: $ROLLBOOK_PINS_PATH, $GSJ_PINS_PATH, else `pins` in the configuration)"
    command.add_argument("--pins", type=path, metavar="FILE", help=summary)


def add_quiet(command: ArgumentParser) -> None:
    command.add_argument("-q", "--quiet", action="store_true", help="leave out the INFO lines")


def add_reading(command: ArgumentParser) -> None:
    add = command.add_argument_group("reading rows").add_argument
    add("--agent", metavar="NAME", help="the agent for every row that --agent-map does not re-route")
    add("--agent-map", action="append", default=[], metavar="OLD=NEW", help="give OLD's rows to NEW; repeatable")
    add("--prompt-column", metavar="NAME", help="the prompt's key (default: prompt, messages, question or problem)")
    add("--answer-column", metavar="NAME", help="the answer's key (default: answer, expected_answer or ground_truth)")
    add("--case-column", metavar="NAME", help="the case's key (default: case_id, or a column that plainly names cases)")
    add("--dates", choices=("dmy", "mdy", "ymd"), help="how to read a row's date such as 01/02/03")
    add("--skip-invalid", action="store_true", help="leave out the invalid rows, and take the others")


def add_submission(command: ArgumentParser) -> None:
    summary = "tasks as JSON, JSON lines, CSV, .xlsx or Parquet; - for standard input"
    command.add_argument("file", metavar="FILE", help=summary)
    command.add_argument("--run", required=True, metavar="NAME", help="the run's name")
    add_pins(command)

    add = command.add_argument_group("sampling").add_argument
    add("-n", "--samples", type=samples, metavar="N", help="episodes for each row that does not say (default: 1)")
    add("--seed", type=whole(0), metavar="S", help="decides the sampling, and not the tasks' order (default: 0)")
    add("--policy", metavar="NAME", help="the policy to sample from (default: the run's name)")

    add_reading(command)

    add = command.add_argument_group("choosing tasks", "These apply in this order.").add_argument
    add("--split", metavar="NAME", help="only the train tasks, or only the eval ones")
    add("--shuffle", action="store_true", help="in an order that the data seed decides")
    add("--data-seed", type=whole(0), metavar="S", help="decides the order, and implies --shuffle (default: 0)")
    add("--limit", type=whole(1), metavar="N", help="only the first N")
    summary = "those tasks N times over, sampled afresh, and shuffled anew if at all (default: 1)"
    add("--epochs", type=whole(1, MAX_EPOCHS), default=1, metavar="N", help=summary)

    add = command.add_argument_group("pace and failures").add_argument
    add(
        "--max-staleness",
        type=whole(0, MAX_STALENESS),
        metavar="N",
        help="stay at most N policy versions ahead of the trainer",
    )
    add("--max-ahead", type=whole(1), metavar="N", help="stay at most N tasks ahead of the trainer's commits")
    summary = "sample a failed episode again up to N times (default: 0)"
    add("--max-replacements", type=whole(0, MAX_REPLACEMENTS), metavar="N", help=summary)
    summary = "halt the run once more than this share of episodes fail; 1 never does (default: 0.5)"
    share = number("above 0 and at most 1", lambda value: 0 < value <= 1)
    add("--max-failure-rate", type=share, metavar="X", help=summary)


def add_monitoring(command: ArgumentParser) -> None:
    add = command.add_argument_group("monitoring", "These replace `monitoring` in the configuration.").add_argument
    summary = "serve /metrics, /healthz and /readyz there; 0 picks a free one"
    add("--monitoring-port", type=port, metavar="PORT", help=summary)
    add("--monitoring-host", metavar="HOST", help="the address to serve them on (default: 127.0.0.1)")
    add("--log-format", choices=("text", "json"), help="of what goes to standard error (default: text)")


def add_comparison(command: _ActionsContainer, replicate: str) -> None:
    for flag, metavar, summary in (
        ("--arm", "NAME=GLOB", "an arm of the comparison, and what belongs to it; repeatable"),
        ("--vary", "KEY", "a setting that is meant to differ between arms, so that any other fails; repeatable"),
        ("--replicate", "KEY", f"a setting that is meant to differ within an arm; repeatable (default: {replicate})"),
        ("--ignore", "GLOB", "settings that may differ anywhere, as run names and output folders do; repeatable"),
    ):
        command.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)
    summary = "the KL, in nats a token, past which the sampler lags (default: 0.05)"
    command.add_argument("--kl-tol", type=not_negative, default=0.05, metavar="X", help=summary)


def add_design(command: ArgumentParser) -> None:
    add_runs(command)
    design = command.add_argument_group("the experiment's design")
    add_comparison(design, "the seeds")
    add = design.add_argument
    add("--baseline", metavar="ARM", help="compare each arm with this one, and fail past its stable range")
    add("--metric", metavar="NAME", help="what to pair: eval, reward, or a metric of `commit`")
    summary = "the metric with the clipped share (default: clip_fraction, or a known trainer's name for it)"
    add("--clip-metric", metavar="NAME", help=summary)
    summary = "the metric with the KL to the sampler (default: sampler_kl, or a known trainer's name for it)"
    add("--kl-metric", metavar="NAME", help=summary)
    add("--max-age", type=whole(0), metavar="N", help="the oldest data, in updates, that the design allows")
    repeats = design.add_mutually_exclusive_group()
    repeats.add_argument(
        "--uses", type=whole(1), default=1, metavar="N", help="updates that a batch may serve (default: 1)"
    )
    summary = "a batch may serve any number of updates"
    repeats.add_argument("--allow-repeats", action="store_const", const=None, dest="uses", help=summary)
    add("--claims", type=path, metavar="FILE", help="YAML with claims, each answered with holds, fails or no evidence")
