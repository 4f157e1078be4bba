"""Made-up tasks and episodes, as the events that `submit`, a worker and a validator would write."""

import hashlib
import json
import random
import string
from functools import cache
from typing import NamedTuple

import numpy as np

from rollbook.schemas import events
from rollbook.schemas.identity import episode_id
from rollbook.schemas.sections.model import Sampling

SAMPLES = 8
AGENT = "reader"
MAX_TURNS = 3
_PROMPT_TOKENS, _SAMPLED_TOKENS, _RESULT_TOKENS = 100, 100, 150  # means; each is from half to one and a half times that
_CHARACTERS_PER_TOKEN = 4
_VOCABULARY, _POOL_TOKENS = 49_152, 2**23
_EVAL_EVERY = 50
_FAILING, _BREAKING_A_GATE = 0.01, 0.01
_FINDINGS = ("LP6:zero_logprob_rate_at_mask1", "G6:interstitial_ne_tail_ids:turn=2", "LP5:positive_logprob:first=3")
_SAMPLING_JSON = Sampling().model_dump_json()


class _Pool(NamedTuple):
    """Everything is a slice of these, which are too long for compression to find a slice again."""

    ids: np.ndarray
    logprobs: np.ndarray
    text: str


@cache
def _pool() -> _Pool:
    """By Zipf's law, as in real text. About one word in 500 is not ASCII."""
    numbers, letters = np.random.default_rng(0), random.Random(0)
    words = ["".join(letters.choices(string.ascii_lowercase, k=letters.randint(2, 8))) for _ in range(_VOCABULARY)]
    words[20:24], words[200:204] = [".", ",", ".\n", "12"], ["café", "§", "≤", '"so"']
    ids = (_VOCABULARY ** numbers.random(_POOL_TOKENS)).astype(np.int32)
    text = " ".join(np.array(words, object)[ids])[: _POOL_TOKENS * _CHARACTERS_PER_TOKEN]
    return _Pool(ids, -numbers.exponential(size=_POOL_TOKENS).astype(np.float32), text)


def _passage(chance: random.Random, mean: int) -> _Pool:
    pool, length = _pool(), int(mean * (0.5 + chance.random()))
    start = int(chance.random() * (_POOL_TOKENS - length))
    text = pool.text[start * _CHARACTERS_PER_TOKEN : (start + length) * _CHARACTERS_PER_TOKEN]
    return _Pool(pool.ids[start : start + length], pool.logprobs[start : start + length], text)


def task(run: str, number: int) -> events.Task:
    """A number asks the same in every run."""
    chance = random.Random(number)
    messages = [{"role": "user", "content": _passage(chance, _PROMPT_TOKENS).text}]
    return events.Task(
        run=run, task_id=f"t{number}", messages_json=json.dumps(messages, ensure_ascii=False, separators=(",", ":")),
        agent=AGENT, samples=SAMPLES, case_id=f"case-{number % 200}", timestep=1 + number % 12,
        split="train" if number % _EVAL_EVERY else "eval", answer_json=f'"{chance.randrange(10**4)}"',
        metadata_json=f'{{"level":{number % 5}}}', routed=True, asked_agent=AGENT, routed_by="row",
        snapshot=f"{chance.getrandbits(64):016x}",
    )  # fmt: skip


class Episode:
    """One to three model calls, with a tool call between each two. `skill` is its chance of a reward."""

    def __init__(self, release: events.Release, sample: int, version: int, skill: float, chance: random.Random) -> None:
        self._task, self._version, self._chance = release.task, version, chance
        self.id = episode_id(release.run, release.task.task_id, sample)
        self.attempt = events.Attempt(run=release.run, episode_id=self.id, attempt=1)
        self.steps: list[events.Step] = []
        context, turns = _passage(chance, _PROMPT_TOKENS), chance.randint(1, MAX_TURNS)
        for turn in range(turns):
            if turn:
                context = _passage(chance, _RESULT_TOKENS)
                arguments = json.dumps({"query": _passage(chance, 8).text})
                call = events.ToolCall(name="search_case", arguments_json=arguments, output=context.text, failed=False)
                self._step(0.05, tool=call)
            self._sample(context)
        luck = chance.random()
        failed = luck < _FAILING
        self._findings = ["ADM1:status_not_completed"] if failed else []
        if luck > 1 - _BREAKING_A_GATE:
            self._findings = chance.sample(_FINDINGS, chance.randint(1, 2))
        self.outcome = events.Outcome(
            task_id=self._task.task_id, task_index=release.task_index, episode_id=self.id, sample=sample,
            samples=SAMPLES, attempt=1, agent=AGENT, case_id=self._task.case_id, timestep=self._task.timestep,
            split=self._task.split, status="TIMEOUT" if failed else "COMPLETED",
            end_reason="timeout" if failed else "answered", error="it ran out of time" if failed else None,
            reward=None if failed else float(chance.random() < skill), turns=turns, tool_calls=turns - 1,
            seconds=sum(step.seconds for step in self.steps) + 0.1, search="lexical", policy=release.run,
            policy_version=version, last_policy_version=version, artifacts=[], reward_parts={},
        )  # fmt: skip

    def _sample(self, context: _Pool) -> None:
        sampled = _passage(self._chance, _SAMPLED_TOKENS)
        call = events.ModelCall(
            messages_json="[]" if self.steps else self._task.messages_json, context_ids=context.ids,
            sampled_ids=sampled.ids, logprobs=sampled.logprobs, text=sampled.text, finish_reason="stop",
            policy_version=self._version,
        )  # fmt: skip
        self._step(len(sampled.ids) / 50, model=call)

    def _step(self, mean: float, model: events.ModelCall | None = None, tool: events.ToolCall | None = None) -> None:
        place = {"run": self._task.run, "episode_id": self.id, "attempt": 1, "step": len(self.steps)}
        self.steps.append(events.Step(**place, seconds=mean * (0.5 + self._chance.random()), model=model, tool=tool))

    @property
    def _calls(self) -> list[events.ModelCall]:
        return [step.model for step in self.steps if step.model]

    def callback(self, model: str) -> events.Callback:
        calls = self._calls
        parts = [part for call in calls for part in (call.context_ids, call.sampled_ids)][1:]
        mask = np.repeat([1, 0] * len(calls), [*map(len, parts), 0])
        logprobs = np.zeros(len(mask))
        logprobs[mask == 1] = np.concatenate([call.logprobs for call in calls])
        trace = events.Trace(
            prompt_ids=calls[0].context_ids, response_ids=np.concatenate(parts), loss_mask=mask, finish_reason="stop",
            response_logprobs=logprobs, policy_versions=[self._version] * len(calls),
            last_policy_versions=[self._version] * len(calls),
        )  # fmt: skip
        return events.Callback(
            run=self._task.run, outcome=self.outcome, traces=[trace], workspace=None, model=model,
            sampling_json=_SAMPLING_JSON, logprob_mode="raw",
        )  # fmt: skip

    def verdict(self, callback: events.Pointer) -> events.Verdict:
        calls = self._calls
        sampled = sum(len(call.sampled_ids) for call in calls)
        return events.Verdict(
            run=self._task.run, outcome=self.outcome, callback=callback, findings=self._findings,
            tokens=sampled + sum(len(call.context_ids) for call in calls), sampled_tokens=sampled,
            fingerprint=hashlib.sha256(self.id.encode()).hexdigest()[:16], traces=1, logprob_mode="raw",
            sampling_json=_SAMPLING_JSON, skipped=[],
        )  # fmt: skip
