"""An evaluation's figures as text, the same for the terminal and the page."""

import math
from typing import NamedTuple

from .result import FIGURE_NAMES, MAP_NAMES, Evaluation, OperatingPoint

FEW_VIDEOS = 10
"""A figure that rests on fewer is said to have too few."""
_VIDEOS_FOR_THREE_DECIMALS = 30
_RATE = "false_alarms_per_hour"
_CLASS_HEADINGS = ["class", "videos", "frame AUC", "frame AP", "within-video AUC", "video AUC", "event AP"]
AT_THRESHOLD = ("incident_recall", "event_precision", "class_accuracy", _RATE)
"""The figures that count events, and so depend on the threshold."""
_MEANINGS = {
    "auc": "How often an anomalous frame scores above a normal one. 0.5 is chance, and 1 is perfect.",
    "ap": "How many of the highest-scoring frames are anomalous, averaged over thresholds. "
    "Chance is the share of frames that are anomalous.",
    "anomalous_auc": "Frame AUC without the normal videos, which are the easy part.",
    "within_video_auc": "How well the score tells when, inside one anomalous video. 0.5 is chance.",
    "video_auc": "How often an anomalous video scores above a normal one. 0.5 is chance.",
    "false_alarm_rate": "Papers call this the false-alarm rate. It counts frames at a fixed 0.5, "
    "so it says little about the alarms that your threshold raises.",
    "incident_recall": "The share of the true incidents that an event overlaps.",
    "event_precision": "The share of the events that are on a true incident.",
    "class_accuracy": "The share of the found incidents that got the right name.",
    _RATE: "Events in the normal videos, for each hour of them.",
    "map": "How well proposed events match the incidents' starts, ends and classes, as papers measure it. "
    "It is strict: good methods get low figures.",
    "unnamed_map": "How well proposed events match the incidents' starts and ends, whatever their class.",
}


class ShownFigure(NamedTuple):
    """A figure as it is printed. A part that it lacks is empty."""

    name: str
    title: str
    value: str
    interval: str
    detail: str
    meaning: str
    """What it measures, for a reader who has not met it."""


class Table(NamedTuple):
    """A table of text. The note explains the cells that are marked with `*`."""

    headings: list[str]
    rows: list[list[str]]
    note: str


def fraction(value: float | None, video_count: int) -> str:
    """Print a fraction with no more decimals than that many videos justify."""
    if value is None:
        return "-"
    return f"{value:.3f}" if video_count >= _VIDEOS_FOR_THREE_DECIMALS else f"{value:.2f}"


def duration(hours: float) -> str:
    """Print a length of footage in the unit that suits it."""
    if hours >= 1:
        return f"{hours:,.1f} hours"
    return f"{hours * 60:.1f} minutes" if hours >= 1 / 60 else f"{hours * 3600:.1f} seconds"


def threshold(score: float) -> str:
    """Print a threshold rounded up, so that it raises no more alarms when it is typed back in."""
    margin = max(min(score, 1 - score), 1e-7)
    decimals = 2 - math.floor(math.log10(margin))
    return f"{math.ceil(round(score * 10**decimals, 6)) / 10**decimals:.{decimals}g}"


def figures(result: Evaluation) -> list[ShownFigure]:
    """List the figures that `result` has."""
    values = {name: getattr(result, name) for name in FIGURE_NAMES}
    values |= {name: getattr(result, name)["avg"] for name in MAP_NAMES if getattr(result, name)}
    titles = FIGURE_NAMES | MAP_NAMES
    shown = []
    for name, value in values.items():
        if value is None:
            continue
        numbers = [value, *result.intervals.get(name, ())]
        if name == _RATE:
            text, *ends = map(_rate, numbers)
        else:
            text, *ends = (fraction(number, result.sample_sizes[name]) for number in numbers)
            if value > 0 and float(text) == 0:  # a few in a million are still not none
                text = f"<{text[:-1]}1"
        interval = " to ".join(ends)
        shown.append(ShownFigure(name, titles[name], text, interval, _detail(result, name), _MEANINGS[name]))
    return shown


