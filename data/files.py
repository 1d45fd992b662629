"""Reading text, and writing files so that an interruption never leaves half of one."""

import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError

PathLike = str | os.PathLike[str]
_ABANDONED_SECONDS = 24 * 3600


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8')") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from error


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
    """What `atomic_path` leaves when its process is killed. A recent one may be another job's."""
    for partial in folder.glob(f".{'[0-9a-f]' * 16}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime >= age_seconds:
                partial.unlink()


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def refuse_file(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, but a folder is needed; choose another path")


def visible_entries(folder: Path) -> list[Path]:
    """What a folder holds, in name order, without hidden and `._` files; nothing if it does not exist."""
    refuse_file(folder)
    if not folder.exists():
        return []
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def output_paths(folder: Path, video_ids: Iterable[str], suffix: str) -> dict[str, Path]:
    """`folder/<id><suffix>` for each id. Absolute ids and ids with `..` stay inside `folder`."""
    owners: dict[Path, str] = {}
    for video_id in video_ids:
        parts = re.split(r"[/\\]", re.sub(r"^([A-Za-z]):(?=/)", r"\1", video_id) + suffix)
        path = folder.joinpath(*("__" if part == ".." else part for part in parts))
        if owners.setdefault(path, video_id) != video_id:
            raise InputError(f"{path}: both {owners[path]} and {video_id} would be written here; rename one")
    return {video_id: path for path, video_id in owners.items()}
