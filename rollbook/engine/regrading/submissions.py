"""The submission that a stored episode's reward was given, and the end that the episode had before it was graded."""

import json
from functools import cached_property
from typing import Any, NamedTuple

from rollbook.engine.regrading.stored import Gaps, StoredArtifacts, StoredEpisode, UnknownMessages, recorded_agent
from rollbook.engine.regrading.transcript import NotRecorded, Transcript
from rollbook.engine.rewards import Submission
from rollbook.engine.rewards.failing import end_noted_in
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.engine.tokens.renderer import Renderer
from rollbook.infra.blobs import blob_store
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, GraderError

_REPLY_IS_THE_LAST_TURN = ("builtin", "command", "pi")  # other kinds may return one of their own


class Rebuilt(NamedTuple):
    submission: Submission
    end_reason: str
    gaps: Gaps


class Submissions:
    """One agent's. The model's tokeniser is loaded only if its turns must be read."""

    def __init__(self, config: Config, agent: str, *, reads_reply: bool, reads_turns: bool) -> None:
        """Raises ConfigurationError."""
        self._config = config
        self._agent = agent
        self._reads_reply = reads_reply
        self._store = blob_store(config)
        self._renderers: dict[str, Renderer] = {}
        self._reads_turns = reads_turns and bool(self._tokenizer)

    @cached_property
    def _tokenizer(self) -> ChatTokenizer:
        if self._config.model is None:
            raise ConfigurationError(f"{self._config.file}: model: is required, since its template reads the turns")
        try:
            return ChatTokenizer.configured(self._config)
        except ConfigurationError as error:
            raise ConfigurationError(f"{self._config.file}: {error}") from None

    def rebuilt(self, episode: StoredEpisode, seed: int) -> Rebuilt:
        """Raises GraderError."""
        task, first, reply, gaps = episode.release.task, episode.first, episode.callback.reply, Gaps()
        has_failed = first.status != "COMPLETED"
        end_reason = end_noted_in(first.error or "") if has_failed else first.end_reason
        turns: Any = ()
        messages: Any = ()
        if self._reads_turns or (reply is None and (self._reads_reply or has_failed)):
            try:
                transcript = self._transcript(episode, seed)
                if reply is None:  # as in releases that did not keep it, nor note the end
                    reply = self._reply_of(episode, transcript)
                    end_reason = self._end_of(episode, transcript) if has_failed else end_reason
            except NotRecorded as cause:
                raise GraderError(f"it cannot be graded again, since {cause}") from None
            turns = transcript.turns()
            try:
                messages = transcript.messages()
            except NotRecorded as cause:
                messages = UnknownMessages(gaps, f"its `messages`, which cannot be told, since {cause}")
        submission = Submission(
            reply=reply or "",
            answer=json.loads(task.answer_json or "null"),
            metadata=json.loads(task.metadata_json),
            artifacts=StoredArtifacts(self._store, first.artifacts, gaps),
            messages=messages,
            prompt=json.loads(task.messages_json),
            turns=turns,
        )
        return Rebuilt(submission, end_reason, gaps)

    def _sampled_with(self, episode: StoredEpisode, setting: str) -> Any:
        today = getattr(self._config.agents[self._agent], setting)
        return recorded_agent(episode.release.config_json, self._agent).get(setting, today)

    def _transcript(self, episode: StoredEpisode, seed: int) -> Transcript:
        if (tool_format := self._sampled_with(episode, "tool_format")) not in self._renderers:
            self._renderers[tool_format] = Renderer(self._tokenizer, tool_format)
        is_builtin = self._sampled_with(episode, "kind") == "builtin"
        return Transcript(episode, seed, self._renderers[tool_format], is_builtin=is_builtin)

    def _reply_of(self, episode: StoredEpisode, transcript: Transcript) -> str:
        if self._reads_reply and self._sampled_with(episode, "kind") not in _REPLY_IS_THE_LAST_TURN:
            raise NotRecorded("the release that ran it did not keep the reply that its agent returned")
        return "" if transcript.last.attempts else transcript.last.message.content

    def _end_of(self, episode: StoredEpisode, transcript: Transcript) -> str:
        last, kind = transcript.last, self._sampled_with(episode, "kind")
        has_turns_left = episode.first.turns < self._sampled_with(episode, "max_turns")
        is_plain = kind == "builtin" or (kind in _REPLY_IS_THE_LAST_TURN and has_turns_left and not last.attempts)
        if not is_plain or self._sampled_with(episode, "embodiment"):
            raise NotRecorded("the release that ran it did not keep how it had ended")
        if last.attempts:
            return "context_full" if has_turns_left else "max_turns"
        return "length" if last.recorded.call.finish_reason == "length" else "answered"
