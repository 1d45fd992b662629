"""Annotated events, as people type them in a manifest."""

import re

from ..errors import InputError
from .labels import class_key
from .video import Interval

_TO = r"\s*(?:-{1,2}>|--|[-~\u2010-\u2015\u2192\u2212]|to)\s*"
_SECONDS = r"\s*s(?:ec(?:ond)?s?)?"
# After an end, a comma is a decimal mark unless the next event starts there: 0:01-0:03,60-130.
_FRACTION = rf"(?:\.\d+|,\d+(?![\d:]|{_TO}))?"


def _point_pattern(fraction: str) -> str:
    clock = rf"\d+(?::\d+){{1,2}}{fraction}"
    minutes = rf"(?:\d+\s*h\s*)?\d+\s*m(?:in)?(?:\s*\d+{fraction}{_SECONDS})?"
    return rf"{clock}|{minutes}|\d+{fraction}{_SECONDS}"


_START = _point_pattern(r"(?:[.,]\d+)?") + r"|\d+(?:[.,]\d+)?"
_END = _point_pattern(_FRACTION) + r"|\d+"
_EVENT = re.compile(rf"(?:([^=,;]+?)\s*=\s*)??({_START}){_TO}({_END})(?:[\s,;|]+|\.?$)", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?-[a-z]{3}\b|[a-z]{3}-\d\d$", re.IGNORECASE)
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "": 1}


def parse_events(text: str, labels: tuple[str, ...] | None) -> tuple[Interval, ...]:
    """Read events such as `60-130 fight=1:05-1:12.5` for a video with these `labels`."""
    if text and labels == ():
        raise InputError(f"a normal video has events '{text}'; remove them or give the video a class")
    events = []
    position = 0
    while position < len(text):
        match = _EVENT.match(text, position)
        if not match or not _units_agree(match[2], match[3]):
            raise InputError(_unreadable(text[position:]))
        label, start, end = match[1], _point(match[2]), _point(match[3])
        if end <= start:
            raise InputError(f"event '{match[0].strip()}' is empty; its end must come after its start")
        if label and class_key(label) not in map(class_key, labels or ()):
            raise InputError(f"event class '{label}' is not in the video's label; add it there with '+'")
        events.append(Interval(start, end, "frames" if match[3].isdecimal() else "seconds", label))
        position = match.end()
    return tuple(events)


def parse_seconds(text: str, name: str) -> float:
    """Read one time, such as `65.5`, `65,5` or `1:05.5`. `name` is what a message calls it."""
    if not re.fullmatch(_START, text, re.IGNORECASE):
        raise InputError(f"{name} is '{text}'; write seconds (65.5) or a time (1:05.5)")
    return _point(text)


def _units_agree(start: str, end: str) -> bool:
    """Whether both points are frames or both are times. In `1.5-3 s` one unit serves both."""
    if end.isdecimal():
        return start.isdecimal()
    start_has_unit = re.search(r"[:a-z]", start, re.IGNORECASE)
    return bool(start_has_unit or re.fullmatch(rf"[\d.,]+{_SECONDS}", end, re.IGNORECASE))


def _unreadable(text: str) -> str:
    if _DATE.match(text):
        return f"a spreadsheet made events a date, '{text}'; format the column as text and retype it"
    return f"cannot read events '{text}'; write frames (60-130) or times (1:05-1:12.5 or 1.5-3s)"


def _point(text: str) -> float:
    """A frame number, or a time in seconds."""
    text = text.replace(",", ".").casefold()
    if ":" in text:
        seconds_first = reversed(text.split(":"))
        return sum(float(part) * 60**power for power, part in enumerate(seconds_first))
    amounts = re.findall(r"([\d.]+)\s*([hms]?)", text)
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in amounts)
