"""`manifest` and `import`: the functions of `lasvad.data`, given a decoder to measure videos with."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..data.datasets.benchmarks.assembly import Manifest as Manifest
from ..data.datasets.benchmarks.assembly import write_benchmark
from ..data.datasets.reading import DatasetLike
from ..data.files.atomic import PathLike
from ..data.interchange import importing
from ..extract.video.timing import frame_times


def manifest(
    benchmark: str,
    output: PathLike,
    *,
    annotations: PathLike,
    videos: PathLike | None = None,
    frames: PathLike | Sequence[PathLike] | None = None,
    validation: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Manifest:
    """Write the manifest of `ucf-crime`, `xd-violence` or `shanghaitech` to the CSV file `output`.

    `annotations` is the folder of official files. Lengths come from `frames`, one or more CSV files with the
    columns `video` and `frames`, and otherwise from the videos below the folder `videos`.
    `validation` marks the UCF-Crime training videos that the manual's results validate on as `val`.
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
        validation,
    )


def import_features(
    dataset: DatasetLike, output: PathLike, *, features: PathLike, progress: bool = True, **options: Any
) -> importing.Import:
    """Import published features, reading the length of any video that has no `frames`.

    `lasvad.data.import_features` lists the `options`.
    """
    return importing.import_features(
        dataset,
        output,
        features=features,
        frame_times=partial(frame_times, progress=progress),
        progress=progress,
        **options,
    )
