"""Videos' lengths and frame times, without their features."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...data.datasets.frame_folders import frame_images
from ...data.errors import InputError
from ...data.timeline import folder_edge_seconds
from .frame_batch import DecodeSummary
from .isolation.pool import with_decoders
from .isolation.process import DecoderProcess
from .spans import Span


def frame_times(
    paths: Sequence[Path], progress: bool = True, fps: Mapping[Path, float] | None = None
) -> dict[Path, np.ndarray | InputError]:
    """For each video or image folder, (frames + 1,): when each frame appears, then when the last one ends.

    `fps` gives the frame rates of folders, which are otherwise 30. A video file has its own.
    """
    measure = partial(_frame_times, fps=fps or {})
    return dict(zip(paths, with_decoders(measure, paths, "count frames", progress), strict=True))


def _frame_times(path: Path, process: DecoderProcess, fps: Mapping[Path, float]) -> np.ndarray | InputError:
    try:
        if path.is_dir():
            return folder_edge_seconds(len(frame_images(path)), fps.get(path))
        index = process.index(path)
        if index.packets:
            return index.edge_seconds
        (summary,) = process.read(Span(index.path, np.empty(0, int), expected_frames=index.expected_frames))
        assert isinstance(summary, DecodeSummary)
        return summary.edge_seconds
    except OSError as error:
        return InputError(f"{path}: {error.strerror}; make it readable and run again")
    except InputError as error:
        return InputError(f"{path}: {error}")