def _rate(per_hour: float) -> str:
    return f"{per_hour:,.0f}" if per_hour >= 10 else f"{per_hour:.2g}"


def _detail(result: Evaluation, name: str) -> str:
    if name == _RATE:
        return f"{result.false_alarms:,} in {duration(result.normal_hours or 0)}"
    if name in result.counts:
        return f"{result.counts[name].count:,} of {result.counts[name].total:,}"
    return ""


def caught(found: int, incidents: int, false_alarms: int, normal_hours: float) -> str:
    """Say what one threshold catches, and at what cost. A kind of video that is absent is not spoken of."""
    parts = []
    if incidents:
        parts.append(f"{found:,} of {incidents:,} incidents found")
    if normal_hours:
        noun = "false alarm" if false_alarms == 1 else "false alarms"
        per_hour = _rate(false_alarms / normal_hours)
        parts.append(f"{false_alarms:,} {noun} in {duration(normal_hours)} ({per_hour} an hour)")
    return "; ".join(parts)


def too_few_videos(result: Evaluation) -> str:
    """Say which figures rest on too few videos; nothing if none does."""
    sizes = {name: size for name, size in result.sample_sizes.items() if size < FEW_VIDEOS}
    if not sizes:
        return ""
    titles = FIGURE_NAMES | MAP_NAMES
    which = (
        "any of these figures" if sizes == result.sample_sizes else ", ".join(titles[name] for name in sizes)
    )
    return (
        f"Too few videos to rely on {which}: fewer than {FEW_VIDEOS} of the kind that counts. "
        "Other footage may give very different results."
    )


def recall_table(result: Evaluation) -> Table:
    """Tabulate recall at each limit on false alarms an hour."""
    points = result.recall_at_false_alarms
    headings = ["false alarms an hour", "threshold", "false alarms", "found", "recall", "class accuracy"]
    rows = [_recall_row(point) for point in points]
    if all(point.class_accuracy is None for point in points):
        headings, rows = headings[:-1], [row[:-1] for row in rows]
    note = ""
    if not all(point.supported for point in points):
        note = f"* Too little normal video ({duration(result.normal_hours or 0)}) to show a rate this low."
    return Table(headings, rows, note)


def _recall_row(point: OperatingPoint) -> list[str]:
    def with_interval(name: str) -> str:
        value = getattr(point, name)
        text = "-" if value is None else f"{value:.2f}"
        if name in point.intervals:
            low, high = point.intervals[name]
            text += f" ({low:.2f} to {high:.2f})"
        return text

    mark = "" if point.supported else " *"
    found = point.counts["incident_recall"]
    return [
        f"up to {point.limit_per_hour}{mark}",
        threshold(point.threshold),
        f"{point.false_alarms:,}",
        f"{found.count:,} of {found.total:,}",
        with_interval("incident_recall"),
        with_interval("class_accuracy"),
    ]


def class_table(result: Evaluation) -> Table:
    """Tabulate each class's figures."""
    rows, note = [], ""
    for name, class_figures in result.per_class.items():
        video_count, *values = vars(class_figures).values()
        mark = ""
        if video_count < FEW_VIDEOS:
            mark, note = " *", f"* Too few videos to rely on: fewer than {FEW_VIDEOS}."
        rows.append([name, f"{video_count:,}{mark}", *(fraction(value, video_count) for value in values)])
    return Table(_CLASS_HEADINGS, rows, note)


def missing_figures(result: Evaluation) -> list[str]:
    """Say what it would take to get the figures that are missing."""
    notes = []
    if not result.positive_frames:
        notes.append("Frame figures need an `events` column.")
        if result.unannotated:
            notes.append("Without one, each anomalous video counts as one incident that fills it.")
    if result.normal_hours is None:
        notes.append("Figures of events need scores from 0 to 1.")
    elif result.threshold is None:
        notes.append("Give --threshold for the incidents found and the false alarms at one threshold.")
    return notes
