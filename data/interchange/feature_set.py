"""What the files of one import have in common, and reading a video's files accordingly."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

import numpy as np

from ..errors import InputError
from .formats import CLIP_DIM, LAYOUTS, STRIDE_FRAMES, Layout, file_values
from .sampling import Sampling, mostly_fits

_TEN_CROPS = 10


@dataclass(frozen=True)
class FeatureSet:
    """The layout and the array shape that the files of one import share."""

    layout: Layout
    dim: int
    crops_first: bool
    crops_per_file: int

    @classmethod
    def infer(
        cls, files: Sequence[tuple[tuple[int, ...], int | None]], layout: Layout, layout_given: bool
    ) -> "FeatureSet":
        """Take what most `files`, each a shape and its video's frames, agree on."""
        dim = mode(shape[-1] for shape, _ in files)
        if layout.file_per_crop and not layout_given and dim == CLIP_DIM:
            layout = LAYOUTS["vadclip"]
        crops_first = _crops_come_first(files, layout)
        return cls(layout, dim, crops_first, mode(_stored_shape(shape, crops_first)[1] for shape, _ in files))

    def row_count(self, shape: tuple[int, ...]) -> int:
        """Return how many rows a file of this shape has."""
        return _stored_shape(shape, self.crops_first)[0]

    def read(self, paths: Sequence[Path], crops: Sequence[int]) -> np.ndarray:
        """Read (rows, crops, dim) from a video's one file, or from its file for each of `crops`."""
        parts: list[np.ndarray] = []
        for path in paths:
            values = file_values(path, self.layout)
            row_count = len(parts[0]) if parts else self.row_count(values.shape)
            wanted = (row_count, self.crops_per_file, self.dim)
            if (found := _stored_shape(values.shape, self.crops_first)) != wanted:
                raise InputError(
                    f"{path}: its rows, crops and dim are {found}, but the other files call for {wanted}; "
                    "replace it with one from the same set"
                )
            if self.crops_first and values.ndim == 3:
                values = values.swapaxes(0, 1)
            parts.append(values.reshape(wanted))
        return np.concatenate(parts, axis=1) if self.layout.file_per_crop else parts[0][:, list(crops)]


def _stored_shape(shape: tuple[int, ...], crops_first: bool) -> tuple[int, ...]:
    """A file's shape as (rows, crops, dim)."""
    if len(shape) == 2:
        return shape[0], 1, shape[1]
    return (shape[1], shape[0], shape[2]) if crops_first and len(shape) == 3 else shape


def _crops_come_first(files: Sequence[tuple[tuple[int, ...], int | None]], layout: Layout) -> bool:
    """Whether files are (10, rows, dim), as some extractors save them, given each one's shape and frames."""
    stacked = [(shape, frames) for shape, frames in files if len(shape) == 3]
    if not stacked or mode(shape[0] for shape, _ in stacked) != _TEN_CROPS:
        return False
    second = mode(shape[1] for shape, _ in stacked)
    if second > _TEN_CROPS:
        return True
    per_snippet = Sampling(stride_frames=STRIDE_FRAMES)
    first_fits, second_fits = (
        mostly_fits(per_snippet, [(shape[axis], frames) for shape, frames in stacked if frames])
        for axis in (0, 1)
    )
    if first_fits != second_fits:
        return second_fits
    # Videos differ in their rows, not in their crops.
    first_agree = sum(shape[0] == _TEN_CROPS for shape, _ in stacked)
    second_agree = sum(shape[1] == second for shape, _ in stacked)
    return first_agree > second_agree or (layout.name == "rtfm" and second != _TEN_CROPS and not first_fits)
