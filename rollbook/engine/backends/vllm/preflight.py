"""What a server must show before it gets a request: at start-up, when it comes back, and for `rollbook doctor`."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rollbook.engine.backends.base import Completion, LogprobMode, Request
from rollbook.engine.backends.checks import PROBE, Check, Vocabulary, mode_of
from rollbook.engine.backends.vllm import limits, wire
from rollbook.engine.backends.vllm.extras import ADVICE, extras_of
from rollbook.engine.backends.vllm.marks import AS_STARTED, RESET_ADVICE, Mark, Standing, described, standing
from rollbook.engine.backends.vllm.reloading import DEV_MODE_ADVICE
from rollbook.engine.backends.vllm.server import DEFAULT_KEY_VARIABLE, Server
from rollbook.schemas.errors import ModelError
from rollbook.schemas.sections.model import ModelConfig, Sampling

BUSY_DELAYS = (0.1, 0.5, 2.0)
_SAMPLE = "The ferry left at 7:45, and Marta's 1,203 passengers were unaccountably glad. def f(x): return x**2 # Größe"
_OTHER_TOKENIZER = "Set model.tokenizer to the name or folder of the model that it serves"


@dataclass
class Preflight:
    server: Server
    config: ModelConfig
    vocabulary: Vocabulary | None
    sampling: Sampling
    checks: list[Check] = field(default_factory=list)
    is_absent: bool = False  # it failed in a way that may pass by itself
    window: int = 0
    mode: LogprobMode | None = None
    held: str | None = None

    @property
    def failure(self) -> Check | None:
        return next((check for check in self.checks if check.ok is False), None)

    def _note(self, name: str, ok: bool | None, detail: str, fix: str = "") -> None:
        self.checks.append(Check(name, ok, f"{self.server.name} {detail.removeprefix(self.server.name + ' ')}", fix))

    def fail(self, name: str, error: ModelError, fix: str) -> None:
        self.is_absent = isinstance(error, wire.Transient)
        if isinstance(error, wire.Refused) and error.status in (401, 403):
            fix = f"Put its API key in the environment variable {self.config.api_key_env or DEFAULT_KEY_VARIABLE}"
        self._note(name, False, str(error), fix)

    def _fail_to_sample(self, name: str, error: ModelError, fix: str) -> None:
        self.fail(name, error, "See its log" if isinstance(error, wire.Transient) else fix)

    async def look(self, deployment: str) -> None:
        """All that can be learnt without sampling."""
        try:
            models = await self.server.models()
            self.held = await self.server.discover(4 * limits.PROBE_SECONDS)
        except ModelError as error:
            return self.fail("model server", error, "Start `vllm serve` there, or correct model.urls")
        self._note("model server", True, "answers")
        if (served := models.get(self.config.name)) is None:
            names = "".join(c for c in ", ".join(models)[:500] if c.isprintable()) or "nothing"
            detail = f"does not serve {self.config.name!r}; it serves {names}"
            return self._note("served model", False, detail, "Set model.name to the name that it serves")
        self._note("served model", True, f"serves {self.config.name}")
        self._note_window(served.max_model_len, self.config.context_window)
        if self.held is None:
            self._note("weights", None, "cannot be given a folder of weights", DEV_MODE_ADVICE)
        elif standing(self.held, None, deployment, ()) is Standing.FOREIGN:
            self._note("weights", False, f"holds {described(self.held)}, from another deployment", RESET_ADVICE)
        elif self.held != AS_STARTED and Mark.read(self.held) is None:
            fix = "Restart it, unless your trainer has put them there"
            self._note("weights", None, f"holds {described(self.held)}, which Rollbook did not load", fix)
        else:
            self._note("weights", True, f"can reload weights, and holds {described(self.held)}")

    def _note_window(self, told: int | None, wanted: int | None) -> None:
        self.window = told or wanted or 0
        if not self.window:
            self._note("window", False, "does not tell its max_model_len", "Set model.context_window")
        elif wanted and wanted > self.window:
            fix = "Lower model.context_window, or raise the server's --max-model-len"
            self._note("window", None, f"has a window of {told} tokens, not {wanted}", fix)
        else:
            self._note("window", True, f"has a window of {self.window} tokens")

    async def sample(self, seconds: float, trusts_text: bool = False) -> None:
        """A reply's text is weak evidence, since a proxy may rewrite it. A mismatch fails only with `trusts_text`."""
        if self.failure:
            return
        try:
            choice, completion = await self._ask(PROBE, seconds)
        except ModelError as error:
            fix = "Use vLLM 0.32 or newer, with nothing before it that drops return_token_ids or logprobs"
            return self._fail_to_sample("ids and logprobs", error, fix)
        self._note("ids and logprobs", True, "gives token ids and their logprobs")
        try:
            self.mode = mode_of(completion.logprobs)
        except ModelError as error:
            return self.fail("logprob mode", error, "Set its --logprobs-mode to raw_logprobs or processed_logprobs")
        self._note("logprob mode", True, f"gives {self.mode} logprobs")
        if self.vocabulary is not None:
            await self._compare(self.vocabulary, choice, trusts_text)
        await self._check_temperature(seconds)
        for key, value in self.sampling.extras.items():
            await self._try_extra(key, value, seconds)

    async def _check_temperature(self, seconds: float) -> None:
        wanted, lowest, highest = self.sampling.temperature, limits.LOWEST_TEMPERATURE, limits.HIGHEST_TEMPERATURE
        fix = f"Set sampling.temperature to 0, or from {lowest:g} to {highest:g}"
        if 0 < wanted < lowest:
            self._note("temperature", None, f"samples at a temperature of {lowest:g}, not {wanted:g}", fix)
        elif wanted > highest:
            try:
                await self._ask(_probe_with("temperature", wanted), seconds)
            except ModelError as error:
                self._fail_to_sample("temperature", error, fix)

    async def _try_extra(self, key: str, value: object, seconds: float) -> None:
        """One at a time, so that a refusal is laid to the right setting."""
        request = _probe_with(key, value)
        try:
            choice, _ = await self._ask(request, seconds)
            assert isinstance(choice, wire.ChoiceWithExtras)
            extras_of(self.server.name, choice, request)
        except ModelError as error:
            return self._fail_to_sample(key, error, ADVICE[key])
        self._note(key, True, f"gives {key}")

    async def _ask(self, request: Request, seconds: float) -> tuple[wire.Choice, Completion]:
        """A shared server may be busy for a moment."""
        delays = iter(BUSY_DELAYS)
        while True:
            try:
                choice = await self.server.probe(seconds, request)
                return choice, wire.completion_of(self.server.name, choice, self.window)
            except wire.Transient as error:
                if isinstance(error, wire.Unreachable) or (delay := next(delays, None)) is None:
                    raise
            await asyncio.sleep(delay)

    async def _compare(self, vocabulary: Vocabulary, choice: wire.Choice, trusts_text: bool) -> None:
        def spelt(ids: Sequence[int]) -> str:
            return _bare(vocabulary.decode(np.array(ids, np.int32)))

        # With the end tokens, which are where models of one family differ.
        text = vocabulary.decode(np.array([*sorted(vocabulary.stop_ids), *PROBE.prompt_ids], np.int32))
        text = text.removesuffix(vocabulary.decode(PROBE.prompt_ids)) + _SAMPLE
        body = {"model": self.config.name, "prompt": text, "add_special_tokens": False}
        try:
            told = await self.server.ask_if_offered("/tokenize", wire.Tokens, body, limits.PROBE_SECONDS)
        except ModelError:
            told = None
        if told is not None:
            theirs, ours = _bare(text), spelt(told.tokens)
        elif choice.text and _bare(choice.text):
            theirs, ours = _bare(choice.text), spelt(choice.token_ids or [])
        else:
            return self._note("tokeniser", None, "has no /tokenize and gave no text, so its tokeniser is unchecked")
        if ours == theirs or (told is None and ours and theirs.startswith(ours)):  # ours leaves out an end token
            self._note("tokeniser", True, "spells ids as the tokeniser does")
        else:
            detail = f"has another tokeniser: its ids for {theirs[:40]!r} spell {ours[:40]!r} here"
            self._note("tokeniser", False if told or trusts_text else None, detail, _OTHER_TOKENIZER)


def _probe_with(setting: str, value: object) -> Request:
    return replace(PROBE, sampling=PROBE.sampling.model_copy(update={setting: value}))


def _bare(text: str) -> str:
    """Decoders differ over spaces, and over a character that is cut short."""
    return "".join(text.replace("\ufffd", "").split())


def agreement(preflights: Sequence[Preflight]) -> list[Check]:
    modes = {each.mode: each.server.name for each in preflights if each.mode}
    if len(modes) < 2:
        return []
    detail = f"{modes['raw']} gives raw logprobs, and {modes['processed']} processed ones"
    return [Check("logprob mode", False, detail, "Start all servers with the same --logprobs-mode")]
