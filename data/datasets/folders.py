"""A folder of videos as a dataset: which files are videos, and what the folders above them say."""

import logging
import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

from ..errors import InputError, some_of
from ..files.tables import TEXT_SUFFIXES, WORKBOOK_SUFFIXES
from ..files.walking import Parts, walk
from .classes import is_shipped
from .frame_folders import IMAGE_SUFFIXES, numbered_images
from .labels import (
    ANOMALY,
    ANOMALY_WORDS,
    FILLER_WORDS,
    SPLIT_WORDS,
    XD_CLASSES,
    Split,
    anomaly_classes,
    class_key,
    is_normal,
    may_mean_normal,
    names_in,
    split_named,
    telling_words,
    words_of,
)
from .video import Video

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264"}
    | {".h265", ".hevc", ".m1v", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mod", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".mxf", ".ogm", ".ogv", ".qt", ".rm", ".rmvb", ".ts", ".vob", ".webm"}
    | {".wmv", ".y4m"}
)
_FAMILIAR_SUFFIXES = (
    {"", ".db", ".h5", ".json", ".md", ".npy", ".npz", ".srt", ".xml", ".yaml"}
    | IMAGE_SUFFIXES
    | TEXT_SUFFIXES
    | WORKBOOK_SUFFIXES
)
_GROUND_TRUTH = re.compile(r"\b(gts?|ground ?truths?)\b")
_MASKS = re.compile(r"\b(masks?|annotations?|labels|segmentations?)$")
_WORN_MASK = re.compile(r"\b(no|non|with|without|face|ski|wearing) masks?$")
_UCF_CRIME_PART = re.compile(r"anomalyvideos(part\d+)?")
_XD_CODE = "|".join(XD_CLASSES)
_XD_LABEL = re.compile(rf"_label_(A|(?:{_XD_CODE})(?:-(?:{_XD_CODE}|0))*)(?:\.\w+)?$")
_MOST_HELD_OUT_FIRST: tuple[Split, ...] = ("test", "val", "train")


class _Meaning(NamedTuple):
    """What one folder's name says."""

    split: Split | None
    name: str | None
    """What is left that may be a class."""


def read_folder(root: Path, normal_keys: Collection[str] = ()) -> list[Video]:
    """The videos below `root`, with the labels and splits that their folders give."""
    found = _find_videos(root, normal_keys)
    if found == [()]:
        return [Video(root.resolve().name, root)]
    folders = {parts[:-1] for parts in found}
    meanings = _meanings({name for folder in folders for name in folder}, normal_keys)
    candidates = {folder: _class_candidates(folder, meanings) for folder in folders}
    depth = _class_depth(candidates, normal_keys)
    labels = {folder: _labels(root.joinpath(*folder), names[depth:]) for folder, names in candidates.items()}
    splits = {folder: _split(meanings[name] for name in folder) for folder in folders}
    is_sorted_by_class = any(
        _is_negative(name, normal_keys) for names in candidates.values() for name in names
    )
    videos = []
    for parts in found:
        video_id, folder = "/".join(parts), parts[:-1]
        own = None if is_sorted_by_class else _xd_violence_labels(parts[-1])
        videos.append(
            Video(video_id, root / video_id, labels[folder] if own is None else own, splits[folder])
        )
    return videos


