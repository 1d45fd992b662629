"""How far each of a site's videos departs from what is usual, by a model that has not seen that footage."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import overload

import numpy as np

from ...data.store.shard import VideoFeatures
from ..detection.scorers.base import Cues
from .bags import sliced
from .folds import even_parts
from .signals import KNOWN, departure_cues
from .usual import Usual

_FOLDS = 5
_MOST_UNKNOWN_SHARE = 0.1


class HeldOutUsual:
    """Learns what is usual from the `normal` videos, on top of `start`, and judges any video fairly."""

    def __init__(
        self, start: Usual | None, normal: Sequence[str], features: Mapping[str, VideoFeatures]
    ) -> None:
        self._start, self._features = start or Usual.fit([]), features
        self._folds = {video_id: number % _FOLDS for number, video_id in enumerate(normal)}
        self._without_videos, self._without_fifth = cache(self._learn_videos), cache(self._learn_fifths)

    @cached_property
    def whole(self) -> Usual:
        """What all the normal videos teach."""
        return self._learn_videos(None)

    def cues(self, video: VideoFeatures) -> Cues:
        """Judge a video by the others. Where they do not show its camera, its own other parts stand in.

        Otherwise a camera with a single video would seem never to depart, and so to need no threshold.
        """
        if video.id not in self._folds:
            return departure_cues(self.whole, video.features, video.motion)
        others = self._without_videos(self._folds[video.id])
        # With no other video there is nothing to judge by, and every cue is replaced below.
        cues = departure_cues(others if others.camera_count else self.whole, video.features, video.motion)
        is_unknown = (cues[KNOWN] < 0.5) | (not others.camera_count)
        if is_unknown.mean() > _MOST_UNKNOWN_SHARE:
            for fifth, rows in enumerate(even_parts(len(is_unknown), _FOLDS)):
                part = sliced(video, rows)
                for name, own in departure_cues(
                    self._without_fifth(fifth), part.features, part.motion
                ).items():
                    cues[name][rows][is_unknown[rows]] = own[is_unknown[rows]]
        return cues

    def _learn_videos(self, left_out: int | None) -> Usual:
        kept = [video_id for video_id, fold in self._folds.items() if fold != left_out]
        return self._start.extended(_Footage(kept, self._features))

    def _learn_fifths(self, left_out: int) -> Usual:
        return self._start.extended(_Footage(list(self._folds), self._features, left_out))


class _Footage(Sequence[VideoFeatures]):
    """Some videos, each without one fifth if that is given. They are read only when they are asked for."""

    def __init__(
        self, ids: list[str], features: Mapping[str, VideoFeatures], left_out: int | None = None
    ) -> None:
        self._ids, self._features, self._left_out = ids, features, left_out

    def __len__(self) -> int:
        return len(self._ids)

    @overload
    def __getitem__(self, number: int) -> VideoFeatures: ...
    @overload
    def __getitem__(self, number: slice) -> "_Footage": ...
    def __getitem__(self, number: int | slice) -> "VideoFeatures | _Footage":
        if isinstance(number, slice):
            return _Footage(self._ids[number], self._features, self._left_out)
        video = self._features[self._ids[number]]
        if self._left_out is None or len(video.features) == 1:
            return video
        numbers = np.arange(len(video.features))
        return sliced(video, np.delete(numbers, even_parts(len(numbers), _FOLDS)[self._left_out]))
