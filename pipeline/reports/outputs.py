"""Writing result files."""

import csv
import json
import zipfile
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...data.files.atomic import atomic_path, write_bytes
from ...data.files.names import escaped

_FORMULA_SIGNS = tuple("=+-@\t\r")


def write_json(path: Path, content: Any) -> None:
    """Write UTF-8 JSON, whole or not at all."""
    write_bytes(path, json.dumps(content, indent=1, ensure_ascii=False).encode(errors="backslashreplace"))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a UTF-8 table in which no text can be taken for a formula."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(
            [_text_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )


@lru_cache(maxsize=64)  # an id is repeated in each of its video's rows
def _text_cell(text: str) -> str:
    # A spreadsheet would run such a name as a formula. One that has the quote already gets a second.
    if text.lstrip("'").startswith(_FORMULA_SIGNS):
        return f"'{escaped(text)}"
    return escaped(text)


def write_arrays(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Write an `.npz` an array at a time. `numpy.savez` would hold them all, and reserves some names."""
    with (
        atomic_path(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays:
            with archive.open(f"{escaped(name)}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
