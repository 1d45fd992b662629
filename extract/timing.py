"""Videos' lengths and frame times, without their features."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.errors import InputError
from .decode.pictures import Tally
from .decode.pool import with_decoders
from .decode.process import DecoderProcess
from .decode.spans import Span


def frame_times(paths: Sequence[Path], progress: bool = True) -> dict[Path, np.ndarray | InputError]:
    """For each video or image folder, (frames + 1,): when each frame appears, then when the last one ends."""
    return dict(zip(paths, with_decoders(_frame_times, paths, "count frames", progress), strict=True))


def _frame_times(path: Path, process: DecoderProcess) -> np.ndarray | InputError:
    try:
        index = process.index(path)
        if index.packets or path.is_dir():
            return index.edge_seconds
        (tally,) = process.read(Span(index.path, np.empty(0, int), roster=index.roster))
        assert isinstance(tally, Tally)
        return tally.edge_seconds
    except InputError as error:
        return InputError(f"{path}: {error}")
