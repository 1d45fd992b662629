"""Gathering a video's features, which arrive in any order and in batches shared with other videos."""

import time

import numpy as np

from ...data.store import store
from ...data.store.shard import VideoFeatures
from ..recipe import Recipe
from ..sequential import NOT_FINITE
from ..transforms.sampling import pool, pool_motion
from .messages import Attempt, Decoded, Failure
from .unfinished import Piece


class Assembly:
    """The features of one attempt so far."""

    def __init__(self, attempt: Attempt, recipe: Recipe) -> None:
        self.decoded: Decoded | None = None
        self._attempt, self._recipe = attempt, recipe
        self._features: np.ndarray | None = None  # (snippets, crops, dim)
        self._motion = attempt.sample.wanted.unmeasured_motion()
        self._unsaved_crops = np.zeros(len(attempt.sample.clips), np.int8)
        self._missing_crops = len(attempt.snippets) * recipe.crops
        self._saved_at = time.monotonic()

    @property
    def fraction(self) -> float:
        """The share of the video that has been encoded."""
        return 1 - self._missing_crops / (len(self._unsaved_crops) * self._recipe.crops)

    @property
    def complete(self) -> bool:
        return self.decoded is not None and not self._missing_crops

    def add(self, positions: np.ndarray, features: np.ndarray) -> None:
        """Take features (crops, dim) of the attempt's crops at `positions` (crops,)."""
        attempt, crop_count = self._attempt, self._recipe.crops
        if self._features is None:
            self._features = np.empty((len(self._unsaved_crops), crop_count, features.shape[1]), np.float32)
            while attempt.earlier:
                piece = attempt.earlier.pop()
                self._features[piece.snippets] = piece.features
                if self._motion is not None:
                    self._motion[piece.snippets] = piece.motion
                attempt.decoders.update(piece.decoders)
        numbers, crops = np.divmod(positions, crop_count)
        self._features[attempt.snippets[numbers], crops] = features
        np.add.at(self._unsaved_crops, attempt.snippets[numbers], 1)
        self._missing_crops -= len(features)
        if self._missing_crops and time.monotonic() - self._saved_at >= store.SHARD_SECONDS:
            self._save_progress(self._features)

    def _save_progress(self, features: np.ndarray) -> None:
        """Keep the snippets that have been finished since the last time, in case the job is interrupted."""
        attempt = self._attempt
        if attempt.request.unfinished is None:
            return
        snippets = np.flatnonzero(self._unsaved_crops == self._recipe.crops)
        motion = None
        if attempt.motion is not None:  # it needs a later frame than the clip does, and so may lag behind
            motion = attempt.motion[np.searchsorted(attempt.snippets, snippets)]
            is_measured = np.isfinite(motion).all(axis=(1, 2, 3))
            snippets, motion = snippets[is_measured], motion[is_measured]
        piece = Piece(snippets, features[snippets], sorted(attempt.decoders.copy()), motion)
        if len(snippets) and np.isfinite(piece.features).all():
            attempt.request.unfinished.add(attempt.source.fingerprint, attempt.plan, piece)
        self._unsaved_crops[snippets] = 0
        self._saved_at = time.monotonic()

    def result(self, device_type: str) -> VideoFeatures | Failure:
        """Return the video's features, once they are complete."""
        attempt = self._attempt
        assert self._features is not None and self.decoded is not None
        if not np.isfinite(self._features).all():
            return Failure(attempt.request, NOT_FINITE)
        if self._motion is not None:
            self._motion[attempt.snippets] = attempt.motion
        features, timeline = pool(self._features, self.decoded.timeline, self._recipe)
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
