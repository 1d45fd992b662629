"""Choosing the checkpoint and the alarm threshold, on validation videos alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data.store import Store
from ...data.video import Video
from ...models.heads.base import Head
from ..evaluation.cases import Case, join
from ..evaluation.metrics import figure, score_figures
from ..evaluation.protocols import PROTOCOLS
from ..events import top_mean
from ..scoring import score_videos

_NORMAL_VIDEOS_BELOW_THRESHOLD = 0.9


@dataclass(frozen=True)
class Validation:
    figures: dict[str, float | None]
    loss: float
    """The cross-entropy of the videos' scores."""
    threshold: float
    video_count: int

    @property
    def merit(self) -> float:
        """Where events are annotated, the mean of frame AUC and within-video AUC; else the video AUC."""
        by_frame = [
            value for name in ("auc", "within_video_auc") if (value := self.figures[name]) is not None
        ]
        return float(np.mean(by_frame or [self.figures["video_auc"] or 0]))


def validate(head: Head, store: Store, videos: Sequence[Video], chunk_steps: int) -> Validation:
    protocol = PROTOCOLS["lasvad"]
    scores = score_videos(head, (store[video.id] for video in videos), chunk_steps)
    cases = [join(video, own, protocol) for video, own in zip(videos, scores, strict=True)]
    figures = {name: figure(draws) for name, draws in score_figures(cases, protocol).items()}
    chances = [top_mean(c.scores.scores) if c.anomalous else 1 - top_mean(c.scores.scores) for c in cases]
    loss = float(-np.log(np.maximum(chances, 1e-7)).mean())
    return Validation(figures, loss, alarm_threshold(cases), len(cases))


def alarm_threshold(cases: Sequence[Case]) -> float:
    """The score that nine in ten normal videos never pass; higher, up to 0.5, where anomalies leave room."""
    normal = [case.scores.scores.max() for case in cases if not case.anomalous]
    anomalous = [case.scores.scores.max() for case in cases if case.anomalous]
    quiet = float(np.quantile(normal, _NORMAL_VIDEOS_BELOW_THRESHOLD))
    return max(quiet, min(0.5, (quiet + float(np.median(anomalous))) / 2))
