"""From per-snippet scores to timed, named events."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ...data.datasets.area import Box
from ...data.timeline import Timeline, runs
from .context import rolling_median

TOP_FRACTION = 16
UNNAMED = "anomaly"
"""The class of an event from a scorer that does not name anomalies."""
_CLASSES_NAMED = 3
_LEAST_SHARE = 0.05
_LEAST_SCORE = 1e-3  # below it, a score is as good as zero, however many zeros it has


class EventConfig(BaseModel):
    """How scores become events, and how they become the paper's proposals, which only mAP reads."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    gap_seconds: float = Field(default=5.0, ge=0)
    """The longest dip that does not end an event."""
    hold_fraction: float = Field(default=0.5, ge=0, le=1)
    """An event lasts while its log odds stay this far from the usual ones towards the threshold's."""
    usual_seconds: float = Field(default=300.0, ge=10)
    """The usual score is the median over this long."""

    video_threshold: float = Field(default=0.1, ge=0, le=1)  # theta_v
    snippet_threshold: float = Field(default=0.2, ge=0, lt=1)  # theta_s
    threshold_step: float = Field(default=0.1, ge=0.01)
    """Thresholds rise from `snippet_threshold` by this much; one alone would leave NMS nothing to do."""
    outer_fraction: float = Field(default=0.25, gt=0)
    nms_iou: float = Field(default=0.0, ge=0, le=1)


@dataclass(frozen=True)
class Event:
    """One incident, with its likeliest class as `label`. Ends are excluded."""

    label: str
    start_seconds: float
    end_seconds: float
    start_frame: int
    end_frame: int
    confidence: float
    """The class's mean score inside the event, minus that just outside it."""
    peak_score: float
    """The highest anomaly score inside the event."""
    classes: dict[str, float] = field(default_factory=dict, hash=False)
    """Up to three classes, the likeliest first, each with its share of the event's score."""
    box: Box | None = None
    """Where the picture departed most from the camera's usual one, if that is what raised the alarm."""
    start_time: str | None = None
    """In ISO 8601, like `end_time`. `detect` gives both where it knows when the video began."""
    end_time: str | None = None


