"""One video's scores, from a model or from a file. Nothing here needs PyTorch."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np

from ...data.datasets.area import Area
from ...data.timeline import Timeline
from .events import UNNAMED, Event, EventConfig, find_events


@dataclass(frozen=True, eq=False)
class VideoScores:
    """What a scorer says of each snippet of one video."""

    id: str
    timeline: Timeline
    scores: np.ndarray
    """(snippets,): how anomalous each snippet is."""
    class_scores: np.ndarray | None
    """(snippets, classes), `normal` first; None from a scorer that does not name anomalies."""
    _: KW_ONLY
    attention: np.ndarray | None = None
    """(snippets,), summing to 1: TACnet's attention weights."""
    clusters: np.ndarray | None = None
    """(snippets,): 1 where TACnet's clustering finds the likelier event, else 0. Normal videos have both."""
    boxes: np.ndarray | None = None
    """(snippets, 4): left, top, right and bottom of a departure from the usual, or NaN. See `in_frame`."""

    def __repr__(self) -> str:
        return f"VideoScores({self.id!r}, {len(self.scores)} snippets)"

    @property
    def anomaly_class_scores(self) -> np.ndarray:
        """(snippets, anomaly classes); without classes, the anomaly score as the only one."""
        return self.scores[:, None] if self.class_scores is None else self.class_scores[:, 1:]

    def in_frame(self, area: Area) -> Self:
        """Turn a scorer's boxes, which are fractions of the watched `area`, into fractions of the frame."""
        if self.boxes is None:
            return self
        left, top, right, bottom = area.region
        sizes, corners = np.tile([right - left, bottom - top], 2), np.tile([left, top], 2)
        return replace(self, boxes=corners + sizes * self.boxes)

    def find_events(
        self,
        classes: list[str],
        config: EventConfig,
        threshold: float,
        *,
        causal: bool = False,
        usual: np.ndarray | None = None,
    ) -> list[Event]:
        """Find the events above `threshold`. `classes` are the scorer's, `normal` first."""
        if not self.scores.max() > threshold:
            return []
        names = [UNNAMED] if self.class_scores is None and len(classes) > 2 else classes[1:]
        return find_events(
            self.scores,
            self.anomaly_class_scores,
            names,
            self.timeline,
            config,
            threshold,
            causal=causal,
            boxes=self.boxes,
            usual=usual,
        )


def named_scores(scores: np.ndarray, shares: np.ndarray, timeline: Timeline) -> VideoScores:
    """Divide anomaly scores, (snippets,), among the classes by their `shares`, (snippets, anomalies)."""
    class_scores = np.column_stack([1 - scores, shares * scores[:, None]])
    return VideoScores("", timeline, scores.astype(np.float32), class_scores.astype(np.float32))
