"""Making paths: those of a video's output files, and those that manifests and pages hold."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from .atomic import PathLike


def relative_path(path: PathLike, start: PathLike) -> Path | None:
    """Return the way from the folder `start` to `path`, or None if they lie on different Windows drives."""
    try:
        return Path(os.path.relpath(path, start))
    except ValueError:
        return None


def output_paths(folder: Path, video_ids: Iterable[str], suffix: str) -> dict[str, Path]:
    """Return `folder/<id><suffix>` for each id. Absolute ids and ids with `..` stay inside `folder`."""
    owners: dict[Path, str] = {}
    for video_id in video_ids:
        parts = re.split(r"[/\\]", re.sub(r"^([A-Za-z]):(?=/)", r"\1", video_id) + suffix)
        path = folder.joinpath(*("__" if part == ".." else part for part in parts))
        if owners.setdefault(path, video_id) != video_id:
            raise InputError(f"{path}: both {owners[path]} and {video_id} would be written here; rename one")
    return {video_id: path for path, video_id in owners.items()}
