"""Class names, and the descriptions of how each class looks."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from .errors import InputError
from .settings import read_mapping
from .video import NORMAL, class_key

Descriptions = dict[str, list[str]]
"""Sentences for each class, `normal` first."""

_NAME_TEMPLATES = ("a photo of {}.", "a video still of {}.", "surveillance camera footage of {}.")


def name_prompts(name: str) -> list[str]:
    """`RoadAccidents` as 'a photo of road accidents.' and the like."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", name).lower()
    return [template.format("an ordinary scene" if name == NORMAL else words) for template in _NAME_TEMPLATES]


def describe(names: Sequence[str], own: Mapping[str, list[str]] | None = None) -> Descriptions:
    """For `normal` and each name: the user's sentences, else the shipped ones, else the name's prompts."""
    known = {
        class_key(alias): entry["descriptions"]
        for name, entry in _shipped().items()
        for alias in [name, *entry.get("aliases", [])]
    }
    known |= {class_key(name): sentences for name, sentences in (own or {}).items() if sentences}
    anomalies = {class_key(name): name for name in names if class_key(name) != NORMAL}
    return {name: known.get(class_key(name)) or name_prompts(name) for name in [NORMAL, *anomalies.values()]}


def shipped_classes() -> list[str]:
    """What to look for when the user names nothing. A bicycle is an anomaly only on ShanghaiTech's campus."""
    return [name for name in _shipped() if name not in (NORMAL, "campus anomaly")]


def read_descriptions(path: Path) -> Descriptions:
    """A YAML or JSON file that maps each class to a sentence or a list of sentences."""
    descriptions: Descriptions = {}
    spelling: dict[str, str] = {}
    for name, value in read_mapping(path).items():
        sentences = [value] if isinstance(value, str) else value or []
        if not isinstance(sentences, list) or not all(isinstance(sentence, str) for sentence in sentences):
            raise InputError(
                f"{path}: '{name}' is {value!r:.60}; give a sentence or a list of sentences, "
                "in quotes if they hold a colon"
            )
        own = descriptions.setdefault(spelling.setdefault(class_key(name), name.strip()), [])
        own += [sentence.strip() for sentence in sentences if sentence.strip()]
    if not descriptions:
        raise InputError(f"{path}: names no classes; write lines such as `fire: flames in a room`")
    return descriptions


@cache
def _shipped() -> dict[str, dict[str, list[str]]]:
    return read_mapping(Path(__file__).with_name("descriptions.yaml"))
