"""The claims that episodes will make, as far as the configuration alone tells.

It can be imported in a light install, where what needs a tokeniser or a tool's schema raises ModuleNotFoundError.
"""

import json
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from rollbook.engine.gateway.conversation import ToolSchema
from rollbook.engine.tools.rosters import roster_of
from rollbook.pins.approved import Claim
from rollbook.pins.own_gates import sampling_claim
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.recorded_settings import calls_in_hermes, searches_lexically

if TYPE_CHECKING:
    from rollbook.engine.pinning.evidence import Conditions
    from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
    from rollbook.engine.tokens.renderer import Renderer

_LONGEST_CORPUS_RECORD = 2**18  # characters; every process that judges reads the pins file whole


class Expected:
    """Its methods raise ConfigurationError."""

    def __init__(self, config: Config, tokenizer: "ChatTokenizer | None" = None) -> None:
        self._config = config
        self._given = tokenizer
        self._conditions: dict[tuple[str, bool, bool], Conditions] = {}
        self._renderers: dict[str, Renderer] = {}
        self._schemas: dict[str, list[ToolSchema]] = {}
        self.tools = lru_cache(128)(self._tools)

    @cached_property
    def _tokenizer(self) -> "ChatTokenizer":
        from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer

        try:
            return self._given or ChatTokenizer.configured(self._config)
        except ConfigurationError as error:
            raise ConfigurationError(f"{self._config.file}: {error}") from None

    def conditions(self, name: str, recorded: str = "{}") -> "Conditions":
        """`recorded` is the run's record, since a run from an earlier release ends as it began."""
        key = _, is_hermes, is_lexical = name, calls_in_hermes(recorded, name), searches_lexically(recorded)
        if key not in self._conditions:
            from rollbook.engine.pinning.evidence import Conditions

            renderer = self._renderer("hermes" if is_hermes else self._config.agents[name].tool_format)
            self._conditions[key] = Conditions.of(self._config, name, renderer, is_lexical=is_lexical)
        return self._conditions[key]

    def opening_tail(self, name: str, system_prompt: str) -> list[Claim]:
        """Some templates read a switch for thinking in the system prompt."""
        from rollbook.engine.tokens.tails import opening_tail

        tail = opening_tail(self._renderer(self._config.agents[name].tool_format), system_prompt)
        return [Claim.of_tail(tail, self._tokenizer.spell(tail))] if tail else []

    def _renderer(self, tool_format: str) -> "Renderer":
        from rollbook.engine.tokens.renderer import Renderer

        if tool_format not in self._renderers:
            self._renderers[tool_format] = Renderer(self._tokenizer, tool_format)
        return self._renderers[tool_format]

    def roster(self, name: str, tools_json: str | None = None) -> list[ToolSchema]:
        """The tools that the agent is handed, for a row with these. A program is handed only its row's."""
        if name not in self._schemas:
            self._schemas[name] = self._own_schemas(name)
        return roster_of(tools_json, self._schemas[name])

    def _own_schemas(self, name: str) -> list[ToolSchema]:
        if (agent := self._config.agents[name]).is_program or not agent.tools:
            return []
        from rollbook.engine.tools.builtin import tools_of

        return [tool.schema for tool in tools_of(self._config, name).values()]

    def _tools(self, name: str, tools_json: str | None = None) -> Claim:
        return Claim.of_json("tool_roster_hash", self.roster(name, tools_json))

    def of_episodes(self, name: str, recorded: str = "{}", *, with_own_tools: bool) -> Iterator[Claim]:
        """What needs least comes first. `with_own_tools` is false if their rows bring other tools."""
        yield sampling_claim(self._config.sampling.model_dump_json())
        if with_own_tools and self._config.agents[name].kind == "builtin":
            yield self.tools(name)
        yield from self.conditions(name, recorded).certain

    def corpus(self) -> Claim | None:
        """It reads the whole corpus."""
        if (corpus := Corpus.configured(self._config)) is None:
            return None
        contents = corpus.survey().contents
        record = json.dumps(contents.record, ensure_ascii=False, separators=(",", ":"))
        return Claim("corpus_hash", contents.hash, record if len(record) <= _LONGEST_CORPUS_RECORD else None)
