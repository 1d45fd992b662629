"""Regions and ignored boxes, as people type them. The command line imports this, so it stays light."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Set
from typing import Any

from ..errors import InputError
from .area import Box, box_text

RegionLike = str | Iterable[float]
"""Text such as `0.5,0,1,0.8`, or the four numbers."""
IgnoreLike = RegionLike | Iterable[RegionLike]
"""One box, or several in one text or in a list."""

_FORM = "write left,top,right,bottom as fractions of the frame, such as 0.5,0,1,0.8"
_MIN_REGION_SIDE = 0.01
_DECIMALS = 6  # so that 10% and 0.1 are one area
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?(?:%|px)?")
_ONE_DECIMAL = re.compile(r"-?\d*[.,]?\d+%?")
_BETWEEN_BOXES = re.compile(r"""[;|\n()\[\]{}"'\u2018\u2019\u201c\u201d]""")


def parse_region(value: RegionLike | None) -> Box | None:
    """Read the one box to zoom in on. None stays None."""
    if value is None:
        return None
    boxes = _boxes(value, "region")
    if len(boxes) != 1:
        raise InputError(f"region is {_shown(value)}, which is {len(boxes)} boxes; give one: {_FORM}")
    left, top, right, bottom = boxes[0]
    if round(min(right - left, bottom - top), _DECIMALS) < _MIN_REGION_SIDE:
        raise InputError(f"region is {_shown(value)}, under 1% of the frame's width or height; widen it")
    return boxes[0]


def parse_ignore(value: IgnoreLike | None) -> tuple[Box, ...]:
    """Read any number of boxes to blank out, and put them in order."""
    if value is None or (isinstance(value, tuple) and not value):
        return ()
    return tuple(sorted(set(_boxes(value, "ignore"))))


def looks_like_box(text: str) -> bool:
    """Say whether a text is meant as a box, even a wrong one, rather than as a name, a flag or times."""
    text = _plain(text)
    number_count = len(re.findall(r"\d*\.\d+|\d+", text))
    is_words = len(re.findall(r"[^\W\d]", _without_edge_names(text))) > len(re.findall(r"\d", text))
    is_times = re.search(r"\d ?s\b|\d:\d\d", text)
    if number_count < 3 or is_words or is_times:
        return False
    if re.search(r"(?<![\d.])0?\.\d|%", text):  # a fraction or a percentage
        return True
    words = [word for group in _groups(_without_edge_names(text)) for word in group]
    return number_count >= 4 and all(_NUMBER.fullmatch(word) for word in words)


def _without_edge_names(text: str) -> str:
    return re.sub(r"\b(left|top|right|bottom|width|height|[ltrbwh]|[xy][012]?)\b[\"']? ?[=:]", " ", text)


def _shown(value: object) -> str:
    return " ".join(repr(value).split())[:80]


def _boxes(value: Any, name: str) -> list[Box]:
    """Read a text, four numbers, or a list of either."""
    if isinstance(value, str):
        return _boxes_in_text(value, f"{name} is {_shown(value)}")
    if not isinstance(value, Iterable) or isinstance(value, Mapping | Set | bytes):
        raise InputError(f"{name} is {_shown(value)}; {_FORM}")
    items = list(value)
    try:
        numbers = [float(item) for item in items]
    except (TypeError, ValueError, RuntimeError):
        return [box for item in items for box in _boxes(item, name)]
    if not numbers:
        return []
    return _boxes_in_text(" ".join(map(str, numbers)), f"{name} is {_shown(value)}")


def _plain(text: str) -> str:
    """Return the text in lower case, with ordinary digits and spaces, and each unit beside its number."""
    return re.sub(r" +(%|px)", r"\1", unicodedata.normalize("NFKC", text).casefold())


def _groups(text: str) -> list[list[str]]:
    """Split a text into its numbers, grouped as brackets and semicolons group them."""
    groups = [re.sub(r"(?<!\S),|,(?!\S)", " ", part).split() for part in _BETWEEN_BOXES.split(text)]
    words = [word for group in groups for word in group]
    # Commas are decimal marks if spaces or semicolons alone already part whole boxes: 0,5;0;1;0,8.
    if len(words) % 4 == 0 and all(_ONE_DECIMAL.fullmatch(word) for word in words):
        return [[word.replace(",", ".") for word in group] for group in groups]
    return [[number for word in group for number in word.split(",")] for group in groups]


def _boxes_in_text(text: str, subject: str) -> list[Box]:
    groups = _groups(_plain(text))
    words = [word for group in groups for word in group]
    if not all(_NUMBER.fullmatch(word) for word in words):
        raise InputError(f"{subject}; {_FORM}")
    # A group of two is a corner.
    if not words or len(words) % 4 or any(len(group) > 2 and len(group) % 4 for group in groups):
        raise InputError(f"{subject}, but a box is four numbers; {_FORM}, with decimal points and no spaces")
    edges = [_fraction(word, subject) for word in words]
    return [_box(edges[start : start + 4], subject) for start in range(0, len(edges), 4)]


def _fraction(word: str, subject: str) -> float:
    number = float(word.removesuffix("%").removesuffix("px"))
    if word.endswith("%"):
        number /= 100
    number = round(number, _DECIMALS)
    if word.endswith("px") or not 0 <= number <= 1:
        raise InputError(
            f"{subject}, but {word} is no fraction from 0 to 1; divide pixels by the frame's width and "
            "height, give each percentage its %, and write decimals with a point"
        )
    return abs(number)  # not -0.0


def _box(edges: list[float], subject: str) -> Box:
    left, top, right, bottom = edges
    if left < right and top < bottom:
        return left, top, right, bottom
    # Swapped corners cannot be told from a corner with a width and a height, so neither is guessed.
    remedies = []
    if left != right and top != bottom:
        ordered = min(left, right), min(top, bottom), max(left, right), max(top, bottom)
        remedies.append(f"for swapped corners write {box_text(ordered)}")
    if right and bottom and round(max(left + right, top + bottom), _DECIMALS) <= 1:
        remedies.append(f"for a width and height write {box_text((left, top, left + right, top + bottom))}")
    remedy = ", or ".join(remedies) or _FORM
    raise InputError(f"{subject}, but left must be less than right, and top less than bottom; {remedy}")
