"""What a trainer is told when its own gates refuse an episode that the validator accepted."""

from rollbook.schemas.errors import CheckFailed
from rollbook.schemas.events import Callback


def fails_the_trainers_gates(callback: Callback, findings: list[str]) -> CheckFailed:
    return CheckFailed(
        f"episode {callback.outcome.episode_id} fails this trainer's gates: {', '.join(findings)}. The validator"
        " accepted it under other `gates` or `pins`: give this trainer the same ones.\n"
        f"Only if the validator's were wrong, correct them and run `rollbook revalidate {callback.run} --all`. That"
        " changes the run's verdicts on the log, for every trainer. Batches that were cut stay as they are, so"
        " subscribe under a new `group` afterwards"
    )
