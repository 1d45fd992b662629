"""A folder of videos as a dataset: the labels and splits that the folders' names give."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..files.atomic import read_text
from ..files.walking import Parts, walk
from .classes import is_shipped
from .finding import find_videos
from .labels import (
    ANOMALY,
    ANOMALY_WORDS,
    FILLER_WORDS,
    SPLIT_WORDS,
    XD_CLASSES,
    Split,
    anomaly_classes,
    class_key,
    is_negative,
    is_normal,
    names_in,
    split_named,
    telling_words,
    words_of,
)
from .matching import stem
from .video import Video

_UCF_CRIME_PART = re.compile(r"anomalyvideos(part\d+)?")
_UCF_CRIME_TEST_LISTS = frozenset(
    {
        "Anomaly_Test.txt",
        "Temporal_Anomaly_Annotation.txt",
        "Temporal_Anomaly_Annotation_for_Testing_Videos.txt",
    }
)
_XD_CODE = "|".join(XD_CLASSES)
_XD_LABEL = re.compile(rf"_label_(A|(?:{_XD_CODE})(?:-(?:{_XD_CODE}|0))*)(?:\.\w+)?$")
_MOST_HELD_OUT_FIRST: tuple[Split, ...] = ("test", "val", "train")


class _Meaning(NamedTuple):
    """What one folder's name says."""

    split: Split | None
    name: str | None
    """What is left that may be a class."""


def read_folder(root: Path, normal_keys: Collection[str] = ()) -> list[Video]:
    """List the videos below `root`, with the labels and splits that their folders give."""
    listing = dict(walk(root, skip_results=True))
    found = find_videos(root, listing, normal_keys)
    if found == [()]:
        return [Video(root.resolve().name, root)]
    folders = {parts[:-1] for parts in found}
    meanings = _meanings(folders, normal_keys)
    candidates = {folder: _class_candidates(folder, meanings) for folder in folders}
    class_of = _class_names(candidates, normal_keys)
    labels = {folder: _labels(root.joinpath(*folder), name) for folder, name in class_of.items()}
    splits = {folder: _split(meanings[name] for name in folder) for folder in folders}
    is_sorted_by_class = any(is_negative(name, normal_keys) for name in set().union(*candidates.values()))
    official_tests = _ucf_crime_test_stems(root, listing)
    videos = []
    for parts in found:
        video_id, folder, name = "/".join(parts), parts[:-1], parts[-1]
        own_labels = None if is_sorted_by_class else _xd_violence_labels(name)
        if own_labels is None:
            own_labels = labels[folder]
        split = splits[folder]
        if split is None and official_tests and stem(name) in official_tests:
            split = "test"
        videos.append(Video(video_id, root / video_id, own_labels, split))
    return videos


def _ucf_crime_test_stems(root: Path, listing: Mapping[Parts, list[str]]) -> set[str]:
    """Read UCF-Crime's lists of test videos. Its class folders mix them with the training videos."""
    stems = set()
    for parts, files in listing.items():
        for name in _UCF_CRIME_TEST_LISTS.intersection(files):
            lines = read_text(root.joinpath(*parts, name)).splitlines()
            stems |= {stem(line.split()[0]) for line in lines if line.strip()}
    return stems


def _meanings(folders: set[Parts], normal_keys: Collection[str]) -> dict[str, _Meaning]:
    """Work out what each folder name says.

    `train_fire` holds a split only if another split is written that way, or if it lies beside a split folder.
    """
    places = {(folder[:depth], name) for folder in folders for depth, name in enumerate(folder)}
    names = {name for _, name in places}
    above_splits = {parent for parent, name in places if split_named(name)}
    beside_splits = {name for parent, name in places if parent in above_splits}
    compounds = {name: meaning for name in names if (meaning := _compound(name))}
    splits_are_joined = len({meaning.split for meaning in compounds.values()}) > 1
    meanings = {}
    for name in names:
        compound = compounds.get(name)
        if class_key(name) in normal_keys:
            meanings[name] = _Meaning(compound.split if compound else split_named(name), name)
        elif split := split_named(name):
            meanings[name] = _Meaning(split, None)
        elif compound and _says_normal_or_not(compound.name or ""):
            meanings[name] = compound
        elif compound and name in beside_splits:  # `test_hard` names no class
            meanings[name] = _Meaning(compound.split, compound.name if compound.name in names else None)
        elif compound and splits_are_joined:
            meanings[name] = compound
        elif FILLER_WORDS.intersection(words_of(name)) and not telling_words(name):
            meanings[name] = _Meaning(None, None)
        else:
            meanings[name] = _Meaning(None, name)
    return meanings


