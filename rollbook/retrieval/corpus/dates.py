"""Dates as people write them in file names and cells. Where a date library would guess, this refuses."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from rollbook.schemas.errors import InputError

WIDEST_ZONE = 14 * 3600 * 10**6  # in microseconds from UTC
HALF_A_CENTURY = 50 * 365 * 24 * 3600 * 10**6  # beyond it, a year of two digits may be in another century

_MONTH_NAMES = (
    "january jan januar jänner janvier enero",
    "february feb februar février febrero",
    "march mar märz maerz mär mrz mars marzo",
    "april apr avril abril",
    "may mai mayo",
    "june jun juni juin junio",
    "july jul juli juillet julio",
    "august aug août agosto",
    "september sep sept septembre septiembre",
    "october oct oktober okt octobre octubre",
    "november nov novembre noviembre",
    "december dec dezember dez décembre diciembre",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
# Only abbreviations with one meaning: CST, IST and BST have several.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_LETTER = r"[^\W\d_]"
MONTH_NAME = rf"(?<!{_LETTER})(?P<m>{'|'.join(sorted(_MONTHS, key=len, reverse=True))})(?!{_LETTER})"
_YEAR = r"(?P<y>(?:1[5-9]|2[01])\d\d)"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th|er)?"
_MARK = r"[-_./ ] ?"
_GAP = r"[-_.,/ ]{0,2}(?:of |de )?"
_CLOCK = (
    r"(?:(?P<lead>t|[-_, ]{1,3}(?:at |um )?)(?P<hour>\d\d?)"
    r"(?:(?P<mark>[-_.:h]?)(?P<minute>\d\d)(?:[-_.:m]?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    rf"(?: ?(?P<half>[ap])\.?m\.?(?!{_LETTER})| uhr)?"
    rf"(?:[ _]?(?P<zone>{'|'.join(_ZONES)})(?!{_LETTER}))?"
    r"(?: ?(?P<sign>[-+])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?)?)?"
)


class _Spelling(NamedTuple):
    pattern: re.Pattern[str]
    may_be_a_number: bool


def _spelling(date: str, may_be_a_number: bool = False, clock: str = _CLOCK) -> _Spelling:
    return _Spelling(re.compile(rf"(?<!\d)(?P<date>{date}){clock}(?!\d)"), may_be_a_number)


# The groups a, b and c are day, month and year in an order that the spelling does not tell.
_YEAR_LAST = (
    _spelling(rf"{MONTH_NAME}{_GAP}{_DAY}[-_.,/ ]{{1,2}}{_YEAR}"),
    _spelling(rf"{_DAY}{_GAP}{MONTH_NAME}{_GAP}{_YEAR}"),
    _spelling(r"(?P<a>\d\d?)(?P<sep>[-_./ ]) ?(?P<b>\d\d?)(?P=sep) ?(?P<c>(?:1[5-9]|2[01])\d\d)"),
)
# In order of precedence.
_SPELLINGS = (
    _spelling(rf"{_YEAR}(?P<sep>[-_./ ]) ?(?P<m>\d\d?)(?P=sep) ?(?P<d>\d\d?)\.?"),
    _spelling(rf"{_YEAR}[年년] ?(?P<m>\d\d?)[月월] ?(?P<d>\d\d?)[日일]"),
    _spelling(rf"{_YEAR}{_MARK}{MONTH_NAME}{_GAP}{_DAY}"),
    *_YEAR_LAST,
    _spelling(rf"{_YEAR}{_MARK}(?P<m>\d\d?){_MARK}(?P<d>\d\d?)"),
    _spelling(rf"{_DAY}[- ]?{MONTH_NAME}[- ]?(?P<y>\d\d)"),
    _spelling(rf"{MONTH_NAME}{_GAP}{_YEAR}", clock=""),
    _spelling(rf"{_YEAR}{_MARK}{MONTH_NAME}", clock=""),
    _spelling(r"(?P<y>(?:19|20)\d\d)(?P<m>0[1-9]|1[0-2])(?P<d>[0-3]\d)", True, _CLOCK.replace(">t|", ">t?|")),
    _spelling(r"(?P<a>[0-3]\d)(?P<b>[0-3]\d)(?P<c>(?:19|20)\d\d)", True),
    _spelling(r"(?P<a>\d\d?)(?P<sep>[-_./])(?P<b>\d\d?)(?P=sep)(?P<c>\d\d)", True),
    _spelling(r"(?P<a>\d\d)(?P<b>[0-3]\d)(?P<c>\d\d)", True),
    _spelling(rf"{_YEAR}[-_./](?P<m>0?[1-9]|1[0-2])", True, ""),
    _spelling(rf"(?<!{_LETTER})(?P<m>0?[1-9]|1[0-2])[-./]{_YEAR}", True, ""),
)
WEEKDAY = re.compile(r"(?:mo|tu|we|th|fr|sa|su|di|mi|do|so)[a-z]*\.?,? ")


class Span(NamedTuple):
    """From the first to the last microsecond that a date may mean. A time of day is one instant."""

    first: int
    last: int
    zoned: bool = False
    offset: int = 0  # what its zone adds to UTC, in which `first` and `last` then are
    is_a_count: bool = False  # of steps, years or seconds: it gives an order, and no date


class WrittenDate(NamedTuple):
    text: str
    readings: Mapping[str, Span]  # under each of dmy, mdy and ymd that gives a real date
    short_year: bool
    may_be_a_number: bool


def plain(text: str) -> str:
    """Lower case, with the typesetter's spaces, dashes and digits made ordinary."""
    return " ".join(re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", text)).lower().split())


def date_in_cell(cell: str) -> WrittenDate | None:
    text = re.sub(r"(?<=[-+]\d{4}) \([a-z]+\)$", "", plain(cell))  # mail repeats its zone by name
    text = text[weekday.end() :] if (weekday := WEEKDAY.match(text)) else text
    for spelling in _SPELLINGS:
        if match := spelling.pattern.fullmatch(text):
            return _written(cell, match.groupdict(), spelling)
    return None


def dates_in_name(name: str) -> tuple[list[WrittenDate], str]:
    """Also gives the name with a slash in the place of each date."""
    rest = plain(name)
    found: list[WrittenDate] = []
    for spelling in _SPELLINGS:
        position = 0
        while match := spelling.pattern.search(rest, position):
            parts, end = match.groupdict(), match.end()
            if parts.get("hour") and not _is_a_time(parts):
                parts["hour"], end = None, match.end("date")
            elif parts.get("sign") == "-" and not (parts["zone"] or (parts["lead"] == "t" and parts["zone_minutes"])):
                parts["sign"], end = None, match.start("sign")  # a counter, as in 14-30-00-2
            date = _written(rest[match.start() : end], parts, spelling)
            position = match.start() + 1
            if not spelling.may_be_a_number or (date.readings and not found):
                found += [date, *_rivals(rest, match)]
                rest = f"{rest[: match.start()]}/{rest[end:]}"
    return found, rest


def _rivals(name: str, match: re.Match[str]) -> list[WrittenDate]:
    """Dates that end with the year that `match` begins with: 01-02-2024-10-30 is two dates, or one and a time."""
    if not match.groupdict().get("y") or match.start("y") != match.start():
        return []
    before = name[: match.end("y")]
    ending = [(other, spelling) for spelling in _YEAR_LAST for other in spelling.pattern.finditer(before)]
    rivals = [
        _written(other[0], other.groupdict(), spelling) for other, spelling in ending if other.end() == len(before)
    ]
    return [rival for rival in rivals if rival.readings]


def _is_a_time(parts: Mapping[str, str | None]) -> bool:
    """Digits after a date in a name may as well be a counter."""
    is_marked = parts["lead"] in ("t", "") or parts["mark"] or parts["second"]
    fits = int(parts["hour"] or 0) < 24 and int(parts["minute"] or 0) < 60 and int(parts["second"] or 0) < 60
    return bool(fits and (parts["half"] or (parts["minute"] and is_marked)))


def _written(text: str, parts: Mapping[str, str | None], spelling: _Spelling) -> WrittenDate:
    readings = {}
    if parts.get("a"):
        for order in ("dmy", "mdy", "ymd"):
            fields = {**parts, **dict(zip(order, (parts["a"], parts["b"], parts["c"]), strict=True))}
            with suppress(ValueError):
                readings[order] = _span(fields)
    else:
        with suppress(ValueError):
            readings = dict.fromkeys(("dmy", "mdy", "ymd"), _span(parts))
    return WrittenDate(text, readings, len(parts.get("c") or parts["y"] or "") == 2, spelling.may_be_a_number)


def _span(parts: Mapping[str, str | None]) -> Span:
    """Raises ValueError if there is no such date."""

    def number(key: str) -> int:
        return int(parts.get(key) or 0)

    if len(parts["y"] or "") not in (2, 4):
        raise ValueError("not a year")
    year = number("y") + (0 if number("y") > 99 else 1900 if number("y") >= 69 else 2000)
    month = _MONTHS.get(parts["m"] or "") or number("m")
    if not parts.get("d"):
        following = datetime(year + month // 12, month % 12 + 1, 1)
        return Span(_microseconds(datetime(year, month, 1)), _microseconds(following) - 1)
    day = datetime(year, month, number("d"))
    if not parts.get("hour"):
        return Span(_microseconds(day), _microseconds(day + timedelta(days=1)) - 1)
    hour = number("hour")
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    fraction = int((parts["fraction"] or "").ljust(6, "0")[:6])
    moment = day.replace(hour=hour, minute=number("minute"), second=number("second"), microsecond=fraction)
    if parts["sign"]:
        offset = timedelta(hours=number("zone_hours"), minutes=number("zone_minutes"))
        offset = offset if parts["sign"] == "+" else -offset
    else:
        offset = timedelta(hours=_ZONES.get(parts["zone"] or "", 0))
    instant = _microseconds(moment - offset)
    return Span(instant, instant, bool(parts["sign"] or parts["zone"]), offset // timedelta(microseconds=1))


def _microseconds(moment: datetime) -> int:
    return (moment - datetime.min) // timedelta(microseconds=1)


def settle(dates: Mapping[str, WrittenDate], chosen: str | None) -> dict[str, Span]:
    """Reads dates, given by their place, all in one order of day, month and year: the chosen one or the only one."""
    orders, narrowed_by = [chosen] if chosen else ["dmy", "mdy", "ymd"], f"--dates {chosen}"
    for place, date in dates.items():
        if not date.readings:
            raise InputError(f"{place}: {date.text!r} is not a date in the calendar")
        fitting = [order for order in orders if order in date.readings]
        if not fitting:
            raise InputError(f"{place}: {date.text!r} has day and month in another order than {narrowed_by}")
        if fitting != orders:
            orders, narrowed_by = fitting, f"{date.text!r} in {place}"
    for place, date in dates.items():
        if len({date.readings[order] for order in orders}) > 1:
            flags = " or ".join(f"--dates {order}" for order in orders)
            raise InputError(f"{place}: {date.text!r} does not tell the day from the month; say which with {flags}")
    spans = {place: date.readings[orders[0]] for place, date in dates.items()}
    short = sorted((spans[place], place) for place, date in dates.items() if date.short_year)
    if short and short[-1][0].first - short[0][0].first > HALF_A_CENTURY:
        raise InputError(f"{short[0][1]} and {short[-1][1]}: their century is unclear; write years with four digits")
    return spans
