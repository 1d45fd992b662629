"""Videos' lengths and frame times, without their features."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.errors import InputError
from ..data.progress import progress_bar
from .decode.pictures import Tally
from .decode.process import DecoderProcess
from .decode.spans import Span
from .stages import Stages, core_count


def frame_times(paths: Sequence[Path], progress: bool = True) -> dict[Path, np.ndarray | InputError]:
    """For each video or image folder, (frames + 1,): when each frame appears, then when the last one ends."""
    waiting = iter(paths)

    def measure() -> None:
        with DecoderProcess(stages) as process:
            for path in waiting:
                results.put((path, _frame_times(path, process)))

    found = {}
    with Stages() as stages, progress_bar("count frames", len(paths), progress and bool(paths)) as bar:
        results = stages.channel(1)
        stages.start("measure", measure, core_count(), then=results.close)
        for path, times in results.take():
            found[path] = times
            bar.update()
    return found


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
