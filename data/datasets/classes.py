"""Class names, and the descriptions of how each class looks."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import InputError, some_of
from ..files.atomic import PathLike
from ..files.settings import read_mapping
from .description_files import Descriptions, read_descriptions
from .labels import NORMAL, class_key

log = logging.getLogger(__name__)

ClassesLike = PathLike | Sequence[str]
"""Names in a list or joined by commas, or a file of descriptions."""

_DESCRIPTION_SUFFIXES = (".yaml", ".yml", ".json", ".txt")
_OPENING = "a cctv image of"
_NAME_TEMPLATES = ("a photo of {}.", "a video still of {}.", "surveillance camera footage of {}.")


def read_classes(classes: ClassesLike | None) -> tuple[list[str], Descriptions]:
    """Return the classes' names, and any sentences that the user has written for them."""
    own: Descriptions = {}
    if classes is None:
        names = shipped_classes()
    elif not isinstance(classes, str | os.PathLike):
        names = list(classes)
    elif Path(classes).is_file() or Path(classes).suffix.lower() in _DESCRIPTION_SUFFIXES:
        own = read_descriptions(Path(classes))
        names = list(own)
    else:
        names = str(classes).split(",")
    names = [name.strip() for name in names if name.strip()]
    if own and len(describe(names)) < 2:  # the file only describes what is ordinary
        names = shipped_classes()
    if len(describe(names)) < 2:
        raise InputError(f"'{classes}' names no anomaly class; give names such as fire,fall")
    return names, own


def name_prompts(name: str) -> list[str]:
    """Make prompts from a class's name, such as 'a photo of road accidents.' for `RoadAccidents`."""
    words = "an ordinary scene" if name == NORMAL else _words(name)
    return [template.format(words) for template in _NAME_TEMPLATES]


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", name).lower()


def describe(names: Sequence[str], own: Mapping[str, list[str]] | None = None) -> Descriptions:
    """Choose sentences for `normal` and each name: the user's, else the shipped, else the name's prompts."""
    known = _shipped_by_key()
    known |= {class_key(name): sentences for name, sentences in (own or {}).items() if sentences}
    anomalies = {class_key(name): name for name in names if class_key(name) != NORMAL}
    return {name: known.get(class_key(name)) or name_prompts(name) for name in [NORMAL, *anomalies.values()]}


def sentence_banks(names: Sequence[str], own: Mapping[str, list[str]] | None = None) -> list[Descriptions]:
    """Write the two banks that score without a model: how each class looks, and it in many places.

    The user's sentences replace an anomaly's shipped ones. They only add to `normal`'s, since a few
    sentences alone would leave most ordinary scenes looking like something else.
    """
    scenes = _scenes()
    own_by_key = {class_key(name): sentences for name, sentences in (own or {}).items()}
    looks: Descriptions = {}
    placed: Descriptions = {}
    for name in describe(names):
        sentences = list(own_by_key.get(class_key(name), []))
        shipped_name = _shipped_names().get(class_key(name))
        if shipped_name and (name == NORMAL or not sentences):
            shipped = _shipped()[shipped_name]["descriptions"]
            actions = [f"{_OPENING} {action}" for action in scenes["actions"].get(shipped_name, [])]
            looks[name] = [*shipped, *scenes["more_descriptions"].get(shipped_name, []), *sentences]
            subjects = [*(actions or shipped), *sentences]
        else:
            looks[name] = subjects = sentences or [f"{_OPENING} {_words(name)}"]
        placed[name] = [
            f"{subject.rstrip('.')} {place}" for subject in subjects for place in scenes["places"]
        ]
    return [looks, placed]


def warn_of_undescribed(names: Sequence[str], own: Mapping[str, list[str]] | None, option: str) -> None:
    """Say which classes are known only by name. `option` is the one that takes a file of descriptions."""
    described = {class_key(name) for name, sentences in (own or {}).items() if sentences}
    if bare := [name for name in names if class_key(name) not in described and not is_shipped(name)]:
        log.warning(
            "no descriptions of %s, and a name alone works less well; say how each looks in a file for %s",
            some_of(bare, 5),
            option,
        )


def shipped_classes() -> list[str]:
    """List the classes to look for when the user names none.

    ShanghaiTech's is not among them: a bicycle is an anomaly only on its campus.
    """
    return [name for name in _shipped() if name not in (NORMAL, "campus anomaly")]


def is_shipped(name: str) -> bool:
    """Say whether descriptions ship for a class of this name."""
    return class_key(name) in _shipped_names()


def is_plain(name: str) -> bool:
    """Whether one still picture shows this class plainly, as it does a fire."""
    return _shipped_names().get(class_key(name)) in _scenes()["plain"]


def _shipped_by_key() -> Descriptions:
    return {key: _shipped()[name]["descriptions"] for key, name in _shipped_names().items()}


@cache
def _shipped_names() -> dict[str, str]:
    """The shipped class that each name or alias stands for, by its key."""
    entries = _shipped().items()
    return {class_key(alias): name for name, entry in entries for alias in [name, *entry.get("aliases", [])]}


@cache
def _scenes() -> dict[str, Any]:
    return read_mapping(Path(__file__).with_name("scenes.yaml"))


@cache
def _shipped() -> dict[str, dict[str, list[str]]]:
    return read_mapping(Path(__file__).with_name("descriptions.yaml"))
