"""What the names of runs and of settings tell."""

import re
from collections.abc import Collection

from rollbook.schemas.dotted_settings import matches
from rollbook.schemas.errors import InputError, did_you_mean

SEED_KEYS = ("seed", "*[._]seed")
NUMBERED = re.compile(r"(.*?)(?:[-_./ ]+(?:seed|s)?|seed)[-_=]?(\d{1,6})", re.IGNORECASE)  # a stem, and a number


def full_key(entry: str, keys: Collection[str], differing: Collection[str] = ()) -> str:
    """The entry if it means something as it is. Else the one key that ends so, or the one of those that differs."""
    if any(matches(key, [entry]) for key in keys):
        return entry
    endings = [key for key in keys if key.endswith(f".{entry}")]
    endings = [key for key in endings if key in differing] or endings
    return endings[0] if len(endings) == 1 else entry


def checked_arm(name: str, arms: Collection[str], place: str) -> str:
    if name not in arms:
        known = ", ".join(map(repr, arms))
        raise InputError(f"{place}: there is no arm {name!r}{did_you_mean(name, arms)}. The arms are {known}")
    return name
