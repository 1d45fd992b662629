"""Gathering a video's features, which arrive in any order and in batches shared with other videos."""

import time

import numpy as np

from ...data.store import store
from ...data.store.shard import VideoFeatures
from ..recipe import Recipe
from ..transforms.sampling import pool
from .decoding import Attempt, Decoded, Failure
from .unfinished import Piece


class Assembly:
    def __init__(self, attempt: Attempt, recipe: Recipe) -> None:
        self.decoded: Decoded | None = None
        self._attempt, self._recipe = attempt, recipe
        self._features: np.ndarray | None = None  # (rows, crops, dim)
        self._unsaved_crops = np.zeros(len(attempt.sample.clips), np.int8)
        self._missing_crops = len(attempt.rows) * recipe.crops
        self._saved_at = time.monotonic()

    @property
    def fraction(self) -> float:
        return 1 - self._missing_crops / (len(self._unsaved_crops) * self._recipe.crops)

    @property
    def complete(self) -> bool:
        return self.decoded is not None and not self._missing_crops

    def add(self, position: int, features: np.ndarray) -> None:
        """`features` is (inputs, dim), from the attempt's input number `position` on."""
        attempt, crop_count = self._attempt, self._recipe.crops
        if self._features is None:
            self._features = np.empty((len(self._unsaved_crops), crop_count, features.shape[1]), np.float32)
            while attempt.earlier:
                piece = attempt.earlier.pop()
                self._features[piece.rows] = piece.features
                attempt.decoders.update(piece.decoders)
        numbers, crops = np.divmod(position + np.arange(len(features)), crop_count)
        self._features[attempt.rows[numbers], crops] = features
        np.add.at(self._unsaved_crops, attempt.rows[numbers], 1)
        self._missing_crops -= len(features)
        unfinished = attempt.request.unfinished
        if unfinished and self._missing_crops and time.monotonic() - self._saved_at >= store.SHARD_SECONDS:
            rows = np.flatnonzero(self._unsaved_crops == crop_count)
            piece = Piece(rows, self._features[rows], sorted(attempt.decoders.copy()))
            if len(rows) and np.isfinite(piece.features).all():
                unfinished.add(attempt.source.fingerprint, attempt.plan, piece)
            self._unsaved_crops[rows], self._saved_at = 0, time.monotonic()

    def result(self, device_type: str) -> VideoFeatures | Failure:
        attempt = self._attempt
        assert self._features is not None and self.decoded is not None
        if not np.isfinite(self._features).all():
            return Failure(
                attempt.request, "its features are not finite; check the weights, or use --device cpu"
            )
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
        )
