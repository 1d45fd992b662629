"""The relative paths that manifests and pages hold."""

import os
from pathlib import Path

from .atomic import PathLike


def relative_path(path: PathLike, start: PathLike) -> Path | None:
    """Return the way from the folder `start` to `path`, or None if they lie on different Windows drives."""
    try:
        return Path(os.path.relpath(path, start))
    except ValueError:
        return None
