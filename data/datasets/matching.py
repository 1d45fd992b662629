"""Pairing video ids with the names that other programs give their files and arrays."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath

from ..errors import some_of
from .finding import VIDEO_SUFFIXES

log = logging.getLogger(__name__)

MISSING = "is missing; add it under its id or its file name"


def without_suffix(name: str) -> str:
    """Remove a video's extension, and no other: XD-Violence's names hold more dots."""
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in VIDEO_SUFFIXES else name


def stem(name: str) -> str:
    """Return `a` for `site/fire/a.mp4`."""
    return without_suffix(name.rpartition("/")[2])


def folder_and_stem(name: str) -> str:
    """Return `fire/a` for `site/fire/a.mp4`."""
    return without_suffix("/".join(name.split("/")[-2:]))


def _folder(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[0]


def _folders_differ(left: str, right: str) -> bool:
    """Whether neither path is the end of the other."""
    pairs = zip(*(reversed(PurePosixPath(_folder(name)).parts) for name in (left, right)), strict=False)
    return any(one != other for one, other in pairs)


def _belongs_elsewhere(name: str, video_id: str, folders: set[str]) -> bool:
    """Whether `name` lies in another of the videos' `folders`, give or take leading ones."""
    return _folders_differ(name, video_id) and any(not _folders_differ(name, f"{own}/") for own in folders)


def match_names(video_ids: Sequence[str], names: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Pair ids with names. Return each id's name, and for each id without one, why.

    Tries the id, then the id without its extension, then its last folder and file stem, then the stem alone.
    A name in the folder of other videos is theirs: cameras number their files alike.
    """
    free = set(names)
    # These come first, since a backslash is read below as Windows' separator but may be part of a name.
    matched = {video_id: video_id for video_id in video_ids if video_id in free}
    free.difference_update(matched)
    ambiguous: dict[str, str] = {}
    folders = {_folder(video_id) for video_id in video_ids} - {""}
    forms: list[Callable[[str], str]] = [str, without_suffix, folder_and_stem, stem]
    for form in forms:
        candidates = defaultdict(list)
        for name in sorted(free):
            candidates[form(name.replace("\\", "/"))].append(name)
        waiting = [video_id for video_id in video_ids if video_id not in matched]
        videos_per_form = Counter(map(form, waiting))
        for video_id in waiting:
            found = [
                name
                for name in candidates.get(form(video_id), [])
                if not _belongs_elsewhere(name, video_id, folders)
            ]
            if len(found) == 1 == videos_per_form[form(video_id)]:
                matched[video_id] = found[0]
                free.remove(found[0])
            elif found:
                rivals = "could be any of" if len(found) > 1 else "and another video could both be"
                ambiguous[video_id] = f"{rivals} {some_of(found)}; name it by its whole id"
    if moved := [f"{name} for {own}" for own, name in matched.items() if _folders_differ(own, name)]:
        log.warning(
            "%d matched by file name although their folders differ: %s", len(moved), some_of(moved, 2)
        )
    return matched, {
        video_id: ambiguous.get(video_id, MISSING) for video_id in video_ids if video_id not in matched
    }