def top_mean(values: np.ndarray) -> np.ndarray:
    """Average the highest sixteenth of (snippets, ...), which gives a video's own score."""
    count = max(len(values) // TOP_FRACTION, 1)
    return np.partition(values, -count, axis=0)[-count:].mean(axis=0, dtype=np.float64)


def outer_inner(scores: np.ndarray, ranges: np.ndarray, outer_fraction: float) -> np.ndarray:
    """Compute AutoLoc's contrast: the mean of `scores` inside each range, minus that in its margins."""
    sums = np.concatenate([[0], np.cumsum(scores, dtype=np.float64)])
    starts, ends = ranges.T
    margins = np.ceil((ends - starts) * outer_fraction).astype(int)
    before, after = np.maximum(starts - margins, 0), np.minimum(ends + margins, len(scores))
    inner = sums[ends] - sums[starts]
    outer = sums[after] - sums[before] - inner
    return inner / (ends - starts) - outer / np.maximum(after - before - (ends - starts), 1)


def find_events(
    anomaly: np.ndarray,
    class_scores: np.ndarray,
    class_names: list[str],
    timeline: Timeline,
    config: EventConfig,
    threshold: float,
    *,
    causal: bool = False,
    boxes: np.ndarray | None = None,
    usual: np.ndarray | None = None,
) -> list[Event]:
    """Give one event for each incident, in order of time. Events never overlap.

    `anomaly` is (snippets,), and `class_scores` is (snippets, classes), anomaly classes only.
    A `causal` event is one that a live camera could announce: it begins at its first alarm.
    `boxes` is (snippets, 4), NaN where a snippet has none. `usual` is as for `event_ranges`.
    """
    ranges = event_ranges(anomaly, timeline, config, threshold, causal=causal, usual=usual)
    totals = np.array([class_scores[start:end].sum(axis=0, dtype=np.float64) for start, end in ranges])
    columns = np.array([total.argmax() for total in totals], int)
    confidences = np.empty(len(ranges))
    for column in np.unique(columns):
        own = columns == column
        confidences[own] = outer_inner(class_scores[:, column], ranges[own], config.outer_fraction)
    return [
        Event(
            label=class_names[columns[number]],
            start_seconds=float(timeline.seconds[start, 0]),
            end_seconds=float(timeline.seconds[end - 1, 1]),
            start_frame=int(timeline.frames[start, 0]),
            end_frame=int(timeline.frames[end - 1, 1]),
            confidence=float(confidences[number]),
            peak_score=float(anomaly[start:end].max()),
            classes=_likeliest(totals[number], class_names),
            box=None if boxes is None else _box_at_peak(boxes[start:end], anomaly[start:end]),
        )
        for number, (start, end) in enumerate(ranges)
    ]


def event_ranges(
    anomaly: np.ndarray,
    timeline: Timeline,
    config: EventConfig,
    threshold: float,
    *,
    causal: bool = False,
    usual: np.ndarray | None = None,
) -> np.ndarray:
    """Find the snippets of each event, (events, 2), ends excluded.

    An event needs a score above `threshold`. It lasts while the score stays well above the camera's usual
    one, and goes on through a dip of up to `config.gap_seconds`.
    Whoever tries many thresholds on one video can pass its `usual_log_odds` as `usual`.
    """
    alarms = anomaly > threshold
    if not alarms.any():
        return np.empty((0, 2), int)
    start_seconds, end_seconds = timeline.seconds.T
    if usual is None:
        usual = usual_log_odds(anomaly, timeline, config, causal=causal)
    hold_level = usual + config.hold_fraction * (_log_odds(threshold) - usual)
    ranges = runs(alarms | (_log_odds(anomaly) > hold_level))

    alarm_numbers = np.flatnonzero(alarms)
    first_alarms, past_alarms = np.searchsorted(alarm_numbers, ranges.T)
    has_alarm = first_alarms < past_alarms
    starts, ends = ranges[has_alarm].T
    if causal:
        starts = alarm_numbers[first_alarms[has_alarm]]

    # A held stretch without an alarm is no dip: it joins two alarms, but never lengthens an event's ends.
    dip_seconds = start_seconds[ranges[1:, 0]] - end_seconds[ranges[:-1, 1] - 1]
    long_dips_before = np.append(0, np.cumsum(dip_seconds > config.gap_seconds))
    is_apart = np.diff(long_dips_before[has_alarm]) > 0
    starts, ends = starts[np.append(True, is_apart)], ends[np.append(is_apart, True)]
    has_frames = timeline.frames[starts, 0] < timeline.frames[ends - 1, 1]  # a short video has empty segments
    return np.column_stack([starts, ends])[has_frames]


def usual_log_odds(
    anomaly: np.ndarray, timeline: Timeline, config: EventConfig, *, causal: bool = False
) -> np.ndarray:
    """Compute the log odds of the camera's usual score around each snippet, (snippets,)."""
    return rolling_median(_log_odds(anomaly), timeline.seconds[:, 0], config.usual_seconds, causal=causal)


def _log_odds(scores: np.ndarray | float) -> np.ndarray:
    clipped = np.clip(scores, _LEAST_SCORE, 1 - _LEAST_SCORE, dtype=np.float64)
    return np.log(clipped / (1 - clipped))


def _box_at_peak(boxes: np.ndarray, anomaly: np.ndarray) -> Box | None:
    left, top, right, bottom = boxes[anomaly.argmax()].astype(float).round(3).tolist()
    return None if np.isnan(left) else (left, top, right, bottom)


def _likeliest(totals: np.ndarray, class_names: list[str]) -> dict[str, float]:
    """Turn an event's summed class scores, (classes,), into the shares of its likeliest classes."""
    shares = totals / (totals.sum() or 1)
    first, *others = np.argsort(-shares, kind="stable")[:_CLASSES_NAMED]
    named = [first, *(column for column in others if shares[column] >= _LEAST_SHARE)]
    return {class_names[column]: float(shares[column]) for column in named}
