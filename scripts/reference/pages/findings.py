"""The codes by which Rollbook says what became of an episode."""

from collections.abc import Mapping

from rollbook.pins.findings import CODES
from scripts.reference import reasons
from scripts.reference.writing import table

_INTRODUCTION = """\
# Findings and reasons

A gate is a rule that an episode must meet. One that is broken gives a finding, `ID:slug[:detail]`, and an episode with
any finding is quarantined: it is kept whole for `show`, `sql` and `export --all`, and reaches no batch. Nothing is
repaired. The same gates run in the validator, in the trainer's subscription and in `rollbook check`.

## Finding codes

Codes never change. They are those of the [gsj rollout server](https://github.com/MHGanainy/gsj-harness-rollout-server),
which lacks G4, G8, G9, ST1, RW, EX and UG1. A detail such as `first=3:count=2` gives positions in `response_ids`, from
0, and that of `missing_evidence` names what is absent.

Without [pins](../how-to/pins.md), nothing needs approval, though Polar's results must still have their evidence.
[`gates.skip`](configuration.md#gates) can leave out G1 to G9 and TR2. "Only" says whose episodes alone can have it."""


def page() -> str:
    codes = ([f"`{code}`", each.only or "", each.cause, each.remedy] for code, each in CODES.items())
    return "\n\n".join(
        [
            _INTRODUCTION,
            table(["Code", "Only", "Means", "What to do"], codes),
            "## End reasons",
            "An episode with one of these is graded.",
            _reasons("`end_reason`", reasons.GRADED),
            "One with any of these has failed. Its reward is null, it is quarantined, and its `error` says more.",
            _reasons("`end_reason`", reasons.FAILED),
            "## Left out of a batch",
            "The view [`left_out`](views.md#left_out) has each episode that a trainer group passed over.",
            _reasons("`reason`", reasons.LEFT_OUT),
        ]
    )


def _reasons(heading: str, meanings: Mapping[str, str]) -> str:
    return table([heading, "The episode"], ([f"`{reason}`", meaning] for reason, meaning in meanings.items()))
