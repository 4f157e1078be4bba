"""The system messages and tools of each of an episode's traces, as its agent sent them."""

from collections.abc import Iterator

from rollbook.engine.gateway.conversation import Question
from rollbook.pins.approved import Claim
from rollbook.schemas.events import TraceEvidence


class Shown:
    """Each text and each list of tools is hashed once an episode."""

    def __init__(self) -> None:
        self._prompts: dict[str, Claim] = {}
        self._rosters: dict[int, Claim] = {}
        self._traces: list[tuple[dict[str, None], str]] = []

    def hashes(self, question: Question, roster: int) -> TraceEvidence:
        """`roster` stands for the question's tools."""
        if roster not in self._rosters:
            self._rosters[roster] = Claim.of_json("tool_roster_hash", list(question.tools))
        texts = [message.content for message in question.messages if message.role == "system"]
        for text in texts:
            if text not in self._prompts:
                self._prompts[text] = Claim.of_text("system_prompt_hash", text)
        prompts = [self._prompts[text].value for text in texts]
        return TraceEvidence(system_prompts=prompts, tools=self._rosters[roster].value)

    def note(self, trace: int, hashes: TraceEvidence) -> None:
        """Other tools always begin another trace."""
        if trace == len(self._traces):
            self._traces.append(({}, hashes.tools))
        self._traces[trace][0].update(dict.fromkeys(hashes.system_prompts))

    def evidence(self) -> list[TraceEvidence]:
        return [TraceEvidence(system_prompts=[*prompts], tools=tools) for prompts, tools in self._traces]

    def claims(self) -> Iterator[Claim]:
        """Of what was sampled under, and not of a question that got no answer."""
        noted = {value for prompts, tools in self._traces for value in (*prompts, tools)}
        return (claim for claim in (*self._prompts.values(), *self._rosters.values()) if claim.value in noted)
