"""Output folders, and the result files in them."""

import csv
import json
import os
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..data.errors import InputError
from ..data.files import atomic_path, refuse_file, write_bytes

_FORMULA_SIGNS = tuple("=+-@\t\r")


def claim_folder(folder: Path, command: str, file_names: Iterable[str]) -> None:
    """A command replaces its own earlier results, but never files of those names that it did not write.

    The names are listed in a hidden marker before they are written, so an interrupted command knows them.
    """
    refuse_file(folder)
    own, names = _claimed(folder, command), set(file_names)
    for name in sorted(names - own):
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name}: exists and is not from `{command}`; choose another folder")
    _record(folder, command, own | names)


def remove_stale(folder: Path, command: str, current_names: Iterable[str]) -> None:
    """Delete what `command` once claimed in `folder`, in subfolders too, except `current_names`."""
    if not _marker(folder, command).exists():
        return
    own, current, root = _claimed(folder, command), set(current_names), folder.resolve()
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
    """Make `paths` all that `command` has in `folder`, a subfolder of its output.

    The subfolder has its own marker, which keeps it out of datasets even when the output is their root.
    """
    names = [path.relative_to(folder).as_posix() for path in paths]
    claim_folder(folder, command, names)
    remove_stale(folder, command, names)


def _marker(folder: Path, command: str) -> Path:
    return folder / f".lasvad-{command}"


def _claimed(folder: Path, command: str) -> set[str]:
    marker = _marker(folder, command)
    return set(os.fsdecode(marker.read_bytes()).split("\0")) - {""} if marker.exists() else set()


def _record(folder: Path, command: str, names: set[str]) -> None:
    write_bytes(_marker(folder, command), os.fsencode("\0".join(sorted(names))))


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=1, ensure_ascii=False).encode(errors="backslashreplace"))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        # A spreadsheet would run such a file or class name as a formula.
        writer.writerows(
            [
                f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_SIGNS) else cell
                for cell in row
            ]
            for row in rows
        )


def write_arrays(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """An `.npz`, written an array at a time; `numpy.savez` would hold them all and reserves some names."""
    with (
        atomic_path(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
