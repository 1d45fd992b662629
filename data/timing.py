"""What this package asks of a decoder, having none of its own."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from .errors import InputError

FrameTimes = Callable[[Sequence[Path]], Mapping[Path, np.ndarray | InputError]]
"""For each video, (frames + 1,): when each frame appears, then when the last one ends; or the error."""
