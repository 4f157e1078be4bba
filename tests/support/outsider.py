"""An outside agent whose behaviour a test writes as a function, and a model that says what the test tells it to."""

import random
from collections import deque

from rollbook.engine.engine import open_engine
from tests.support.episodes import run_episode

_playing = {}


class Outsider:
    async def run(self, episode):
        try:
            return await _playing["act"](episode)
        except AssertionError as error:
            _playing["failed"] = error
            raise


class Stage:
    def __init__(self, project, model, family, thinking=None, **agent):
        self.family = family
        self.model = model
        self.tokenizer = family.save(project.folder / "tokenizer")
        self._project = project
        self._lines = deque()
        model.respond = self._respond
        project.configure(
            model={**project.settings["model"], "thinking": thinking},
            sampling={"max_tokens": 2000},
            agents={"reader": {"kind": f"{__name__}:Outsider", "max_turns": 100, **agent}},
        )

    def will_say(self, *turns, finish="stop"):
        """Text is sampled a character at a time where it can be, which is not how the tokeniser would split it."""
        for turn in turns:
            ids = self.tokenizer.encode(turn).ids
            split = [self.tokenizer.token_to_id(letter) for letter in "hello"]
            self._lines.append(([n for i in ids for n in (split if self.text([i]) == "hello" else [i])], finish))

    def text(self, ids):
        return self.tokenizer.decode(list(map(int, ids)), skip_special_tokens=False)

    def prompt(self, number=-1):
        return self.text(self.model.exchanges[number][0]["prompt"])

    async def play(self, act, **row):
        _playing.clear()
        _playing["act"] = act
        self.model.exchanges.clear()
        async with open_engine(self._project.config) as engine:
            played = await run_episode(engine, **{"prompt": "Begin.", **row})
        if "failed" in _playing:
            raise _playing["failed"]
        return played

    def _respond(self, request):
        ids, finish = self._lines.popleft()
        rng = random.Random(request["seed"])
        logprobs = {"token_logprobs": [-rng.randrange(1, 256) / 64 for _ in ids]}
        stop = next((stop for stop in request["stop"] if stop in self.text(ids)), None)
        return 200, {
            "choices": [{"token_ids": ids, "logprobs": logprobs, "finish_reason": finish, "stop_reason": stop}]
        }
