"""Pairing video ids with the names that other programs give their files and arrays."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath

from .dataset import VIDEO_SUFFIXES
from .errors import some_of

MISSING = "is missing; add it under its id or its file name"


def without_suffix(name: str) -> str:
    """Only a video extension goes: XD-Violence's names hold other dots."""
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in VIDEO_SUFFIXES else name


def stem(name: str) -> str:
    return without_suffix(name.rpartition("/")[2])


def folder_and_stem(name: str) -> str:
    return without_suffix("/".join(name.split("/")[-2:]))


def match_names(video_ids: Sequence[str], names: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each id's name, and for each id without one, why.

    Tries the id, then the id without its extension, then its last folder and file stem, then the stem alone.
    """
    matched: dict[str, str] = {}
    ambiguous: dict[str, str] = {}
    free = set(names)
    forms: list[Callable[[str], str]] = [str, without_suffix, folder_and_stem, stem]
    for form in forms:
        candidates = defaultdict(list)
        for name in sorted(free):
            candidates[form(name.replace("\\", "/"))].append(name)
        waiting = [video_id for video_id in video_ids if video_id not in matched]
        claims = Counter(map(form, waiting))
        for video_id in waiting:
            found = candidates.get(form(video_id), [])
            if len(found) == 1 == claims[form(video_id)]:
                matched[video_id] = found[0]
                free.remove(found[0])
            elif found:
                rivals = "could be any of" if len(found) > 1 else "and another video could both be"
                ambiguous[video_id] = f"{rivals} {some_of(found)}; name it by its whole id"
    return matched, {
        video_id: ambiguous.get(video_id, MISSING) for video_id in video_ids if video_id not in matched
    }
