"""The system messages and tools of each of an episode's traces, as its agent sent them."""

from collections.abc import Iterator

from rollbook.engine.conversation import Question
from rollbook.pins.approved import Claim
from rollbook.schemas.events import TraceEvidence


class Shown:
    """Each text and each list of tools is hashed once an episode."""

    def __init__(self) -> None:
        self._prompts: dict[str, Claim] = {}
        self._rosters: dict[int, Claim] = {}
        self._traces: list[tuple[dict[str, None], Claim]] = []

    def note(self, trace: int, question: Question, roster: int) -> None:
        """`roster` stands for the question's tools. Other tools always begin another trace."""
        if roster not in self._rosters:
            self._rosters[roster] = Claim.of_json("tool_roster_hash", list(question.tools))
        if trace == len(self._traces):
            self._traces.append(({}, self._rosters[roster]))
        for text in (message.content for message in question.messages if message.role == "system"):
            if text not in self._prompts:
                self._prompts[text] = Claim.of_text("system_prompt_hash", text)
            self._traces[trace][0][self._prompts[text].value] = None

    def evidence(self) -> list[TraceEvidence]:
        return [TraceEvidence(system_prompts=[*prompts], tools=tools.value) for prompts, tools in self._traces]

    def claims(self) -> Iterator[Claim]:
        yield from self._prompts.values()
        yield from self._rosters.values()
