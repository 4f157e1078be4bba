import copy
import random
from dataclasses import replace

import pytest

from rollbook.engine.gateway.conversation import Answer, Call, Message, function_tool
from rollbook.engine.gateway.history import History, Turn
from rollbook.schemas.events import TraceEvidence

TOOLS = [[], [function_tool("look", "Look.", {})]]


def answer(rng, number):
    calls = tuple(Call("look", {"at": rng.randrange(2)}, f"call{number}_{n}") for n in range(rng.randrange(3)))
    message = Message("assistant", rng.choice(["Yes", "No", ""]), rng.choice(["", "", "Hm", "Ah"]), calls)
    shown = TraceEvidence(system_prompts=[], tools="")
    return Turn(Answer(f"a{number}", message, calls, "stop", None, 0, 0), [number], 0, number, number, shown)


def go_on(rng, messages, turn):
    said = turn.answer.message
    said = rng.choice([said, said, replace(said), replace(said, reasoning="")])
    results = [Message("tool", rng.choice("abc"), call_id=call.id) for call in rng.sample(said.calls, len(said.calls))]
    return [*messages, said, *(results or [Message("user", rng.choice("xy"))])]


@pytest.mark.parametrize("seed", range(40))
def test_a_question_takes_the_same_route_whichever_was_read_before_it(seed):
    rng, history = random.Random(seed), History()
    conversations = [[Message("user", "x")]]
    for number in range(30):
        messages, tools = rng.choice([conversations[-1]] * 8 + conversations), rng.choice(TOOLS + TOOLS[1:] * 8)
        if rng.random() < 0.1:
            messages = messages[: rng.randint(1, len(messages))]
        afresh = copy.copy(history)
        afresh._latest = History()._latest
        route = history.route(messages, tools)
        assert route == afresh.route(messages, tools)
        history.remember(route, turn := answer(rng, number))
        conversations.append(go_on(rng, messages, turn))
