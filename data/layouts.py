"""Features as files that other programs read."""

import io
from pathlib import Path

import numpy as np

from .errors import InputError
from .files import PathLike, output_paths, write_bytes
from .progress import progress_bar
from .store import Store


def export(
    store: PathLike, output: PathLike, *, layout: str = "npy", overwrite: bool = False, progress: bool = True
) -> list[Path]:
    """Write `output/<id>.npy`, float32 (snippets, crops, dim), for each video, and return the paths.

    A file that is already there with other content is replaced only with `overwrite`.
    """
    if layout != "npy":
        raise InputError(f"unknown layout '{layout}'; use npy")
    source = Store(store)
    paths = output_paths(Path(output), source, ".npy")
    with progress_bar("export", len(paths), progress) as bar:
        for video_id, path in paths.items():
            content = io.BytesIO()
            np.save(content, source[video_id].features)
            if overwrite or not path.exists():
                write_bytes(path, content.getvalue())
            elif path.read_bytes() != content.getvalue():
                raise InputError(f"{path}: exists with other content; use another folder or --overwrite")
            bar.update()
    return list(paths.values())
