"""Results as text for a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...data.errors import some_of
from ..evaluation import wording
from ..evaluation.result import MAP_NAMES
from .training_summary import training as training

if TYPE_CHECKING:
    from ...data.interchange.importing import Import
    from ...data.store.comparison import Comparison
    from ...data.store.pruning import Pruning
    from ...extract.diagnosis import Diagnosis
    from ...extract.job import Extraction
    from ..demonstration.job import Demo
    from ..detection.detector import Detection
    from ..detection.events import Event
    from ..detection.job import Detections
    from ..evaluation.result import Evaluation
    from ..experiments.result import Experiment
    from ..interchange import Manifest

_VIDEOS_SHOWN = 20
_EVENTS_SHOWN = 5
_BAR_WIDTH = 20


def _name(name: str) -> str:
    """Put a user's name for a video or a class on one line."""
    from ..reports.reported_video import as_text  # it imports NumPy, which would slow `--help`

    return as_text(name)


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def extraction(result: Extraction) -> str:
    """Count what was extracted, and list the damaged videos."""
    changed = f" ({len(result.replaced)} replacing a changed video)" if result.replaced else ""
    lines = [
        f"{result.store.path}: {len(result.extracted)} extracted{changed}, "
        f"{len(result.reused)} already there, {len(result.failed)} failed, in {result.elapsed_seconds:.1f} s"
    ]
    lines += [f"  damaged: {_name(video_id)}: {damage}" for video_id, damage in result.damaged.items()]
    return "\n".join(lines)


def imported(result: Import) -> str:
    """Count what was imported."""
    return (
        f"{result.store.path}: {len(result.imported)} imported from the {result.layout} layout, "
        f"{len(result.reused)} already there, {len(result.failed)} failed, in {result.elapsed_seconds:.1f} s"
    )


def pruning(result: Pruning) -> str:
    """Say what left the store, or would."""
    verb = "would remove" if result.dry_run else "removed"
    line = (
        f"{result.store.path}: {verb} {result.superseded} superseded and {len(result.departed)} departed "
        f"videos, {result.freed_bytes / 1e6:,.1f} MB"
    )
    if result.departed:
        line += f"\n  departed: {_name(some_of(result.departed, _VIDEOS_SHOWN))}"
    return line


def manifest(result: Manifest) -> str:
    """Count a benchmark's videos and frames by split."""
    lines = [f"{result.path}: {result.benchmark}, {len(result.classes)} classes"]
    lines += [
        f"  {split}: {count:,} videos, {result.frames.get(split, 0):,} frames counted"
        for split, count in result.videos.items()
    ]
    return "\n".join([*lines, *result.notes])


def comparison(result: Comparison) -> str:
    """Say how far two stores differ, and list the videos that differ most."""
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in result.verdicts.items())
    lines = [
        f"{len(result.videos)} videos ({verdicts}): "
        f"mean cosine {result.cosine:.5f}, relative L2 {result.relative_l2:.4f}"
    ]
    if result.causes:
        causes = ", ".join(f"{cause} in {count}" for cause, count in result.causes.items())
        lines.append(f"Likely causes: {causes}. With those undone, mean cosine {result.aligned_cosine:.5f}")
    if result.only_in_store or result.only_in_other:
        lines.append(
            f"Unmatched: {len(result.only_in_store)} in the first store, "
            f"{len(result.only_in_other)} in the second"
        )
    furthest = sorted(result.videos.items(), key=lambda item: -item[1].relative_l2)[:_VIDEOS_SHOWN]
    for video_id, video in furthest:
        lines.append(
            f"  {_name(video_id)}: cosine {video.cosine:.5f}, "
            f"relative L2 {video.relative_l2:.4f}, {video.verdict}"
        )
        lines += [f"    {line}" for line in video.causes.values()]
    if len(result.videos) > _VIDEOS_SHOWN:
        lines.append("  --json lists every video")
    return "\n".join(lines)


def evaluation(result: Evaluation) -> str:
    """Show the figures, recall against false alarms, and each class."""
    heading = f"{result.videos} videos, {result.frames:,} frames, protocol {result.protocol}"
    if result.threshold is not None:
        heading += f", threshold {wording.threshold(result.threshold)}"
    if result.intervals:
        heading += "; 95% intervals in brackets"
    lines = [heading, *(_figure_line(result, figure) for figure in wording.figures(result))]
    notes = [wording.too_few_videos(result), *wording.missing_figures(result)]
    lines += [f"  {note}" for note in notes if note]
    if result.recall_at_false_alarms:
        bars = [_bar(point.incident_recall) for point in result.recall_at_false_alarms]
        table = wording.recall_table(result)
        rows = [[*row, bar] for row, bar in zip(table.rows, bars, strict=True)]
        lines += ["", *table_lines(wording.Table([*table.headings, "recall, 0 to 1"], rows, table.note))]
    if len(result.per_class) > 1:
        lines += ["", *table_lines(wording.class_table(result))]
    return "\n".join(lines)


