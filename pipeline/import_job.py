"""`import`, with a decoder for the lengths that a dataset does not state."""

from functools import partial
from typing import Any

from ..data.dataset import DatasetLike
from ..data.files import PathLike
from ..data.layouts import importing
from ..extract.timing import frame_times


def import_features(
    dataset: DatasetLike, output: PathLike, *, features: PathLike, progress: bool = True, **options: Any
) -> importing.Import:
    """`lasvad.data.import_features`, which lists the `options`, reading the videos that have no `frames`."""
    return importing.import_features(
        dataset,
        output,
        features=features,
        frame_times=partial(frame_times, progress=progress),
        progress=progress,
        **options,
    )
