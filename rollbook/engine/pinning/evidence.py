"""What an episode was sampled under. The same code tells `pins approve` what episodes will be sampled under."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rollbook.engine.gateway.shown import Shown
from rollbook.engine.pinning.settings import settings_of, tokens_of
from rollbook.engine.pinning.task_claims import corpus_of, skill_of
from rollbook.engine.tokens.renderer import Renderer
from rollbook.engine.tokens.tails import tails_of
from rollbook.pins.approved import Claim
from rollbook.pins.hashes import UNHASHABLE
from rollbook.pins.own_gates import sampling_claim
from rollbook.pins.steps import step_checksums
from rollbook.schemas.config import Config
from rollbook.schemas.events import Evidence, ModelCall, PinnedText, Release

KeepTexts = Callable[[list[PinnedText]], Awaitable[None]]


@dataclass(frozen=True)
class Conditions:
    """What all of one agent's episodes share."""

    settings: Claim
    tokenizer: Claim
    template: Claim
    sampling: Claim
    tails: list[Claim]  # the first is the opening's
    must_echo: bool  # whether the agent reports settings of its own

    @classmethod
    def of(cls, config: Config, name: str, renderer: Renderer, *, is_lexical: bool = False) -> Self:
        tokenizer, tails = renderer.tokenizer, tails_of(renderer, config.agents[name].system_prompt)
        settings = settings_of(config, name, renderer.call_format, is_lexical=is_lexical)
        return cls(
            Claim.of_json("settings_hash", settings | tokens_of(tokenizer)),
            Claim("tokenizer_hash", tokenizer.blob_id),
            Claim.of_text("chat_template_hash", tokenizer.template.source),
            sampling_claim(config.sampling.model_dump_json()),
            [Claim.of_tail(ids, tokenizer.spell(ids)) for ids in tails],
            config.agents[name].kind in ("pi", "mini-swe-agent"),
        )

    @property
    def certain(self) -> list[Claim]:
        """An episode may end before it has any later turn."""
        return [self.settings, self.tokenizer, self.template, self.sampling, *self.tails[:1]]

    @property
    def claims(self) -> list[Claim]:
        return [*self.certain, *self.tails[1:]]


def evidence_of(
    release: Release, conditions: Conditions, shown: Shown, calls: Sequence[ModelCall], echoed: dict[str, Any] | None
) -> tuple[Evidence, list[PinnedText]]:
    """`echoed` are the settings that an outside agent says it has."""
    source, card = skill_of(release.task)
    settings = [conditions.settings, *([] if echoed is None else [Claim.of_json("settings_hash", echoed)])]
    evidence = Evidence(
        traces=shown.evidence(),
        prompt_source=source,
        skill_card=card.value if card else None,
        settings=[] if conditions.must_echo and echoed is None else [claim.value for claim in settings],
        tokenizer=conditions.tokenizer.value,
        chat_template=conditions.template.value,
        tails=[json.loads(tail.value) for tail in conditions.tails],
        corpus=corpus_of(release.task, release.config_json),
        step_checksums=step_checksums(calls),
    )
    claims = [*shown.claims(), *([card] if card else []), *settings[1:], *conditions.claims]
    texts = [
        PinnedText(run=release.run, pin=key, value=value, text=text)
        for key, value, text in claims
        if text is not None and value != UNHASHABLE
    ]
    return evidence, texts
