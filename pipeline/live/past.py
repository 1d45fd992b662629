"""What a camera has lately shown, kept for the next start.

Features are kept rather than scores, so that other classes or a retrained model start with the same past.
"""

import json

import numpy as np
from safetensors import numpy as safetensors

from ...data.datasets.area import Area
from ...data.store.spec import FeatureSpec
from .ledger import Ledger
from .window import Window


class SavedPast:
    """One camera's latest features and motion, in memory and in the ledger."""

    def __init__(
        self, ledger: Ledger, camera: str, spec: FeatureSpec, area: Area, span_seconds: float
    ) -> None:
        self._ledger, self._camera = ledger, camera
        self._identity = json.dumps([[each.to_json() for each in spec.specs], area.to_json()], sort_keys=True)
        self.window = Window(span_seconds)
        self._is_saved = True
        if saved := ledger.past(camera, self._identity):
            arrays = safetensors.load(saved)
            seconds = arrays.pop("seconds")
            self.window.restore(arrays, seconds)

    def add(self, features: np.ndarray, motion: np.ndarray | None, seconds: tuple[float, float]) -> None:
        """Take the next snippet's features and motion, each (1, ...), with its start and end."""
        self.window.append({"features": features} | ({} if motion is None else {"motion": motion}), *seconds)
        self._is_saved = False

    def save(self) -> None:
        if not self._is_saved:
            arrays = self.window.arrays | {"seconds": self.window.seconds}
            self._ledger.save_past(self._camera, self._identity, safetensors.save(arrays))
            self._is_saved = True
