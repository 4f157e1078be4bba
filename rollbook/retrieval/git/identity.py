"""Who made a commit, and when. Neither comes from the machine or its clock."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path

from rollbook.retrieval.corpus.settings import GitSettings
from rollbook.schemas.errors import InputError


@dataclass(frozen=True)
class Identity:
    name: str = "Rollbook"
    email: str = "corpus@rollbook.invalid"
    date: str = "946684800 +0000"  # as git stores it; this is the start of 2000


def configured_identity(settings: GitSettings, file: Path) -> Identity:
    given = {key: value.strip() for key, value in settings.model_dump(exclude_none=True).items()}
    for key, value in given.items():
        if not value or re.search(r"[<>\x00-\x1f\ud800-\udfff]", value):
            raise InputError(f"{file}: git.{key}: should be one line of text without < or >, not {value!r}")
    if "date" in given:
        if (date := _stored_date(given["date"])) is None:
            example = "such as 2026-01-01T00:00:00 +0000"
            raise InputError(f"{file}: git.date: should be a time from 1970 on, {example}, not {given['date']!r}")
        given["date"] = date
    return Identity(**given)


def _stored_date(text: str) -> str | None:
    """From git's own form, ISO 8601 or RFC 2822. A time with no zone is in UTC, wherever it is pushed from."""
    if stored := re.fullmatch(r"@?(0|[1-9][0-9]{0,10}) ([+-](0[0-9]|1[0-3])[0-5][0-9]|[+-]1400)", text):
        return f"{stored[1]} {stored[2]}"
    joined = re.sub(r" *(Z|UTC|GMT)$", "Z", re.sub(r" +(?=[+-][0-9:]+$)", "", text))
    for parse, form in ((datetime.fromisoformat, joined), (parsedate_to_datetime, text)):
        with suppress(ValueError, OverflowError):
            moment = parse(form)
            moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
            zone = f"{moment:%z}"
            if moment.timestamp() >= 0 and len(zone) == 5 and abs(int(zone)) <= 1400:
                return f"{int(moment.timestamp())} {zone}"
    return None
