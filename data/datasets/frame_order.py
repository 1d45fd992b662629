"""The order of a folder's frames, from the numbers, dates and times in their names."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

Position = tuple[int | Decimal, ...]
"""Sorts a frame among the others of its folder."""

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH = rf"(?P<month>1[0-2]|0[1-9]|(?<!\d)[1-9](?!\d)|(?<![a-z])(?:{'|'.join(_MONTHS)})[a-z]*)"
_DAY = r"(?P<day>3[01]|[12]\d|0[1-9]|(?<!\d)[1-9](?!\d))"
_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST = (
    re.compile(r"(?<!\d)" + "[-_., ]*".join(fields) + r"(?=\d{6}|\D|$)")
    for fields in [(_YEAR, _MONTH, _DAY), (_DAY, _MONTH, _YEAR), (_MONTH, _DAY, _YEAR)]
)
_TWELVE_HOUR_TIME = re.compile(
    r"(?<!\d)(?P<hour>1[0-2]|0?[1-9])(?P<rest>(?:[-_.: ]?\d\d){1,2}(?:[-_.]\d{3,6})?)"
    r"[-_ \u202f]?(?P<half>[ap])m(?![a-z])"
)
_ONE_DECIMAL = re.compile(r"\D*(\d+\.\d+)\D*")


def numbers_in(text: str) -> tuple[int, ...]:
    """Return the whole numbers in a text, from left to right."""
    return tuple(map(int, re.findall(r"\d+", text)))


def frame_positions(images: Sequence[Path]) -> list[dict[Path, Position]]:
    """Return each image's position under every reading of the names, of which there is at least one.

    There are two if the dates may be day-first or month-first.
    """
    names = [image.stem.casefold() for image in images]
    readings = _by_date(names) or _by_seconds(names)
    if not readings:
        readings = [[_numbers_with_hour(name) for name in names]]
    return [dict(zip(images, positions, strict=True)) for positions in readings]


def _by_date(names: list[str]) -> list[list[Position]]:
    if positions := _date_positions(names, _YEAR_FIRST):
        return [positions]
    readings = [_date_positions(names, pattern) for pattern in (_DAY_FIRST, _MONTH_FIRST)]
    return [positions for positions in readings if positions]


def _date_positions(names: list[str], pattern: re.Pattern[str]) -> list[Position]:
    """Return each name's year, month, day and other numbers; nothing unless all have such a date."""
    positions: list[Position] = []
    for name in names:
        date = pattern.search(name)
        if not date:
            return []
        month = int(date["month"]) if date["month"].isdecimal() else _MONTHS.index(date["month"][:3]) + 1
        rest = f"{name[: date.start()]}/{name[date.end() :]}"
        positions.append((int(date["year"]), month, int(date["day"]), *_numbers_with_hour(rest)))
    return positions


def _by_seconds(names: list[str]) -> list[list[Position]]:
    """Read names such as `11.5` and `12.25` as decimals, unless what follows the point is a counter."""
    matches = [_ONE_DECIMAL.fullmatch(name) for name in names]
    seconds = [Decimal(match[1]) for match in matches if match]
    are_distinct = len(set(seconds)) == len(names)  # unlike 1.1 and 1.10
    whole_seconds_advance = len(set(map(int, seconds))) > 1  # unlike take1.8 and take1.16
    if are_distinct and whole_seconds_advance:
        return [[(value,) for value in seconds]]
    return []


def _numbers_with_hour(name: str) -> tuple[int, ...]:
    """Return the numbers in a name, with a time such as `1.05.00 pm` on the 24-hour clock."""

    def converted(time: re.Match[str]) -> str:
        hour = int(time["hour"]) % 12 + (12 if time["half"] == "p" else 0)
        return f"{hour}-{time['rest']}"

    return numbers_in(_TWELVE_HOUR_TIME.sub(converted, name))