def _figure_line(result: Evaluation, figure: wording.ShownFigure) -> str:
    line = f"  {figure.title:<24}{figure.value}"
    if figure.interval:
        line += f" ({figure.interval})"
    if figure.detail:
        line += f"  {figure.detail}"
    if figure.name in MAP_NAMES:
        values = [value for iou, value in getattr(result, figure.name).items() if iou != "avg"]
        texts = [wording.fraction(value, result.sample_sizes[figure.name]) for value in values]
        line += f"  at IoU 0.1 to 0.5: {' '.join(texts)}"
    return line


def _bar(fraction: float) -> str:
    return ("#" * round(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")


def table_lines(table: wording.Table) -> list[str]:
    """Lay out a table, with its first column to the left and the others to the right."""
    rows = [[_name(cell) for cell in row] for row in [table.headings, *table.rows]]
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for first, *others in rows:
        cells = [cell.rjust(width) for cell, width in zip(others, widths, strict=True)]
        lines.append("  " + "  ".join([first.ljust(first_width), *cells]))
    if table.note:
        lines.append(f"  {table.note}")
    return lines


def detections(result: Detections, folder: object, report: bool = True) -> str:
    """List the first events of the videos that score highest, and say where the rest is."""
    videos = list(result.videos.values())
    lines = [line for video in videos[:_VIDEOS_SHOWN] for line in _detection_lines(video)]
    if not result.trained:
        lines.append(
            "No --model: descriptions alone scored this. A model trained on your own videos can do better."
        )
    count = sum(len(video.events) for video in videos)
    noun = "event" if count == 1 else "events"
    found = f"{count} {noun} above the threshold of {result.threshold:.2f}"
    if len(videos) > 1:
        alarmed_count = sum(bool(video.events) for video in videos)
        found += f", in {alarmed_count} of {len(videos)} videos"
    files = "report.html and events.csv" if report else "events.csv"
    return "\n".join([*lines, f"{folder}: {found}; see {files}"])


def _detection_lines(video: Detection) -> list[str]:
    heading = f"{_name(video.id)}: score {video.score:.2f}"
    if not video.events:
        peak_seconds = video.timeline.seconds[video.scores.argmax(), 0]
        return [f"{heading}, no events; the peak is {video.scores.max():.2f} at {_clock(peak_seconds)}"]
    lines = [heading, *map(_event_line, video.events[:_EVENTS_SHOWN])]
    if len(video.events) > _EVENTS_SHOWN:
        lines.append(f"  and {len(video.events) - _EVENTS_SHOWN} more")
    return lines


def _event_line(event: Event) -> str:
    span = f"{_clock(event.start_seconds)}-{_clock(event.end_seconds)}"
    line = f"  {span}  {_name(event.label)}, peak {event.peak_score:.2f}"
    others = [f"{_name(name)} {share:.0%}" for name, share in event.classes.items() if name != event.label]
    if others:
        line += f" (or {', '.join(others)})"
    if event.start_time:
        line += f", at {event.start_time}"
    return line


def experiment(result: Experiment) -> str:
    """Show the tables, and say where the files are."""
    from ..experiments.tables import as_text

    return f"{as_text(result)}\n\n{result.folder}: see results.csv, table.md, table.tex and figures/"


def demo(result: Demo) -> str:
    """Join the summaries of the demo's steps, and say where their results are."""
    from ..demonstration.job import CONTENTS

    places = [f"  {result.folder / name}: {meaning}" for name, meaning in CONTENTS.items()]
    found = detections(result.detections, result.folder / "detections")
    return "\n\n".join(
        [training(result.training), evaluation(result.evaluation), found, "\n".join(["Results:", *places])]
    )


def diagnosis(result: Diagnosis) -> str:
    """List the versions, and which devices, decoders and weights work."""
    lines = [", ".join(f"{name} {version or 'not installed'}" for name, version in result.versions.items())]
    for title in ("devices", "decoders", "weights"):
        lines.append(f"{title}:")
        for name, check in getattr(result, title).items():
            verdict = "yes" if check.works else "no"
            lines.append(f"  {verdict:<5}{name}: {check.detail}")
    return "\n".join(lines)


def fields(values: dict[str, Any], indent: str = "") -> str:
    """Show nested values as indented lines, leaving out the empty ones."""
    lines = []
    for name, value in values.items():
        if value in (None, {}, []):
            continue
        label = f"{indent}{_name(str(name))}:"
        if isinstance(value, dict):
            lines.append(f"{label}\n{fields(value, indent + '  ')}")
        else:
            items = value if isinstance(value, list) else [value]
            lines.append(f"{label} {_name(', '.join(map(str, items)))}")
    return "\n".join(lines)
