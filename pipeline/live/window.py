"""A camera's latest snippets, as arrays."""

from collections.abc import Mapping

import numpy as np

from ...data.timeline import Timeline

_GAP_SECONDS = 10.0  # longer than any smoothing in time
_SPARE_ROWS = 16


class Window:
    """Named arrays with one row for each snippet of the last `span_seconds`."""

    def __init__(self, span_seconds: float) -> None:
        self._span_seconds = span_seconds
        self.arrays: dict[str, np.ndarray] = {}
        self.seconds = np.empty((0, 2))
        """(snippets, 2): when each starts and ends."""
        self._is_broken_off = False
        # `arrays` are views that end at `_end`, so that adding a row seldom copies the others.
        self._buffers: dict[str, np.ndarray] = {}
        self._end = self._capacity = 0

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def timeline(self) -> Timeline:
        """The snippets' times. A camera's frames have no numbers, so each snippet counts as one frame."""
        return Timeline(np.arange(len(self))[:, None] + np.arange(2), self.seconds)

    def append(
        self, row: Mapping[str, np.ndarray], start_seconds: float, end_seconds: float, keep: int = 0
    ) -> None:
        """Add one snippet's arrays, each (1, ...), and forget the oldest, except for the last `keep`."""
        if len(self) and self._is_broken_off:
            self.seconds += start_seconds - _GAP_SECONDS - self.seconds[-1, 1]
        elif len(self):
            self.seconds[-1, 1] = start_seconds  # it lasts until the next, even if some were left out
        self._is_broken_off = False
        first = int(np.searchsorted(self.seconds[:, 0], start_seconds - self._span_seconds))
        first = min(first, len(self) - keep)
        self.seconds = np.concatenate([self.seconds[first:], [[start_seconds, end_seconds]]])
        if self._end == self._capacity:
            self._make_room(row, first)
        for name, values in row.items():
            self._buffers[name][self._end] = values[0]
        self._end += 1
        self.arrays = {name: rows[self._end - len(self) : self._end] for name, rows in self._buffers.items()}

    def _make_room(self, row: Mapping[str, np.ndarray], first: int) -> None:
        """Move the rows from `first` on to the front of new, longer buffers."""
        self._end = len(self) - 1
        self._capacity = len(self) + len(self) // 4 + _SPARE_ROWS
        for name, values in row.items():
            self._buffers[name] = np.empty((self._capacity, *values.shape[1:]), values.dtype)
            self._buffers[name][: self._end] = self.arrays.get(name, values[:0])[first:]

    def break_off(self) -> None:
        """Note a gap in the footage. Even a long one counts as short, so that nothing is forgotten."""
        self._is_broken_off = True

    def restore(self, arrays: Mapping[str, np.ndarray], seconds: np.ndarray) -> None:
        """Replace the content with that of an earlier run, as footage before a gap."""
        self.arrays, self.seconds = dict(arrays), seconds.copy()
        self._end = self._capacity = 0
        self.break_off()
