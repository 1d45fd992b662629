"""The contract of every scorer. A scorer sees only arrays, and knows no files."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from ....data.timeline import Timeline
from ..events import Event, EventConfig
from ..video_scores import VideoScores

Cues = dict[str, np.ndarray]
"""What snippets show before their context is known. Row `i` of each array depends on snippet `i` alone."""


class Snippets(Protocol):
    """A video's features, (snippets, crops, dim), with their times."""

    @property
    def id(self) -> str: ...
    @property
    def features(self) -> np.ndarray: ...
    @property
    def timeline(self) -> Timeline: ...
    @property
    def motion(self) -> np.ndarray | None: ...


AnySnippets = TypeVar("AnySnippets", bound=Snippets)


class Scorer(ABC):
    """Scores features of `dim` values for the `classes`, which begin with `normal`.

    Scoring has two steps, so that a live camera takes the costly one only once for each snippet.
    """

    past_seconds: float = 300.0
    """How much of a camera's past a score depends on, at most."""

    def __init__(self, classes: list[str], dim: int, threshold: float, event_config: EventConfig) -> None:
        self.classes, self.dim, self.event_config = classes, dim, event_config
        self.threshold = threshold
        """The score above which this scorer raises an alarm, unless it is given another."""

    def cues(self, features: np.ndarray, motion: np.ndarray | None = None) -> Cues:
        """Look at each snippet of (snippets, crops, dim) alone."""
        return {"features": features}

    @abstractmethod
    def score_cues(self, cues: Cues, timeline: Timeline) -> VideoScores:
        """Score consecutive snippets from their cues, each in the context of the others."""

    def score(
        self, features: np.ndarray, timeline: Timeline, motion: np.ndarray | None = None
    ) -> VideoScores:
        """Score one video's features, (snippets, crops, dim). The result has no id."""
        return self.score_cues(self.cues(features, motion), timeline)

    def score_videos(self, videos: Iterable[Snippets]) -> Iterator[VideoScores]:
        """Score many videos, in order. A scorer may do several at once, with the same result."""
        for video in videos:
            yield replace(self.score(video.features, video.timeline, video.motion), id=video.id)

    def for_camera(self, name: str) -> "Scorer":
        """Return a scorer for the live camera `name`, whose every `score_cues` brings one more snippet.

        It may remember what it has found, where scoring all of the past again would cost too much.
        """
        return self

    def videos_with_scores(self, videos: Iterable[AnySnippets]) -> Iterator[tuple[AnySnippets, VideoScores]]:
        """Pair each video with its scores, though `score_videos` may take several before it answers."""
        waiting: deque[AnySnippets] = deque()

        def noted() -> Iterator[AnySnippets]:
            for video in videos:
                waiting.append(video)
                yield video

        for scores in self.score_videos(noted()):
            yield waiting.popleft(), scores

    def find_events(self, scores: VideoScores, threshold: float) -> list[Event]:
        """Turn a video's scores into events, by this scorer's settings."""
        return scores.find_events(self.classes, self.event_config, threshold)

    def settings(self) -> dict[str, Any]:
        """Describe what decides the scores, ready for JSON."""
        return {"events": self.event_config.model_dump()}
