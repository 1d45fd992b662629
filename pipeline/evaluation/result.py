"""The result of an evaluation."""

from dataclasses import asdict, dataclass, field
from typing import Any

Figure = float | None
"""A fraction from 0 to 1; None where the labels or the scorer cannot support it."""

FIGURE_NAMES = {
    "auc": "frame AUC",
    "ap": "frame AP",
    "anomalous_auc": "AUC, anomalous videos",
    "within_video_auc": "within-video AUC",
    "video_auc": "video AUC",
    "false_alarm_rate": "false-alarm rate",
    "false_alarms_per_hour": "false alarms per hour",
}
MAP_NAMES = {"map": "event mAP", "unnamed_map": "event AP, any class"}


@dataclass(frozen=True)
class ClassFigures:
    """A class's videos, taken together with the normal ones."""

    videos: int
    auc: Figure
    ap: Figure
    within_video_auc: Figure
    video_auc: Figure
    event_ap: Figure


@dataclass(frozen=True)
class Evaluated:
    """What an evaluation was made from. Paths are absolute."""

    dataset: str | None
    """None for a list of videos."""
    split: str
    video_ids: list[str]
    model: str | None
    scores: str | None
    store: str | None
    classes: list[str] | None
    """The scorer's, `normal` first."""
    recipe: dict[str, Any] | None
    scorer: dict[str, Any]
    """The settings that decided the scores and the events."""
    protocol: str
    resamples: int
    version: str
    """Of lasvad."""


@dataclass
class Evaluation:
    """docs/evaluate.md defines each figure."""

    auc: Figure
    ap: Figure
    anomalous_auc: Figure
    within_video_auc: Figure
    video_auc: Figure
    false_alarm_rate: Figure
    false_alarms_per_hour: float | None
    """Events raised in normal videos at `threshold`, per hour of them."""
    map: dict[str, float] | None
    """By IoU, "0.1" to "0.5", and their mean as "avg"."""
    unnamed_map: dict[str, float] | None
    """The same with classes ignored."""
    intervals: dict[str, tuple[float, float]]
    """95% bootstrap intervals over videos, by the name of the figure."""
    per_class: dict[str, ClassFigures]
    protocol: str
    videos: int
    frames: int
    positive_frames: int
    clipped: list[str]
    """Videos with an event that ends past their last frame."""
    unannotated: list[str]
    """Anomalous videos without events, which count only towards `video_auc`."""
    threshold: float | None = None
    """The detector's; None for a file of scores."""
    shared_with_training: dict[str, str] = field(default_factory=dict)
    """Evaluated videos that the model has seen, and under which id."""
    failed: dict[str, str] = field(default_factory=dict)
    evaluated: Evaluated | None = None
    saved_scores: str | None = None
    """The file in the output folder that holds the scores."""

    def to_json(self) -> dict[str, Any]:
        """Return what `evaluation.json` holds."""
        return asdict(self)
