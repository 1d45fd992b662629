"""Whole files: reading text, listing a folder, and writing so that an interruption leaves no half file."""

import io
import math
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError

PathLike = str | os.PathLike[str]
_ABANDONED_SECONDS = 24 * 3600
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference: nearly any bytes are valid Windows-1252


def read_text(path: Path) -> str:
    """Read a UTF-8, UTF-16 or Windows-1252 file, with every kind of line end as `\\n`."""
    from charset_normalizer import from_path

    try:
        # File names and numbers are not prose, so no reading is rejected for looking untidy.
        readings = from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from error
    if not readings:
        raise InputError(f"{path}: not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    text = str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))
    return io.StringIO(text, newline=None).read()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to; it replaces `path` once it is complete and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):  # the hidden name would mean nothing to the user
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_abandoned_partials(folder: Path, age_seconds: float = _ABANDONED_SECONDS) -> None:
    """Delete what `atomic_path` left when its process was killed. A recent file may be another job's."""
    for partial in folder.glob(f".{'[0-9a-f]' * 16}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime >= age_seconds:
                partial.unlink()


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write a file whole or not at all."""
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def refuse_file(folder: Path) -> None:
    """Refuse a path that is needed as a folder but is a file."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, but a folder is needed; choose another path")


def visible_entries(folder: Path) -> list[Path]:
    """List a folder in name order, without hidden and `._` files; nothing if it does not exist."""
    refuse_file(folder)
    if not folder.exists():
        return []
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
