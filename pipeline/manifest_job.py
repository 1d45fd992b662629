"""`manifest`: a benchmark's official files as a CSV manifest."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..data.benchmarks.assembly import Manifest as Manifest
from ..data.benchmarks.assembly import write_benchmark
from ..data.files import PathLike
from ..extract.timing import frame_times


def manifest(
    benchmark: str,
    output: PathLike,
    *,
    annotations: PathLike,
    videos: PathLike | None = None,
    frames: PathLike | Sequence[PathLike] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Manifest:
    """Write the manifest of `ucf-crime`, `xd-violence` or `shanghaitech` to the CSV file `output`.

    `annotations` is the folder of official files. Lengths come from `frames`, one or more CSV files with the
    columns `video` and `frames`, and otherwise from the videos below the folder `videos`.
    """
    tables = [frames] if isinstance(frames, str | os.PathLike) else frames or []
    return write_benchmark(
        benchmark,
        Path(output),
        Path(annotations),
        None if videos is None else Path(videos),
        [Path(table) for table in tables],
        partial(frame_times, progress=progress),
        overwrite,
    )