def _compound(name: str) -> _Meaning | None:
    """Take apart a name such as `train_fire`, `AbnormalTest` or `Testing_Normal_Videos`."""
    pieces = re.split(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", name)
    if len(pieces) < 2 or split_named(name):
        return None
    if split := SPLIT_WORDS.get(pieces[0].casefold()):
        return _Meaning(split, name.removeprefix(pieces[0]).strip(" _-"))
    if split := SPLIT_WORDS.get(pieces[-1].casefold()):
        return _Meaning(split, name.removesuffix(pieces[-1]).strip(" _-"))
    rest = [piece for piece in pieces if piece.casefold() not in SPLIT_WORDS]
    if len(rest) == len(pieces) - 1 and _says_normal_or_not(" ".join(rest)):  # Normal_Test_Videos
        (word,) = set(pieces) - set(rest)
        return _Meaning(SPLIT_WORDS[word.casefold()], "_".join(rest))
    return None


def _says_normal_or_not(name: str) -> bool:
    return is_normal(name) or " ".join(telling_words(name)) in ANOMALY_WORDS


def _class_candidates(folder: Parts, meanings: dict[str, _Meaning]) -> list[str]:
    """The names on the way to `folder` that may be classes, outermost first."""
    names = [candidate for name in folder if (candidate := meanings[name].name)]
    classes = [name for name in names if not _UCF_CRIME_PART.fullmatch(class_key(name))]
    # UCF-Crime's Anomaly-Videos-Part-1 holds class folders, but others keep videos directly in such a folder.
    if classes != names and (not classes or classes[-1] != names[-1]):
        classes.append(ANOMALY)
    return classes


def _class_names(candidates: dict[Parts, list[str]], normal_keys: Collection[str]) -> dict[Parts, str | None]:
    """Choose each folder's class among its candidates."""
    depth = _class_depth(candidates, normal_keys)
    paths = {folder: names[depth:] for folder, names in candidates.items()}
    classes = {class_key(names[0]) for names in paths.values() if names}
    inner_names = defaultdict(set)
    for names in paths.values():
        if len(names) > 1:
            inner_names[names[0]].add(names[1])
    # A folder that is itself sorted into normal and another of the classes, as `batch 2` may be, is no class.
    wrappers = set()
    for outer, inner in inner_names.items():
        negatives = {name for name in inner if is_negative(name, normal_keys)}
        other_classes = classes - {class_key(outer)}
        if negatives and other_classes.intersection(map(class_key, inner - negatives)):
            wrappers.add(outer)
    return {
        folder: next((name for name in names if name not in wrappers), None)
        for folder, names in paths.items()
    }


def _class_depth(candidates: dict[Parts, list[str]], normal_keys: Collection[str]) -> int:
    """How many folders only wrap the classes, which lie as deep as the outermost negative class."""
    for depth in range(max(map(len, candidates.values()))):
        level = {names[depth] for names in candidates.values() if len(names) > depth}
        if any(is_negative(name, normal_keys) for name in level):
            return depth
    # Without a negative class, a lone folder of folders is a wrapper unless it has a known class's name.
    outermost = {names[0] for names in candidates.values() if names}
    if len(outermost) == 1 and all(len(folder) > 1 for folder in candidates if folder):
        (name,) = outermost
        if not is_shipped(name) and not _says_normal_or_not(name):
            return 1
    return 0


def _labels(folder: Path, class_name: str | None) -> tuple[str, ...] | None:
    try:
        names = names_in(class_name or "")
        return anomaly_classes(names) if names else None
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None


def _split(meanings: Iterable[_Meaning]) -> Split | None:
    """The split of a path. Where its folders name several, it stays out of training."""
    named = {meaning.split for meaning in meanings}
    return next((split for split in _MOST_HELD_OUT_FIRST if split in named), None)


def _xd_violence_labels(file_name: str) -> tuple[str, ...] | None:
    """The classes in a name such as `v=abc__#1_label_B1-B2-0.mp4`, where `A` is normal."""
    match = _XD_LABEL.search(file_name)
    if not match:
        return None
    return tuple(XD_CLASSES[code] for code in match[1].split("-") if code in XD_CLASSES)
