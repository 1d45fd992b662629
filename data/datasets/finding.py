"""Finding the videos below a folder, among its masks, flow, thumbnails and other files."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path, PurePath

from ..errors import InputError, some_of
from ..files.tables import TEXT_SUFFIXES, WORKBOOK_SUFFIXES
from ..files.walking import Parts
from .frame_folders import IMAGE_SUFFIXES, numbered_images
from .labels import is_negative, words_of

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
_DERIVED = re.compile(r"(?P<video>.*?)\b(?:(?:optical )?flow(?: ?[xyuv])?|depth|thumbs|thumbnails)")
_PICTURE = re.compile(r" ?\b(rgb|imgs?|images?|frames|colou?r)$")


def find_videos(root: Path, listing: Mapping[Parts, list[str]], normal_keys: Collection[str]) -> list[Parts]:
    """List the video files and frame folders in name order. `listing` is the walk of `root`."""
    beside_normal = {parts[:-1] for parts in listing if parts and is_negative(parts[-1], normal_keys)}
    derived = _derived_folders(listing, beside_normal)
    found: list[Parts] = []
    passed_over: list[str] = []
    above_videos: set[Parts] = set()
    all_suffixes: set[str] = set()
    for parts, files in reversed(list(listing.items())):  # subfolders first
        suffixes = {name: _suffix(name) for name in files}
        all_suffixes.update(suffixes.values())
        own = [(*parts, name) for name in files if suffixes[name] in VIDEO_SUFFIXES]
        # Images beside videos are their thumbnails, not another video.
        may_be_frames = not (own or parts in above_videos or IMAGE_SUFFIXES.isdisjoint(suffixes.values()))
        if may_be_frames and numbered_images(root.joinpath(*parts)):
            own = [parts]
        if not own:
            continue
        if _holds_masks(parts, beside_normal, may_be_frames) or (may_be_frames and parts in derived):
            passed_over.append("/".join(parts))
        else:
            found += own
            above_videos.update(parts[:length] for length in range(len(parts)))
    if passed_over:
        log.warning("%s: passed over as masks, flow or the like: %s", root, some_of(sorted(passed_over)))
    if not found:
        raise InputError(
            f"{root}: holds no videos; use usual extensions (.mp4, .avi, ...) or list them in a manifest"
        )
    if odd := sorted(all_suffixes - VIDEO_SUFFIXES - _FAMILIAR_SUFFIXES):
        log.warning(
            "%s: passed over %s files; if they are videos, list them in a manifest", root, some_of(odd)
        )
    return sorted(found)


def _suffix(file_name: str) -> str:
    return PurePath(file_name).suffix.lower()


def _derived_folders(listing: Mapping[Parts, list[str]], beside_normal: Collection[Parts]) -> set[Parts]:
    """Find the folders of flow, depth or thumbnails that lie beside their picture, and all below them."""
    phrases = {parts: " ".join(words_of(parts[-1])) for parts in listing if parts}
    pictured = defaultdict(set)  # what the pictures in each folder are of: `a` for `a_rgb`, nothing for `rgb`
    for parts, phrase in phrases.items():
        pictured[parts[:-1]].add(_PICTURE.sub("", phrase))
    derived: set[Parts] = set()
    for parts, phrase in phrases.items():  # parents first
        parent = parts[:-1]
        if parent in derived:
            derived.add(parts)
        elif parent not in beside_normal and (match := _DERIVED.fullmatch(phrase)):
            video = match["video"].strip()
            suffixes = set() if video else set(map(_suffix, listing[parent]))
            if video in pictured[parent] or suffixes & (IMAGE_SUFFIXES | VIDEO_SUFFIXES):
                derived.add(parts)
    return derived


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
