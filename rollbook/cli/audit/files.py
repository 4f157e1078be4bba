"""`audit verl`, `audit batches` and `audit paired`, which need no project."""

from argparse import Namespace

from rollbook.audit.arm_patterns import arm_patterns
from rollbook.audit.paired import paired_differences
from rollbook.audit.tables.fingerprints import check_batch_file
from rollbook.audit.tables.results import read_results_csv
from rollbook.audit.verl.comparing import check_logs
from rollbook.cli.audit.verdict import conclude


def verl(arguments: Namespace) -> None:
    keys = (arguments.vary, arguments.replicate, arguments.ignore)
    conclude(check_logs(arguments.logs, arm_patterns(arguments.arm), *keys, arguments.kl_tol), arguments)


def batches(arguments: Namespace) -> None:
    conclude(check_batch_file(arguments.file, arguments.column, arguments.allow_repeats), arguments)


def paired(arguments: Namespace) -> None:
    results = read_results_csv(arguments.file, arguments.method_column, arguments.seed_column, arguments.value_column)
    conclude(paired_differences(results, arguments.a, arguments.b, arguments.scale), arguments)
