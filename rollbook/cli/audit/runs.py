"""`audit runs`."""

from argparse import Namespace

from rollbook.audit.arm_patterns import arm_patterns
from rollbook.audit.runs import Audit, Design, audit_runs
from rollbook.audit.runs.claim_file import ClaimFile, read_claims
from rollbook.audit.runs.claims import keys_in
from rollbook.audit.wording import with_each_lack_once
from rollbook.cli.audit.verdict import conclude
from rollbook.cli.common import config_of
from rollbook.cli.results.ledger_access import current_ledger
from rollbook.consumers.ledger.reader import Ledger

MEMORY_LIMIT = "512MB"  # DuckDB spills past it


def runs(arguments: Namespace) -> None:
    audit = audited(arguments, current_ledger(config_of(arguments), MEMORY_LIMIT))
    conclude(audit.report if arguments.json else with_each_lack_once(audit.report, audit.arm_of), arguments)


def audited(arguments: Namespace, ledger: Ledger) -> Audit:
    file = read_claims(arguments.claims) if arguments.claims else ClaimFile({}, [])
    as_given = "runs", "replicate", "ignore", "baseline", "metric", "clip_metric", "kl_metric", "kl_tol", "max_age"
    design = Design(
        arms=file.arms | arm_patterns(arguments.arm),
        vary=arguments.vary or [key for claim in file.claims for key in keys_in(claim)],
        uses=arguments.uses,
        **{name: getattr(arguments, name) for name in as_given},
    )
    return audit_runs(ledger, design, file.claims)
