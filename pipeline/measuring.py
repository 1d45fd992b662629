"""Frame times for the jobs that often need none."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.errors import InputError


def frame_times(paths: Sequence[Path], progress: bool) -> dict[Path, np.ndarray | InputError]:
    from ..extract import timing  # imports torch, which takes longer than the rest of such a job

    return timing.frame_times(paths, progress)
