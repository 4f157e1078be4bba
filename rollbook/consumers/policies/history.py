"""Which weights a version's number stood for. A restored trainer reuses numbers, and spans have only the number."""

import math
from dataclasses import dataclass

from rollbook.schemas.events import Event, PolicyPublished, PolicySettled


@dataclass(eq=False)
class _Term:
    """From when until when requests may have gone to these weights, by the log's timestamps."""

    publication: PolicyPublished | None
    began: float
    ended: float = math.inf
    failed: bool = False

    @property
    def version(self) -> int:
        return self.publication.version if self.publication else 0


class PolicyHistory:
    """One policy's publications, folded from `control`. None stands for the model as it started."""

    def __init__(self, policy: str) -> None:
        self._policy = policy
        self._terms = [_Term(None, -math.inf)]
        self._by_label: dict[str, _Term] = {}

    def apply(self, event: Event | None, at: float) -> None:
        if isinstance(event, PolicyPublished) and event.policy == self._policy and event.label not in self._by_label:
            self._by_label[event.label] = _Term(event, at)
            self._terms.append(self._by_label[event.label])
        elif isinstance(event, PolicySettled) and (settled := self._by_label.get(event.label)):
            settled.failed = event.error is not None
            for term in [settled] if settled.failed else self._terms[: self._terms.index(settled)]:
                term.ended = min(term.ended, at)

    @property
    def publications(self) -> list[PolicyPublished]:
        return [term.publication for term in self._terms if term.publication and not term.failed]

    def candidates(self, version: int, began: float, ended: float) -> list[PolicyPublished | None]:
        """What may have been sampled under that number between two times, without repeats of the same weights.

        Clocks differ between machines, so the times count only where the number was used more than once.
        """
        terms = [term for term in self._terms if term.version == version]
        if len(terms) > 1:
            terms = [term for term in terms if term.began <= ended and began <= term.ended] or terms
        found = [term.publication for term in terms]
        return list({each and (each.weights_hash or each.label): each for each in found}.values())
