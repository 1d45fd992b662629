"""Knowing a command's own files in an output folder, which may also hold the user's."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from ..errors import InputError
from .atomic import refuse_file, write_bytes


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other commands from writing their results to `folder`, which is made if need be."""
    refuse_file(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"{folder}: another lasvad command is writing here; wait, or use another folder"
        ) from None
    try:
        yield
    finally:
        lock.release()


def require_free(folder: Path, command: str, file_names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder where `command` would replace files that it did not write, or its own `inputs`."""
    refuse_file(folder)
    own = _claimed(_marker(folder, command))
    for name in sorted(set(file_names) - own):
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name}: exists and is not from `{command}`; choose another folder")
    replaced = tuple(f"{(folder / name).resolve()}{os.sep}" for name in own)
    for path in inputs if own else ():
        if os.path.realpath(path).startswith(replaced):
            raise InputError(f"{path}: is an earlier result in {folder}, and would go; choose another folder")


def claim_folder(folder: Path, command: str, file_names: Collection[str]) -> None:
    """Record the files that `command` is about to write, so that it knows them even if interrupted."""
    require_free(folder, command, file_names)
    _record(folder, command, _claimed(_marker(folder, command)).union(file_names))


def claimed_names(folder: Path) -> set[str]:
    """Return the names that any command has claimed in `folder`."""
    return {name for marker in folder.glob(_marker(folder, "*").name) for name in _claimed(marker)}


def remove_stale(folder: Path, command: str, current_names: Iterable[str]) -> None:
    """Delete what `command` once claimed in `folder`, in subfolders too, except `current_names`."""
    if not _marker(folder, command).exists():
        return
    own, current, root = _claimed(_marker(folder, command)), set(current_names), folder.resolve()
    for name in own - current:
        path = folder / name
        with suppress(OSError):  # never written, or a folder that also holds someone else's files
            # A folder may come from anywhere, so neither its marker nor a link in it may lead outside.
            if not path.resolve().parent.is_relative_to(root):
                continue
            if path.is_dir():
                remove_stale(path, command, [])
                path.rmdir()
            else:
                path.unlink()
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
    if left := {name for name in own if name in current or os.path.lexists(folder / name)}:
        _record(folder, command, left)
    else:
        _marker(folder, command).unlink()


def claim_only(folder: Path, command: str, paths: Iterable[Path]) -> None:
    """Make `paths` all that `command` has in `folder`, a subfolder of its output."""
    names = [path.relative_to(folder).as_posix() for path in paths]
    claim_folder(folder, command, names)
    remove_stale(folder, command, names)


def _marker(folder: Path, command: str) -> Path:
    return folder / f".lasvad-{command}"


def _claimed(marker: Path) -> set[str]:
    return set(os.fsdecode(marker.read_bytes()).split("\0")) - {""} if marker.is_file() else set()


def _record(folder: Path, command: str, names: set[str]) -> None:
    write_bytes(_marker(folder, command), os.fsencode("\0".join(sorted(names))))
