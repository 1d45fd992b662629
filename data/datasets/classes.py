"""Class names, and the descriptions of how each class looks."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from ..files.settings import read_mapping
from .description_files import Descriptions
from .labels import NORMAL, class_key

_NAME_TEMPLATES = ("a photo of {}.", "a video still of {}.", "surveillance camera footage of {}.")


def name_prompts(name: str) -> list[str]:
    """Make prompts from a class's name, such as 'a photo of road accidents.' for `RoadAccidents`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", name).lower()
    return [template.format("an ordinary scene" if name == NORMAL else words) for template in _NAME_TEMPLATES]


def describe(names: Sequence[str], own: Mapping[str, list[str]] | None = None) -> Descriptions:
    """Choose sentences for `normal` and each name: the user's, else the shipped, else the name's prompts."""
    known = _shipped_by_key()
    known |= {class_key(name): sentences for name, sentences in (own or {}).items() if sentences}
    anomalies = {class_key(name): name for name in names if class_key(name) != NORMAL}
    return {name: known.get(class_key(name)) or name_prompts(name) for name in [NORMAL, *anomalies.values()]}


def shipped_classes() -> list[str]:
    """List the classes to look for when the user names none.

    ShanghaiTech's is not among them: a bicycle is an anomaly only on its campus.
    """
    return [name for name in _shipped() if name not in (NORMAL, "campus anomaly")]


def is_shipped(name: str) -> bool:
    """Whether descriptions ship for a class of this name."""
    return class_key(name) in _shipped_by_key()


def _shipped_by_key() -> Descriptions:
    return {
        class_key(alias): entry["descriptions"]
        for name, entry in _shipped().items()
        for alias in [name, *entry.get("aliases", [])]
    }


@cache
def _shipped() -> dict[str, dict[str, list[str]]]:
    return read_mapping(Path(__file__).with_name("descriptions.yaml"))
