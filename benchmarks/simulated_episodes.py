"""Episodes whose lengths follow from their task and sample alone, and the project that runs them."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

from tests.chaos import workload
from tests.support.scripted import call

RUN, SAMPLES = "simulated", 8
PROMPT_TOKENS, TOOL_TOKENS = 400, 200
MOST_TURNS, MOST_TOKENS = 8, 512
PREFILL_RATE = 5000  # tokens a second, for each request
TOOL_CALL = call("look")  # the tokeniser has a token for each of its bytes


@dataclass(frozen=True)
class Lengths:
    """Turns and tokens are log-normal, each with its median and its sigma."""

    turns: tuple[float, float] = (1.7, 0.55)
    tokens: tuple[float, float] = (90, 0.7)
    task_sigma: float = 0.3  # of a factor on the replies of a whole group, since some tasks are harder
    decode_rate: float = 60  # tokens a second, for each request

    def replies(self, task: int, sample: int) -> list[int]:
        """The tokens of each turn."""
        rng, factor = random.Random(f"{task} {sample}"), random.Random(task).lognormvariate(0, self.task_sigma)
        turns = min(MOST_TURNS, max(1, round(_drawn(rng, *self.turns))))
        calls = [len(TOOL_CALL)] * (turns - 1) + [0]
        return [min(MOST_TOKENS, max(16, round(factor * _drawn(rng, *self.tokens))) + each) for each in calls]

    def call_seconds(self, task: int, sample: int) -> list[float]:
        return [self.seconds_of(turn, tokens) for turn, tokens in enumerate(self.replies(task, sample))]

    def seconds_of(self, turn: int, tokens: int) -> float:
        """For how long a request has its slot. Only what is new is prefilled."""
        return (TOOL_TOKENS if turn else PROMPT_TOKENS) / PREFILL_RATE + tokens / self.decode_rate


def _drawn(rng: random.Random, median: float, sigma: float) -> float:
    return rng.lognormvariate(math.log(median), sigma)


def prompt_of(task: int) -> str:
    return f"Task {task}: ".ljust(PROMPT_TOKENS, "p")


def rows(tasks: int) -> list[dict[str, str]]:
    return [{"id": f"t{task}", "prompt": prompt_of(task), "agent": "looker", "answer": "x"} for task in range(tasks)]


_TOOL = '''import asyncio


async def look() -> str:
    """Look around."""
    await asyncio.sleep({seconds})
    return "t" * {tokens}
'''


def write_project(folder: Path, url: str, log: dict[str, str], tool_seconds: float = 0, **settings: object) -> Path:
    """Gives its configuration, in which all but `settings` is as by default."""
    (folder / "looking.py").write_text(_TOOL.format(seconds=tool_seconds, tokens=TOOL_TOKENS))
    agents = {"looker": {"tools": ["looking:look"], "reward": "contains", "max_turns": MOST_TURNS}}
    return Path(workload.write_config(folder, "rollbook", url, agents=agents, **log, **settings))
