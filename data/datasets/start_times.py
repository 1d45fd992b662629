"""When a recording began, as a manifest, a file's name or a tag says. A time without a zone keeps none."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import PurePath

from ..errors import InputError

_FIRST_YEAR = 1990  # a recorder without a clock writes 1904, 1970 or 1980
_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date")
_FORM = "write it as 2026-03-14 09:30:00, in a cell formatted as text"

_DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<mark>[-_./]?)(?P<month>\d\d)(?P=mark)(?P<day>\d\d)"
# Six digits in a dated folder may be a serial number, so there a time needs its separators.
_DATE_THEN_TIME = r"(?:[-_ .t]{0,3}|[ _]at[ _]|/(?=\d\d[-_.:/]))"
_TIME = r"(?P<hour>\d\d|(?<= )\d(?=[.:]))[-_.:/h]?(?P<minute>\d\d)[-_.:m]?(?P<second>\d\d)"
_FRACTION = r"(?:\.?(?P<fraction>\d{3})(?!\d))?(?!\d)"
_HALF_DAY = r"(?:\s?(?P<half>[ap]m)(?![a-z]))?"
_ZONE = r"(?P<zone>z(?![a-z])|\+\d\d:?\d\d(?!\d)|-\d\d:\d\d(?![\d:]))?"
_IN_NAME = re.compile(_DATE + _DATE_THEN_TIME + _TIME + _FRACTION + _HALF_DAY + _ZONE)
_UNIX_TIME = re.compile(r"(?<![\da-z])(1[5-9]\d{8})(\d{3})?(?![\da-z])")
_IN_CELL = re.compile(
    r"(?P<date>\d{1,4}[-./]\d\d?[-./]\d{1,4})(?:,?\s+|t)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
)


def parse_start_time(text: str) -> datetime | None:
    """Read a manifest's cell. One without a date, such as an offset of `12.5`, is another kind of start."""
    plain = text.casefold().strip()
    if _UNIX_TIME.fullmatch(plain):
        return _unix_time(plain)
    if found := _IN_CELL.fullmatch(plain):
        if time := _built(found, *_year_month_day(found["date"], text)):
            return time
    elif (found := _IN_NAME.fullmatch(plain)) and (time := _built(found, *_date_of(found))):
        return time
    elif not re.search(r"\d[-./]\d\d?[-./]\d|[a-z]{3}.*\b(19|20)\d\d\b|^(19|20)\d{6}", plain):
        return None
    raise InputError(f"start_time is '{text}', which is no date and time of day; {_FORM}")


def time_in_name(path: PurePath) -> datetime | None:
    """Find the first date and time of day in a file's name, or in its name and the folders just above."""
    stem = path.stem.casefold()
    for found in _IN_NAME.finditer(stem):
        if time := _built(found, *_date_of(found)):
            return time
    whole = "/".join([*path.parts[-5:-1], stem]).casefold()
    for found in _IN_NAME.finditer(whole):
        ends_in_name = found.end() > len(whole) - len(stem)  # else all of a folder's files would share it
        if ends_in_name and (time := _built(found, *_date_of(found))):
            return time
    return _unix_time(stem)


def time_in_tags(tags: Mapping[str, str]) -> datetime | None:
    """Read the time at which a container's tags say that it was recorded."""
    by_name = {name.casefold(): value for name, value in tags.items()}
    for name in _TAGS:
        with suppress(InputError):
            if time := parse_start_time(by_name.get(name, "")):
                return time
    return None


def time_text(start: datetime, seconds: float = 0.0) -> str:
    """Write the time that is `seconds` after `start` in ISO 8601, to the millisecond."""
    return (start + timedelta(milliseconds=round(seconds * 1000))).isoformat(timespec="milliseconds")


def _unix_time(text: str) -> datetime | None:
    found = _UNIX_TIME.search(text)
    if found is None:
        return None
    time = datetime.fromtimestamp(int(found[1]) + int(found[2] or 0) / 1000, UTC)
    return time if time < datetime.now(UTC) + timedelta(days=1) else None


def _date_of(found: re.Match[str]) -> tuple[int, int, int]:
    return int(found["year"]), int(found["month"]), int(found["day"])


def _year_month_day(date: str, text: str) -> tuple[int, int, int]:
    first, second, third = map(int, re.split(r"[-./]", date))
    if first > 31:
        return first, second, third
    if "." in date or first > 12 or first == second:  # only day-first countries write a date with points
        return third, second, first
    if second > 12:
        return third, first, second
    raise InputError(f"start_time is '{text}', in which day and month could be either way round; {_FORM}")


def _built(found: re.Match[str], year: int, month: int, day: int) -> datetime | None:
    """Join a date to the time of day that was found. None, if there is no such time."""
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    zone = found["zone"] or ""
    if zone.isalpha():
        zone = "Z"
    clock = f"{hour:02}:{found['minute']}:{found['second'] or '00'}.{found['fraction'] or 0}{zone}"
    try:
        time = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{clock}")
    except ValueError:
        return None
    return time if year >= _FIRST_YEAR else None
