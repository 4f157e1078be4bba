"""Signed, expiring tokens that each see one case at one timestep."""

import math
import time
from dataclasses import asdict, dataclass

import jwt


@dataclass(frozen=True)
class Claims:
    case_id: str
    timestep: int
    episode_id: str


def mint(secret: str | bytes, claims: Claims, seconds: float) -> str:
    return jwt.encode({**asdict(claims), "exp": math.ceil(time.time() + seconds)}, secret, algorithm="HS256")


def verify(secret: str | bytes, token: str) -> Claims | None:
    """None for a token that is expired, altered, signed in another way or ill-typed."""
    try:
        payload = jwt.decode(token, secret, algorithms=["HS256"], options={"require": ["exp"]})
    except (jwt.InvalidTokenError, ValueError, TypeError, OverflowError, RecursionError):
        return None
    case_id, timestep, episode_id = (payload.get(key) for key in ("case_id", "timestep", "episode_id"))
    if type(payload["exp"]) not in (int, float) or type(timestep) is not int or timestep < 1:
        return None
    if not (isinstance(case_id, str) and case_id and isinstance(episode_id, str) and episode_id):
        return None
    return Claims(case_id, timestep, episode_id)
