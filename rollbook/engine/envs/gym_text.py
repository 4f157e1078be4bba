"""Gymnasium's environments in words: an `ansi` picture as the observation, and a numbered action read from a reply."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from rollbook.engine.envs.results import Nonsense, as_json

_NUMBER = re.compile(r"(?<![\w.])-?\d{1,18}(?!\w|\.\d)")
_PAINTED = re.compile(r"\x1b\[(?:\d+;)*?(?:[349]|10)([0-7])(?:;\d+)*m([^\x1b]*)\x1b\[0?m")
_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_COLOURS = ("grey", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


def make(env_id: str, /, **options: Any) -> Any:
    import gymnasium

    # Its checker would warn of each observation that is longer, or has other characters, than a `Text` space lists.
    return gymnasium.make(env_id, **{"disable_env_checker": True, **options})


def is_gymnasiums(env: object) -> bool:
    return "gymnasium" in sys.modules and isinstance(env, sys.modules["gymnasium"].Env)


class Pictures:
    """What the model is shown of a Gymnasium environment whose observations may be numbers."""

    def __init__(self, env: Any) -> None:
        from gymnasium.spaces import Text

        self._env = env
        is_text = isinstance(getattr(env, "observation_space", None), Text)
        if not is_text and env.render_mode is None and "ansi" in env.metadata.get("render_modes", ()):
            env.unwrapped.render_mode = "ansi"  # only an instance tells for certain which modes it has

    def of(self, observation: object) -> object:
        if observation is None or isinstance(observation, str):
            return observation
        if self._env.render_mode != "ansi":
            return as_json(observation)
        picture = self._env.render()
        if not isinstance(picture := picture.getvalue() if hasattr(picture, "getvalue") else picture, str):
            raise Nonsense(f"was followed by a `render` that returned {picture!r:.60}, which is not text")
        return in_plain_text(picture).strip("\n")


def in_plain_text(picture: str) -> str:
    """Colours are named, since they alone tell where FrozenLake's player stands, or Taxi's passenger."""
    found = 1
    while found:  # from the inside out
        picture, found = _PAINTED.subn(lambda span: f"[{_COLOURS[int(span[1])]}:{span[2]}]", picture)
    return _ESCAPE.sub("", picture)


class Choices:
    """A `Discrete` space's actions, by their numbers or by the names that the configuration gives them."""

    def __init__(self, numbers: range, names: Sequence[str]) -> None:
        if names and len(names) != len(numbers):
            raise Nonsense(f"has {len(numbers)} actions, and `actions` names {len(names)}")
        self._numbers = numbers
        longest_first = sorted(enumerate(names), key=lambda entry: -len(entry[1]))
        spellings = "|".join(f"(?P<n{place}>{re.escape(name)})" for place, name in longest_first)
        self._named = re.compile(rf"(?<!\w)(?:{spellings})(?!\w)", re.IGNORECASE) if names else None
        offered = ", ".join(names) or f"a number from {numbers[0]} to {numbers[-1]}"
        self.request = f"Reply with one action: {offered}."

    def read(self, reply: str) -> int | None:
        """The last that it mentions, since a model reasons first."""
        if self._named and (names := [*self._named.finditer(reply)]):
            return self._numbers[int((names[-1].lastgroup or "")[1:])]
        numbers = _NUMBER.findall(reply)
        return int(numbers[-1]) if numbers and int(numbers[-1]) in self._numbers else None


def choices_of(env: Any, names: Sequence[str]) -> Choices | None:
    """None if it takes the reply as it is. Raises Nonsense."""
    if is_gymnasiums(env):
        from gymnasium import spaces

        space = getattr(env, "action_space", None)
        if isinstance(space, spaces.Discrete):
            return Choices(range(int(space.start), int(space.start + space.n)), names)
        if isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete | spaces.Dict | spaces.Tuple):
            raise Nonsense(f"has the action space {space!r:.80}, and a reply can be read only as Text or Discrete")
    if names:
        raise Nonsense("has no Discrete action space for `actions` to name")
    return None
