"""The flags of the commands that read a task file."""

from argparse import ArgumentParser


def add_reading(command: ArgumentParser) -> None:
    rows = command.add_argument_group("reading and routing rows")
    rows.add_argument("--agent", metavar="A", help="the agent for every row that --agent-map does not re-route")
    rows.add_argument("--agent-map", action="append", default=[], metavar="OLD=NEW", help="give OLD's rows to NEW")
    rows.add_argument("--prompt-column", metavar="NAME", help="default: prompt, messages, question or problem")
    rows.add_argument("--answer-column", metavar="NAME", help="default: answer, expected_answer or ground_truth")
    rows.add_argument("--skip-invalid", action="store_true", help="leave out the rows that are invalid")


def add_submission(command: ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="JSON, CSV or Parquet; - for standard input")
    command.add_argument("--run", required=True, metavar="NAME", help="the run's name")
    command.add_argument("-n", "--samples", type=int, metavar="N", help="episodes for rows that do not say (default 1)")
    command.add_argument("--seed", type=int, metavar="S", help="the sampling seed (default 0)")
    command.add_argument("--policy", metavar="NAME", help="the policy to sample from (default: the run's name)")
    pace = command.add_argument_group("keeping step with a trainer, and failures")
    pace.add_argument("--max-staleness", type=int, metavar="N", help="stay at most N policy versions ahead")
    pace.add_argument("--max-ahead", type=int, metavar="N", help="stay at most N tasks ahead of its commits")
    pace.add_argument("--max-replacements", type=int, metavar="N", help="sample again up to N times (default 0)")
    pace.add_argument("--max-failure-rate", type=float, metavar="R", help="halt beyond it (default 0.5; 1 never)")
    add_reading(command)
    choice = command.add_argument_group("choosing tasks, in this order")
    choice.add_argument("--split", metavar="NAME", help="only the train tasks, or only the eval ones")
    choice.add_argument("--shuffle", action="store_true", help="in an order that the data seed decides")
    choice.add_argument("--data-seed", type=int, metavar="S", help="implies --shuffle (default 0)")
    choice.add_argument("--limit", type=int, metavar="N", help="only the first N")
    choice.add_argument("--epochs", type=int, default=1, metavar="N", help="each of them N times over (default 1)")
