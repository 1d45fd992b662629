"""Listing a tree of the user's files."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError, some_of
from .atomic import refuse_file
from .ownership import claimed_names

log = logging.getLogger(__name__)

Parts = tuple[str, ...]
"""The names on the way from the root of a walk to a file or folder."""

# What file systems, archivers and network drives add. Some hold deleted videos or thumbnails.
_SYSTEM_FOLDERS = frozenset(
    {"#recycle", "#snapshot", "$recycle.bin", "@eadir", "@recently-snapshot", "@recycle", "@sharebin", "@tmp"}
    | {"__macosx", "lost+found", "network trash folder", "recycler", "system volume information", "~snapshot"}
)


def walk(root: Path, *, skip_results: bool = False) -> Iterator[tuple[Parts, list[str]]]:
    """Yield each folder, parents first, with the names of its visible files. Links are followed.

    A subfolder that cannot be read is reported and passed over. With `skip_results`, so are, silently,
    the folders that lasvad's commands wrote.
    """
    refuse_file(root)
    unreadable = []
    waiting: list[tuple[Parts, frozenset[str]]] = [((), frozenset())]
    while waiting:
        parts, ancestors = waiting.pop()
        folder = root.joinpath(*parts)
        real_path = os.path.realpath(folder)
        if real_path in ancestors:  # a link that leads back up
            continue
        try:
            subfolders, files = _list_folder(folder, skip_results)
        except OSError as error:
            if not parts:
                raise InputError(f"{root}: {error.strerror}; check the folder's permissions") from error
            unreadable.append(f"{'/'.join(parts)} ({error.strerror})")
            continue
        yield parts, files
        waiting += [((*parts, name), ancestors | {real_path}) for name in sorted(subfolders, reverse=True)]
    if unreadable:
        log.warning(
            "%s: cannot read, and so left out, %s; check the permissions", root, some_of(unreadable, 10)
        )


def files_below(folder: Path) -> list[Path]:
    """List the visible files at any depth, links followed, in name order."""
    if not folder.exists():
        raise InputError(f"{folder}: no such folder; check the path")
    return sorted(folder.joinpath(*parts, name) for parts, names in walk(folder) for name in names)


def _list_folder(folder: Path, skip_results: bool) -> tuple[list[str], list[str]]:
    """The names of the subfolders to enter, and of the visible files."""
    with os.scandir(folder) as listing:
        entries = list(listing)
    visible = [entry for entry in entries if not entry.name.startswith(".")]
    has_markers = len(visible) < len(entries)
    results = claimed_names(folder) if skip_results and has_markers else set()
    subfolders, files = [], []
    for entry in visible:
        if not _may_be_folder(entry):
            files.append(entry.name)
        elif entry.name.casefold() not in _SYSTEM_FOLDERS and entry.name not in results:
            subfolders.append(entry.name)
    return subfolders, files


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that cannot be followed is reported when it is entered
        return True
