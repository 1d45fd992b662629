"""Results as figures and as HTML for a notebook. pyplot is never used, so its state stays the user's."""

from __future__ import annotations

import base64
import html
import io
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from ..evaluation.result import FIGURE_NAMES
from .reported_video import as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

    from ..detection.detector import Detection
    from ..detection.video_scores import VideoScores
    from ..evaluation.result import Evaluation
    from ..training.job import Training

_LABEL_CHARACTERS = 90
_NAMED_EVENTS = 8
_EVENT_COLOUR = "#e11d48"


class _ShownFigure(Figure):
    """A figure that a notebook shows even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        return _png(self)


def new_figure(width_inches: float, height_inches: float) -> Figure:
    """Make a figure that belongs to no window."""
    return _ShownFigure((width_inches, height_inches), layout="constrained")


def label(name: str) -> str:
    """Make a user's name fit a figure, and keep Matplotlib from reading it as mathematics."""
    text = as_text(name)
    if len(text) > _LABEL_CHARACTERS:
        text = f"…{text[-_LABEL_CHARACTERS:]}"
    return text.replace("$", r"\$")


def as_html(text: str, figure: Figure) -> str:
    """Put a result's summary above its figure."""
    picture = base64.b64encode(_png(figure)).decode()
    text = text.encode(errors="backslashreplace").decode()  # a path may be any bytes
    return f'<pre>{html.escape(text)}</pre><img alt="plot" src="data:image/png;base64,{picture}">'


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    save_figure(figure, file, "png")
    return file.getvalue()


def save_figure(figure: Figure, file: Path | IO[bytes], file_format: str) -> None:
    """Write a figure. Publishers refuse Matplotlib's usual Type 3 fonts, so a PDF embeds TrueType."""
    with rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # a box is drawn in its place
        figure.savefig(file, format=file_format, bbox_inches="tight")


def draw_scores(axes: Axes, video: VideoScores, **style: Any) -> Line2D:
    """Draw a video's anomaly score against time, a step for each snippet."""
    edge_seconds = np.append(video.timeline.seconds[:, 0], video.timeline.seconds[-1, 1])
    (line,) = axes.plot(
        edge_seconds, np.append(video.scores, video.scores[-1]), drawstyle="steps-post", **style
    )
    axes.set(xlim=(edge_seconds[0], edge_seconds[-1]), ylim=(-0.02, 1.02), xlabel="Time (s)", ylabel="Score")
    return line


def detections_figure(videos: Sequence[Detection], threshold: float | None = None) -> Figure:
    """Draw each video's score, with its events shaded and the strongest named."""
    figure = new_figure(8, 0.4 + 1.8 * len(videos))
    for number, video in enumerate(videos, start=1):
        axes = figure.add_subplot(len(videos), 1, number)
        draw_scores(axes, video)
        axes.set_title(label(video.id), loc="left", fontsize=10)
        if threshold is not None:
            axes.axhline(threshold, color="grey", linestyle="--", linewidth=1)
        for event in video.events:
            axes.axvspan(event.start_seconds, event.end_seconds, color=_EVENT_COLOUR, alpha=0.16, linewidth=0)
        for event in sorted(video.events, key=lambda event: -event.peak_score)[:_NAMED_EVENTS]:
            axes.text(event.start_seconds, 0.03, f" {label(event.label)}", color=_EVENT_COLOUR, fontsize=8)
    return figure


def training_figure(result: Training) -> Figure:
    """Draw the losses and the validation figures of each epoch, a row of panels for each stage."""
    from ..run.record import METRICS_FILE

    epochs = [json.loads(line) for line in (result.run / METRICS_FILE).read_text().splitlines()]
    stages = list(dict.fromkeys(epoch["stage"] for epoch in epochs))
    figure = new_figure(8, 2.8 * len(stages))
    for stage, panels in zip(stages, figure.subplots(len(stages), 2, squeeze=False), strict=True):
        losses: dict[str, dict[int, float]] = {}
        figures: dict[str, dict[int, float]] = {}
        for epoch in (epoch for epoch in epochs if epoch["stage"] == stage):
            validation = epoch.get("val") or {}
            for name, value in {**epoch["train"], "validation loss": validation.get("loss")}.items():
                if value is not None:
                    losses.setdefault(name, {})[epoch["epoch"]] = value
            for name in ("auc", "within_video_auc", "video_auc"):
                if (value := validation.get("figures", {}).get(name)) is not None:
                    figures.setdefault(FIGURE_NAMES[name], {})[epoch["epoch"]] = value
        for axes, curves, title in zip(panels, (losses, figures), ("Loss", "Validation"), strict=True):
            for name, values in curves.items():
                axes.plot(list(values), list(values.values()), marker=".", label=label(name))
            axes.set(xlabel=f"Epoch ({stage})", ylabel=title)
            axes.locator_params(axis="x", integer=True)
            if curves:
                axes.legend(fontsize=7, frameon=False)
    return figure


def evaluation_figure(result: Evaluation) -> Figure:
    """Draw the figures with their 95% intervals, and incident recall against false alarms."""
    fractions = [name for name in FIGURE_NAMES if name != "false_alarms_per_hour"]
    names = [name for name in fractions if getattr(result, name) is not None]
    figure = new_figure(9 if result.recall_curve else 5, 3)
    panels = figure.subplots(1, 2 if result.recall_curve else 1, squeeze=False)[0]
    for place, name in enumerate(names):
        panels[0].plot(getattr(result, name), place, "o", color="C0")
        if name in result.intervals:
            panels[0].plot(result.intervals[name], [place, place], color="C0")
    panels[0].set_yticks(range(len(names)), [FIGURE_NAMES[name] for name in names])
    panels[0].set(xlim=(-0.03, 1.03), ylim=(len(names), -1))
    if result.recall_curve:
        rates = [point.false_alarms_per_hour for point in result.recall_curve]
        panels[1].plot(rates, [point.incident_recall for point in result.recall_curve], marker=".")
        panels[1].set(xlabel="False alarms per hour", ylabel="Incident recall", ylim=(-0.02, 1.02))
    return figure
