"""Random conversations, through the makers' clients and the real templates, are token-exact."""

import random
import re
from itertools import count

import pytest

from tests.support.dialect_clients import DRIVERS, WAYS
from tests.support.exactness import assert_exact
from tests.support.families import FAMILIES, SETUPS
from tests.support.outsider import Stage

PROPERTIES = {"q": {"type": "string"}, "n": {"type": "number"}, "tags": {"type": "array", "items": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}
    for name, parameters in [("find", {"type": "object", "properties": PROPERTIES}), ("wait", {"type": "object"})]
]
WORDS = ["hello", "Fähre", "🚢", '"quoted"', "a\\b", "two\nlines", "5", "{", "<b>"]


class Conversation:
    """Plays one at random, and keeps count of the traces that it should make."""

    def __init__(self, stage, thinks, rng):
        self.stage, self.family, self.thinks, self.rng = stage, stage.family, thinks, rng
        self.traces, self.results = 1, []
        self.gone = set()
        self._marks = count()

    def words(self):
        return " ".join(
            [f"mark{next(self._marks)}x", *self.rng.choices(WORDS, k=self.rng.randint(0, 3)), "and that is the end"]
        )

    def outside_words(self):
        return self.words() + self.rng.choice(["", "", *self.family.special])

    async def play(self, driver):
        if self.rng.random() < 0.5:
            driver.system("Be brief.")
        first = len(driver.history)
        driver.user(opening := self.words())
        marks = {first: opening}
        for _ in range(self.rng.randint(3, 7)):
            turn = len(driver.history)
            reply = await self.turn(driver, marks)
            move = self.rng.choice(["go on"] * 5 + ["edit", "drop", "compact", "sub-agent"])
            if move == "sub-agent":
                helper = driver.fork()
                helper.history.clear()
                helper.user(self.words())
                self.traces += 1
                await self.turn(helper, {})
            elif move in ("drop", "compact"):
                kept = turn if move == "drop" else first
                del driver.history[kept:]
                self.forget(marks, [place for place in marks if place >= kept])
            elif move == "edit":
                self.forget(marks, [place := self.rng.choice(list(marks))])
                driver.edit(place, marks.setdefault(place, self.words()))
            for call_id, _, _ in reply.calls if move not in ("drop", "compact") else ():
                self.results.append(marks.setdefault(len(driver.history), self.outside_words()))
                driver.result(call_id, self.results[-1])
            if move in ("drop", "compact") or not reply.calls:
                driver.user(marks.setdefault(len(driver.history), self.words()))
        await self.turn(driver, marks)

    def forget(self, marks, places):
        self.traces += 1
        self.gone |= {marks.pop(place).split()[0] for place in places}

    async def turn(self, driver, marks):
        rng, family = self.rng, self.family
        arguments = {"q": rng.choice(WORDS), "n": rng.choice([5, 5.0, 0.1]), "tags": rng.choices(WORDS, k=2)}
        calls = rng.choices([("find", arguments), ("wait", {})], k=rng.randint(0, 3 if family.several_calls else 1))
        text = rng.choice([self.words(), "hello", *[""] * bool(calls)])
        thought = self.words() if self.thinks else ""
        said, cut = family.say(text, calls, thought), not calls and rng.random() < 0.2
        self.stage.will_say(said.removesuffix(family.end_of_answer) if cut else said, finish=["stop", "length"][cut])
        driver.stream = rng.random() < 0.5
        reply = await driver.ask(rng.choice(WAYS), *(rng.random() < 0.5 for _ in range(3)))
        assert (reply.text, reply.reasoning, [call[1:] for call in reply.calls]) == (text, thought, calls)
        assert reply.cut == cut
        if rng.random() < 0.3:
            assert await driver.retry() == reply
        prompt = self.stage.prompt()
        places = [prompt.index(words.split()[0]) for _, words in sorted(marks.items())]
        assert places == sorted(places) and not any(mark in prompt for mark in self.gone)
        return reply


@pytest.mark.slow
@pytest.mark.parametrize("dialect", DRIVERS)
@pytest.mark.parametrize(("template", "thinking"), SETUPS)
async def test_random_conversations_are_exact(project, model, template, thinking, dialect):
    stage = Stage(project, model, FAMILIES[template], thinking)
    for seed in range(3):
        conversation = Conversation(stage, thinking, random.Random(f"{template} {thinking} {dialect} {seed}"))

        async def act(episode, conversation=conversation):
            async with DRIVERS[dialect](episode.base_url, episode.api_key, TOOLS) as driver:
                await conversation.play(driver)

        callback, steps = await stage.play(act)
        assert callback.outcome.error is None
        assert_exact(callback, steps, model.exchanges)
        assert len(callback.traces) == conversation.traces
        assert [step.tool.output for step in steps if step.tool] == conversation.results
        assert_never_encoded_again(stage, model.exchanges)


def assert_never_encoded_again(stage, exchanges):
    """Wherever a turn's words come back, in whatever trace, they come as the ids that were sampled."""
    prompts = [(stage.text(request["prompt"]), "".join(map(chr, request["prompt"]))) for request, _ in exchanges]
    for _, reply in exchanges:
        sampled = reply["choices"][0]["token_ids"]
        for mark in re.findall(r"mark\d+x", stage.text(sampled)):
            assert all("".join(map(chr, sampled)) in ids for text, ids in prompts if mark in text)
