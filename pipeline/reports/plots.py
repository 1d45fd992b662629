"""A video's score curve as a PNG."""

import io
import warnings
from datetime import timedelta

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.ticker import MaxNLocator
from PIL import Image

from .reported_video import ReportedVideo, as_text

_STEPS = 900  # about one to a pixel
_NAMED_EVENTS = 8
_TITLE_CHARACTERS = 60
_FALLBACK_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei")
_SCORE, _EVENT, _TRUTH, _INK = "#2563eb", "#e11d48", "#059669", "#475569"  # as in report.css


class CurvePlotter:
    """Draws what all plots share once, since laying out axes and a legend costs more than a curve."""

    def __init__(self, threshold: float) -> None:
        figure = Figure((10, 2.8), dpi=100)
        self._canvas = FigureCanvasAgg(figure)
        axes = self._axes = figure.add_axes((0.045, 0.12, 0.925, 0.73), ylim=(-0.08, 1.12), xticks=[])
        axes.set_yticks([0, 0.5, 1])
        axes.tick_params(length=0, labelsize=9, colors=_INK)
        axes.grid(color="#e2e8f0")
        axes.spines[:].set_visible(False)
        (self._curve,) = axes.plot([], [], color=_SCORE, lw=1.4, drawstyle="steps-post", label="score")
        axes.axhline(threshold, color=_INK, lw=1, ls="--", label=f"threshold {threshold:.2f}")
        self._events = PolyCollection([], facecolor=_EVENT, alpha=0.16, label="event")
        self._truth = PolyCollection([], facecolor=_TRUTH, label="ground truth")
        axes.add_collection(self._events, autolim=False)
        axes.add_collection(self._truth, autolim=False)
        figure.legend(
            loc="center right",
            bbox_to_anchor=(0.975, 0.92),
            ncols=4,
            frameon=False,
            fontsize=8,
            columnspacing=1.2,
        )
        fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in get_font_names())]
        self._text = axes.text(0, 0, "", family=fonts, parse_math=False, usetex=False)
        self._canvas.draw()
        self._background = self._canvas.copy_from_bbox(figure.bbox)

    def png(self, reported: ReportedVideo) -> bytes:
        """Draw a video's scores, events and ground truth, and return the PNG file's bytes."""
        axes, duration_seconds = self._axes, reported.edge_seconds[-1]
        self._canvas.restore_region(self._background)
        axes.set_xlim(0, duration_seconds)
        steps = reported.steps(_STEPS)
        peaks = np.maximum.reduceat(reported.scores.scores, steps)
        self._curve.set_data(reported.edge_seconds[[*steps, -1]], np.append(peaks, peaks[-1]))
        for boxes, parts, low, high in (
            (self._events, reported.events, 0, 1),
            (self._truth, reported.truth, -0.07, -0.025),
        ):
            spans = np.reshape([reported.span_seconds(part) for part in parts], (-1, 2))
            spans[:, 1] = np.maximum(spans[:, 1], spans[:, 0] + 2 * duration_seconds / _STEPS)
            boxes.set_verts([[(a, low), (a, high), (b, high), (b, low)] for a, b in spans])
            axes.draw_artist(boxes)
        axes.draw_artist(self._curve)
        self._label(reported)
        file = io.BytesIO()
        Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB").save(
            file, "PNG", compress_level=1
        )
        return file.getvalue()

    def _label(self, reported: ReportedVideo) -> None:
        duration_seconds = reported.edge_seconds[-1]
        title = reported.video.id
        self._write(
            title if len(title) <= _TITLE_CHARACTERS else f"…{title[-_TITLE_CHARACTERS:]}", 0, 1.2, 10
        )
        unit_seconds = 1
        if duration_seconds > 4 * 3600:
            unit_seconds = 3600
        elif duration_seconds > 4 * 60:
            unit_seconds = 60
        locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=True)
        ticks = np.array(locator.tick_values(0, duration_seconds / unit_seconds)) * unit_seconds
        for seconds in ticks[ticks <= duration_seconds]:
            clock = f"{seconds:g} s" if unit_seconds == 1 else str(timedelta(seconds=round(seconds)))
            self._write(clock, seconds, -0.19, 9, ha="center")
        taken: list[float] = []
        for event in reported.strongest(_NAMED_EVENTS):
            middle = np.clip((event.start_seconds + event.end_seconds) / 2 / duration_seconds, 0.04, 0.96)
            if all(abs(middle - other) > 0.1 for other in taken):
                taken.append(middle)
                self._write(event.label, middle * duration_seconds, 1.04, 8, _EVENT, "center")

    def _write(self, text: str, x: float, y: float, size: int, colour: str = _INK, ha: str = "left") -> None:
        self._text.set(text=as_text(text), x=x, y=y, fontsize=size, color=colour, ha=ha)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # a box is drawn in its place
            self._axes.draw_artist(self._text)
