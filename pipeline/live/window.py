"""A camera's latest snippets, as arrays."""

from collections.abc import Mapping

import numpy as np

from ...data.timeline import Timeline

_GAP_SECONDS = 10.0  # longer than any smoothing in time


class Window:
    """Named arrays with one row for each snippet of the last `span_seconds`."""

    def __init__(self, span_seconds: float) -> None:
        self._span_seconds = span_seconds
        self.arrays: dict[str, np.ndarray] = {}
        self.seconds = np.empty((0, 2))
        """(snippets, 2): when each starts and ends."""
        self._is_broken_off = False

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
        self.arrays = {
            name: np.concatenate([self.arrays.get(name, values[:0])[first:], values])
            for name, values in row.items()
        }

    def break_off(self) -> None:
        """Note a gap in the footage. Even a long one counts as short, so that nothing is forgotten."""
        self._is_broken_off = True

    def saved(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the content as arrays whose names begin with `prefix`."""
        arrays = {f"{prefix}/{name}": values for name, values in self.arrays.items()}
        return {prefix: self.seconds, **arrays}

    def restore(self, saved: Mapping[str, np.ndarray], prefix: str) -> None:
        """Take back what `saved` gave, as footage before a gap."""
        self.seconds = saved[prefix].copy()
        own = [name for name in saved if name.startswith(f"{prefix}/")]
        self.arrays = {name.removeprefix(f"{prefix}/"): saved[name] for name in own}
        self.break_off()
