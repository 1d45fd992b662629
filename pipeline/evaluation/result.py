"""The result of an evaluation."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Plot

Figure = float | None
"""A fraction from 0 to 1; None where the labels or the scorer cannot support it."""

FIGURE_NAMES = {
    "auc": "frame AUC",
    "ap": "frame AP",
    "anomalous_auc": "AUC, anomalous videos",
    "within_video_auc": "within-video AUC",
    "video_auc": "video AUC",
    "false_alarm_rate": "normal frames above 0.5",
    "incident_recall": "incident recall",
    "event_precision": "event precision",
    "class_accuracy": "class accuracy",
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
class Proportion:
    """The counts behind a figure that is `count / total`."""

    count: int
    total: int


@dataclass(frozen=True)
class CurvePoint:
    """Recall and false alarms at one threshold."""

    threshold: float
    false_alarms: int
    false_alarms_per_hour: float
    incident_recall: float


@dataclass(frozen=True)
class OperatingPoint(CurvePoint):
    """The figures at the lowest threshold that keeps the false alarms to `limit_per_hour`."""

    limit_per_hour: float
    supported: bool
    """Whether there is enough normal video to show a rate that low."""
    alarmed_share: float
    """The share of the normal videos' time that is inside an event."""
    event_precision: Figure
    class_accuracy: Figure
    counts: dict[str, Proportion]
    intervals: dict[str, tuple[float, float]]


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
    areas: dict[str, int]
    """How many videos had each region and ignored boxes; nothing if all were watched whole."""
    scorer: dict[str, Any]
    """The settings that decided the scores and the events."""
    protocol: str
    resamples: int
    version: str | None
    """Of lasvad."""


@dataclass
class Evaluation:
    """The figures of one scorer on one dataset. docs/evaluate.md defines each."""

    auc: Figure
    ap: Figure
    anomalous_auc: Figure
    within_video_auc: Figure
    video_auc: Figure
    false_alarm_rate: Figure
    false_alarms_per_hour: float | None
    """Events raised in normal videos at `threshold`, per hour of them."""
    false_alarms: int | None
    normal_hours: float | None
    """None for scores that raise no events, since they are not from 0 to 1."""
    incident_recall: Figure
    event_precision: Figure
    class_accuracy: Figure
    counts: dict[str, Proportion]
    """Behind those three, by the name of the figure."""
    recall_at_false_alarms: list[OperatingPoint]
    recall_curve: list[CurvePoint]
    """The highest threshold first."""
    map: dict[str, float] | None
    """By IoU, "0.1" to "0.5", and their mean as "avg"."""
    unnamed_map: dict[str, float] | None
    """The same with classes ignored."""
    intervals: dict[str, tuple[float, float]]
    """95% intervals, by the name of the figure."""
    sample_sizes: dict[str, int]
    """How many videos each figure rests on; for an AUC, those of the rarer kind."""
    per_class: dict[str, ClassFigures]
    protocol: str
    videos: int
    frames: int
    positive_frames: int
    clipped: list[str]
    """Videos with an event that ends past their last frame."""
    unannotated: list[str]
    """Anomalous videos without events."""
    threshold: float | None = None
    """The score above which events were reported; None for a file of scores that was given none."""
    shared_with_training: dict[str, str] = field(default_factory=dict)
    """Evaluated videos that the model has seen, and under which id."""
    failed: dict[str, str] = field(default_factory=dict)
    evaluated: Evaluated | None = None
    saved_scores: str | None = None
    """The file in the output folder that holds the scores."""

    def to_json(self) -> dict[str, Any]:
        """Return what `evaluation.json` holds."""
        return asdict(self)

    def __repr__(self) -> str:
        figures = {name: getattr(self, name) for name in ("auc", "ap", "video_auc")}
        known = [f"{name}={value:.3f}" for name, value in figures.items() if value is not None]
        return f"Evaluation({', '.join([f'{self.videos} videos', *known])}, {len(self.failed)} failed)"

    def plot(self) -> "Plot":
        """Draw the figures with their intervals, and incident recall against false alarms."""
        from ..reports.notebook import evaluation_figure

        return evaluation_figure(self)

    def _repr_html_(self) -> str:
        from ..cli.summaries import evaluation
        from ..reports.notebook import as_html

        return as_html(evaluation(self), self.plot())
