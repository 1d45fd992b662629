"""What the files of one import have in common, and reading a video's files accordingly."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

import numpy as np

from ..errors import InputError
from .discovery import crops_come_first
from .formats import CLIP_DIM, LAYOUTS, Layout, file_values


@dataclass(frozen=True)
class FeatureSet:
    layout: Layout
    dim: int
    crops_first: bool
    crops_per_file: int

    @classmethod
    def infer(
        cls, files: Sequence[tuple[tuple[int, ...], int | None]], layout: Layout, layout_given: bool
    ) -> "FeatureSet":
        """What most `files`, each a shape and its video's frames, agree on."""
        dim = mode(shape[-1] for shape, _ in files)
        if layout.file_per_crop and not layout_given and dim == CLIP_DIM:
            layout = LAYOUTS["vadclip"]
        crops_first = crops_come_first(files, layout)
        return cls(layout, dim, crops_first, mode(_stored_shape(shape, crops_first)[1] for shape, _ in files))

    def row_count(self, shape: tuple[int, ...]) -> int:
        return _stored_shape(shape, self.crops_first)[0]

    def read(self, paths: Sequence[Path], crops: Sequence[int]) -> np.ndarray:
        """(rows, crops, dim) from a video's one file, or from its file for each of `crops`."""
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
            parts.append(
                values.swapaxes(0, 1) if self.crops_first and values.ndim == 3 else values.reshape(wanted)
            )
        return np.concatenate(parts, axis=1) if self.layout.file_per_crop else parts[0][:, list(crops)]


def _stored_shape(shape: tuple[int, ...], crops_first: bool) -> tuple[int, ...]:
    """A file's shape as (rows, crops, dim)."""
    if len(shape) == 2:
        return shape[0], 1, shape[1]
    return (shape[1], shape[0], shape[2]) if crops_first and len(shape) == 3 else shape
