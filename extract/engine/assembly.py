"""Gathering a video's features, which arrive in any order and in batches shared with other videos."""

import time

import numpy as np

from ...data.store import store
from ...data.store.shard import VideoFeatures
from ..recipe import Recipe
from ..sequential import NOT_FINITE
from ..transforms.gate import fill_repeats
from ..transforms.sampling import pool, pool_motion
from .messages import Attempt, Decoded, Failure
from .planning import stretch_snippets
from .unfinished import Piece


class Assembly:
    """The features of one attempt so far."""

    def __init__(self, attempt: Attempt, recipe: Recipe) -> None:
        self.decoded: Decoded | None = None
        self._attempt, self._recipe = attempt, recipe
        self._features: np.ndarray | None = None  # (snippets, crops, dim)
        self._motion = attempt.sample.wanted.unmeasured_motion()
        self._is_encoded = np.zeros_like(attempt.is_repeat)
        self._is_saved = np.zeros(len(attempt.snippets), bool)
        self._encoded_count = 0
        self._saved_at = time.monotonic()

    @property
    def _missing_crops(self) -> int:
        is_repeat = self._attempt.is_repeat
        return is_repeat.size - int(np.count_nonzero(is_repeat)) - self._encoded_count

    @property
    def fraction(self) -> float:
        """The share of the video that has its features."""
        return 1 - self._missing_crops / (len(self._attempt.sample.clips) * self._recipe.crops)

    @property
    def complete(self) -> bool:
        return self.decoded is not None and not self._missing_crops

    def add(self, positions: np.ndarray, features: np.ndarray) -> None:
        """Take features (crops, dim) of the attempt's crops at `positions` (crops,)."""
        attempt, crop_count = self._attempt, self._recipe.crops
        if self._features is None:
            self._features = np.empty((len(attempt.sample.clips), crop_count, features.shape[1]), np.float32)
            while attempt.earlier:
                piece = attempt.earlier.pop()
                self._features[piece.snippets] = piece.features
                if self._motion is not None:
                    self._motion[piece.snippets] = piece.motion
                attempt.decoders.update(piece.decoders)
        numbers, crops = np.divmod(positions, crop_count)
        self._features[attempt.snippets[numbers], crops] = features
        self._is_encoded[numbers, crops] = True
        self._encoded_count += len(features)
        if self._missing_crops and time.monotonic() - self._saved_at >= store.SHARD_SECONDS:
            self._save_progress(self._features)

    def _save_progress(self, features: np.ndarray) -> None:
        """Keep the snippets that have been finished since the last time, in case the job is interrupted."""
        attempt = self._attempt
        if attempt.request.unfinished is None:
            return
        is_done = (self._is_encoded | attempt.is_repeat).all(axis=1) & ~self._is_saved
        if attempt.motion is not None:  # it needs a later frame than the clip does, and so may lag behind
            is_done[is_done] = np.isfinite(attempt.motion[is_done]).all(axis=(1, 2, 3))
        stretches = attempt.snippets // stretch_snippets(self._recipe)
        is_done = ~np.isin(stretches, stretches[~is_done])
        snippets = attempt.snippets[is_done]
        piece = Piece(
            snippets,
            fill_repeats(features[snippets], attempt.is_repeat[is_done]),
            sorted(attempt.decoders.copy()),
            None if attempt.motion is None else attempt.motion[is_done],
        )
        if len(snippets) and np.isfinite(piece.features).all():
            attempt.request.unfinished.add(attempt.source.fingerprint, attempt.plan, piece)
        self._is_saved |= is_done
        self._saved_at = time.monotonic()

    def result(self, device_type: str) -> VideoFeatures | Failure:
        """Return the video's features, once they are complete."""
        attempt = self._attempt
        assert self._features is not None and self.decoded is not None
        is_repeat = np.zeros(self._features.shape[:2], bool)
        is_repeat[attempt.snippets] = attempt.is_repeat
        features = fill_repeats(self._features, is_repeat)
        if not np.isfinite(features).all():
            return Failure(attempt.request, NOT_FINITE)
        if self._motion is not None:
            self._motion[attempt.snippets] = attempt.motion
        features, timeline = pool(features, self.decoded.timeline, self._recipe)
        return VideoFeatures(
            id=attempt.request.video.id,
            features=features,
            timeline=timeline,
            decoder="+".join(sorted(attempt.decoders)),
            device=device_type,
            fingerprint=attempt.source.fingerprint,
            damage=self.decoded.damage,
            sixteen_bit=attempt.source.index.sixteen_bit,
            spec=self._recipe,
            area=attempt.request.area,
            motion=pool_motion(self._motion, self._recipe),
        )