def _find_videos(root: Path, normal_keys: Collection[str]) -> list[Parts]:
    """The video files and frame folders below `root`, in name order."""
    listing = dict(walk(root, skip_results=True))
    beside_normal = {parts[:-1] for parts in listing if parts and _is_negative(parts[-1], normal_keys)}
    found: list[Parts] = []
    masks: list[Parts] = []
    above_videos: set[Parts] = set()
    suffixes: set[str] = set()
    for parts, files in reversed(listing.items()):  # subfolders first
        suffix_of = {name: PurePath(name).suffix.lower() for name in files}
        suffixes.update(suffix_of.values())
        own = [(*parts, name) for name, suffix in suffix_of.items() if suffix in VIDEO_SUFFIXES]
        # Images beside videos are their thumbnails, not another video.
        if not own and parts not in above_videos and _holds_frames(root, parts, suffix_of.values()):
            own = [parts]
        if own and _holds_masks(parts, beside_normal, is_images=own == [parts]):
            masks.append(parts)
        elif own:
            found += own
            above_videos.update(parts[:length] for length in range(len(parts)))
    if masks:
        log.warning("%s: passed over as masks: %s", root, some_of("/".join(parts) for parts in sorted(masks)))
    if not found:
        raise InputError(
            f"{root}: holds no videos; use usual extensions (.mp4, .avi, ...) or list them in a manifest"
        )
    if odd := sorted(suffixes - VIDEO_SUFFIXES - _FAMILIAR_SUFFIXES):
        log.warning(
            "%s: passed over %s files; if they are videos, list them in a manifest", root, some_of(odd)
        )
    return sorted(found)


def _holds_frames(root: Path, parts: Parts, suffixes: Iterable[str]) -> bool:
    return not IMAGE_SUFFIXES.isdisjoint(suffixes) and bool(numbered_images(root.joinpath(*parts)))


def _holds_masks(folder: Parts, beside_normal: Collection[Parts], is_images: bool) -> bool:
    """Whether a folder is, or lies in, one of ground truth, such as `Test001_gt` or `masks`."""
    for depth, name in enumerate(folder):
        phrase = " ".join(word for word in words_of(name) if not word.isdecimal())
        if _GROUND_TRUTH.search(phrase):
            return True
        # People wear masks too, so `mask` beside `normal` is a class.
        is_class = _WORN_MASK.search(phrase) or (phrase == "mask" and folder[:depth] in beside_normal)
        if is_images and _MASKS.search(phrase) and not is_class:
            return True
    return False


def _meanings(names: set[str], normal_keys: Collection[str]) -> dict[str, _Meaning]:
    """What each folder name says. `train_fire` holds a split only if another split is written that way."""
    compounds = {name: meaning for name in names if (meaning := _compound(name))}
    splits_are_joined = len({meaning.split for meaning in compounds.values()}) > 1
    meanings = {}
    for name in names:
        compound = compounds.get(name)
        if class_key(name) in normal_keys:
            meanings[name] = _Meaning(compound.split if compound else split_named(name), name)
        elif split := split_named(name):
            meanings[name] = _Meaning(split, None)
        elif compound and (splits_are_joined or _says_normal_or_not(compound.name or "")):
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
    names = [meaning for name in folder if (meaning := meanings[name].name)]
    classes = [name for name in names if not _UCF_CRIME_PART.fullmatch(class_key(name))]
    # UCF-Crime's Anomaly-Videos-Part-1 holds class folders, but others keep videos directly in such a folder.
    if classes != names and (not classes or classes[-1] != names[-1]):
        classes.append(ANOMALY)
    return classes


def _is_negative(name: str, normal_keys: Collection[str]) -> bool:
    return is_normal(name) or class_key(name) in normal_keys or may_mean_normal(name, ())


def _class_depth(candidates: dict[Parts, list[str]], normal_keys: Collection[str]) -> int:
    """How many folders only wrap the classes, which lie as deep as the outermost negative class."""
    for depth in range(max(map(len, candidates.values()))):
        level = {names[depth] for names in candidates.values() if len(names) > depth}
        if any(_is_negative(name, normal_keys) for name in level):
            return depth
    # Without a negative class, a lone folder of folders is a wrapper unless it has a known class's name.
    outermost = {names[0] for names in candidates.values() if names}
    if len(outermost) == 1 and all(len(folder) > 1 for folder in candidates if folder):
        (name,) = outermost
        if not is_shipped(name) and not _says_normal_or_not(name):
            return 1
    return 0


def _labels(folder: Path, candidates: list[str]) -> tuple[str, ...] | None:
    try:
        names = names_in(candidates[0]) if candidates else ()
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
