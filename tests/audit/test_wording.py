from rollbook.audit import Report
from rollbook.audit.wording import with_each_lack_once


def test_what_several_runs_lack_alike_is_said_once():
    runs = ["a-1", "a-11", "b-1"]
    lacking = [(1, f"{run}: no trainer has committed an update") for run in runs]
    lacking += [(3, "b-1: no trainer has committed an update"), (4, "the ledger cannot see a loss")]
    lacking += [(6, f"b minus a in eval: {run} has no eval") for run in runs[:2]]
    assert with_each_lack_once(Report(no_evidence=lacking), runs).no_evidence == [
        (1, "each of the 3 runs: no trainer has committed an update"),
        (3, "b-1: no trainer has committed an update"),
        (4, "the ledger cannot see a loss"),
        (6, "b minus a in eval: each of a-1, a-11 has no eval"),
    ]
