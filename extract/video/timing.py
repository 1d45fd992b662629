"""Many videos' lengths and frame times, without their features and without importing torch."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...data.datasets.frame_folders import frame_images
from ...data.errors import InputError
from ...data.timeline import folder_edge_seconds
from .indexed import IndexedVideo, errors_naming
from .isolation.pool import with_decoders
from .isolation.process import DecoderProcess


def frame_times(
    paths: Sequence[Path], progress: bool = True, fps: Mapping[Path, float] | None = None
) -> dict[Path, np.ndarray | InputError]:
    """Return each video's (frames + 1,) times: when each frame appears, then when the last one ends.

    `fps` gives the frame rates of image folders, which are otherwise 30. A video file has its own.
    """
    measure = partial(_frame_times, fps=fps or {})
    return dict(zip(paths, with_decoders(measure, paths, "count frames", progress), strict=True))


def _frame_times(path: Path, process: DecoderProcess, fps: Mapping[Path, float]) -> np.ndarray | InputError:
    try:
        with errors_naming(path):
            if path.is_dir():  # indexing it would open every image
                return folder_edge_seconds(len(frame_images(path)), fps.get(path))
            video = IndexedVideo(process.index(path))
            video.count_frames(process)
            return video.index.edge_seconds
    except InputError as error:
        return error
