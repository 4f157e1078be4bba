"""What the report's transcripts are made of: tokens from the log, and a tokeniser that is known to be theirs."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
from tokenizers import Tokenizer

from rollbook.audit.page.pieces import Decode
from rollbook.audit.page.transcripts import Material, Row
from rollbook.cli.common import run_async
from rollbook.cli.results.ledger_access import callback_place
from rollbook.cli.results.polar_transcript import polar_blocks
from rollbook.cli.results.step_blocks import Step, closing_blocks, step_blocks
from rollbook.consumers.ledger.reader import Ledger
from rollbook.engine.backends.model_files import ModelFiles
from rollbook.infra.log.events import event_or_none
from rollbook.infra.log.opening import open_log
from rollbook.pins.hashes import git_blob_id
from rollbook.schemas.config import Config
from rollbook.schemas.errors import LogError, NoSuchRecord
from rollbook.schemas.events import Callback
from rollbook.schemas.files.text import object_in

logger = logging.getLogger(__name__)

_EPISODES_PER_FETCH = 16
_PROOF = 20  # characters of a recorded message that a tokeniser must spell, where no hash names it

_UNREACHABLE = "The log could not be reached, so this is the ledger's text, without tokens. The ledger may be behind."
_GONE = "The log no longer has this episode, so this is the ledger's text, without tokens."
_NO_TOKENIZER = "No tokeniser at hand is known to be this episode's. Here is its recorded text, then its token ids."
_MATCHED = "This episode names no tokeniser. It is decoded with the project's, which spells its recorded messages."

# Finding the offsets first spares reading every step's text.
_OFFSETS = "SELECT DISTINCT log_offset FROM stored.steps WHERE episode_id IN ({ids})"
_STEPS = """
SELECT episode_id, attempt, kind, text, messages_json AS messages, tool, arguments_json AS arguments,
    sampled_tokens, trace, action, reward AS step_reward, ended, model, finish_reason
FROM stored.steps WHERE log_offset IN ({offsets}) AND episode_id IN ({ids})
QUALIFY row_number() OVER (PARTITION BY episode_id, attempt, step ORDER BY log_offset) = 1 ORDER BY step"""
_OTHER_PARTIES = "SELECT 1 FROM stored.steps WHERE kind IN ('env', 'user', 'judge') LIMIT 1"

Blocks = list[tuple[str, str]]


def materials(config: Config, ledger: Ledger, episodes: Sequence[Row]) -> Iterator[Material]:
    """One for each row of `episodes`, a few at a time."""
    tokenizers, is_reachable = _Tokenizers(config, ledger), True
    has_others = bool(ledger.rows(_OTHER_PARTIES))
    for start in range(0, len(episodes), _EPISODES_PER_FETCH):
        rows = episodes[start : start + _EPISODES_PER_FETCH]
        callbacks: Sequence[Callback | None] = [None] * len(rows)
        try:
            callbacks = run_async(_callbacks(config, rows)) if is_reachable else callbacks
        except LogError as error:
            logger.warning("The transcripts have no tokens: %s", error)
            is_reachable = False
        recorded = cache(partial(_recorded, ledger, rows))
        for row, callback in zip(rows, callbacks, strict=True):
            if callback is None:
                note = _GONE if is_reachable else _UNREACHABLE
                yield Material(blocks=[*step_blocks(recorded()[row["episode_id"]])], note=note)
            elif callback.traces and (decode := tokenizers.named_by(callback)):
                closing = [*closing_blocks(recorded()[row["episode_id"]])] if has_others else []
                yield Material(callback.traces, decode, closing=closing)
            elif callback.polar_json is None:
                yield _unnamed(callback, [*step_blocks(recorded()[row["episode_id"]])], tokenizers)
            else:
                yield _unnamed(callback, [*polar_blocks(object_in(callback.polar_json) or {})], tokenizers)


async def _callbacks(config: Config, rows: Sequence[Row]) -> list[Callback | None]:
    callbacks: list[Callback | None] = []
    async with open_log(config) as log:
        for row in rows:
            try:
                event = event_or_none((await log.fetch([callback_place(row)]))[0])
            except NoSuchRecord:
                event = None
            is_its = isinstance(event, Callback) and event.outcome.episode_id == row["episode_id"]
            callbacks.append(event if isinstance(event, Callback) and is_its else None)
    return callbacks


def _recorded(ledger: Ledger, rows: Sequence[Row]) -> dict[str, list[Step]]:
    attempts = {row["episode_id"]: row["attempt"] for row in rows}
    steps: dict[str, list[Step]] = {episode: [] for episode in attempts}
    ids = ", ".join("?" * len(attempts))
    offsets = ", ".join(str(row["log_offset"]) for row in ledger.rows(_OFFSETS.format(ids=ids), [*attempts]))
    for step in ledger.rows(_STEPS.format(offsets=offsets, ids=ids), [*attempts]) if offsets else ():
        if step["attempt"] == attempts[step["episode_id"]]:
            steps[step["episode_id"]].append(step)
    return steps


def _unnamed(callback: Callback, blocks: Blocks, tokenizers: "_Tokenizers") -> Material:
    """Polar's results and old episodes have no hash, so a tokeniser has to show that it is theirs."""
    if not callback.traces:
        return Material(blocks=blocks)
    messages = [text.strip() for _, text in blocks if len(text.strip()) >= _PROOF]
    ids = np.concatenate([callback.traces[0].prompt_ids, callback.traces[0].response_ids])
    if callback.evidence is None and messages and (ids >= 0).all():
        for _, decode in tokenizers.candidates(callback.run):
            if any(map(decode(ids.tolist()).__contains__, messages)):
                return Material(callback.traces, decode, note=_MATCHED)
    return Material(callback.traces, None, blocks, _NO_TOKENIZER)


class _Tokenizers:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._config = config
        openings = ledger.rows("SELECT run, config_json FROM stored.first_openings")
        self._models = {row["run"]: (object_in(row["config_json"]) or {}).get("model") for row in openings}
        self._load = cache(self._loaded)

    def named_by(self, callback: Callback) -> Decode | None:
        if (evidence := callback.evidence) is None:
            return None
        return next((decode for blob, decode in self.candidates(callback.run) if blob == evidence.tokenizer), None)

    def candidates(self, run: str) -> Iterator[tuple[str, Decode]]:
        """The one that the run recorded, then the one that is configured now, each with its file's hash."""
        for model in (self._models.get(run), self._config.model and self._config.model.recorded()):
            name = isinstance(model, dict) and (model.get("tokenizer") or model.get("name"))
            if isinstance(name, str) and (loaded := self._load(name)):
                yield loaded
        if self._config.model and self._config.model.weights and (loaded := self._load(self._config.model.weights)):
            yield loaded

    def _loaded(self, name: str) -> tuple[str, Decode] | None:
        try:
            if (serialised := ModelFiles(self._config.locate_model(name)).data("tokenizer.json")) is None:
                raise FileNotFoundError("it has no tokenizer.json")
            tokenizer = Tokenizer.from_buffer(serialised)
        except Exception as error:  # tokenizers raises nothing narrower
            logger.warning("The tokeniser %r cannot be loaded: %s", name, error)
            return None
        return git_blob_id(serialised), partial(tokenizer.decode, skip_special_tokens=False)
