"""Output folders, and the result files in them."""

import csv
import io
import json
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.errors import InputError
from ..data.files import atomic_path, refuse_file, write_bytes


def claim_folder(folder: Path, command: str, file_names: Iterable[str]) -> None:
    """A command replaces its own earlier results, but never files of those names that it did not write."""
    marker = folder / f".lasvad-{command}"
    refuse_file(folder)
    if not marker.exists():
        for name in file_names:
            if (folder / name).exists():
                raise InputError(
                    f"{folder / name}: exists and is not from `{command}`; choose another folder"
                )
        write_bytes(marker, b"")


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=1, ensure_ascii=False).encode(errors="backslashreplace"))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def as_text(cell: object) -> object:
        # A spreadsheet would run such a file or class name as a formula.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    content = io.StringIO()
    csv.writer(content).writerows([header, *([as_text(cell) for cell in row] for row in rows)])
    write_bytes(path, content.getvalue().encode(errors="backslashreplace"))


def write_arrays(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """An `.npz`, written an array at a time; `numpy.savez` would hold them all and reserves some names."""
    with (
        atomic_path(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
