"""The contract of every scorer. A scorer sees only arrays, and knows no files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ....data.timeline import Timeline
from ..events import Event, EventConfig
from ..video_scores import VideoScores


class Snippets(Protocol):
    """A video's features, (snippets, crops, dim), with their times."""

    @property
    def id(self) -> str: ...
    @property
    def features(self) -> np.ndarray: ...
    @property
    def timeline(self) -> Timeline: ...


class Scorer(ABC):
    """Scores features of `dim` values for the `classes`, which begin with `normal`."""

    def __init__(self, classes: list[str], dim: int, threshold: float, event_config: EventConfig) -> None:
        self.classes, self.dim, self.event_config = classes, dim, event_config
        self.threshold = threshold
        """The score above which this scorer raises an alarm, unless it is given another."""

    @abstractmethod
    def score(self, features: np.ndarray, timeline: Timeline) -> VideoScores:
        """Score one video's features, (snippets, crops, dim). The result has no id."""

    def score_videos(self, videos: Iterable[Snippets]) -> Iterator[VideoScores]:
        """Score many videos, in order. A scorer may do several at once, with the same result."""
        for video in videos:
            yield replace(self.score(video.features, video.timeline), id=video.id)

    def find_events(self, scores: VideoScores, threshold: float) -> list[Event]:
        """Turn a video's scores into events, by this scorer's settings."""
        return scores.find_events(self.classes, self.event_config, threshold)

    def settings(self) -> dict[str, Any]:
        """Describe what decides the scores, ready for JSON."""
        return {"events": self.event_config.model_dump()}
