"""Results as text for a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...data.errors import some_of
from ..evaluation.result import FIGURE_NAMES, MAP_NAMES

if TYPE_CHECKING:
    from ...data.interchange.importing import Import
    from ...data.store.comparison import Comparison
    from ...data.store.pruning import Pruning
    from ...extract.diagnosis import Diagnosis
    from ...extract.job import Extraction
    from ..demonstration.job import Demo
    from ..detection.job import Detections
    from ..evaluation.result import Evaluation
    from ..interchange import Manifest
    from ..training.job import Training

_VIDEOS_SHOWN = 20
_EVENTS_SHOWN = 5


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def extraction(result: Extraction) -> str:
    changed = f" ({len(result.replaced)} replacing a changed video)" if result.replaced else ""
    return (
        f"{result.store.path}: {len(result.extracted)} extracted{changed}, "
        f"{len(result.reused)} already there, {len(result.failed)} failed, in {result.elapsed_seconds:.1f} s"
    ) + "".join(f"\n  damaged: {video_id}: {damage}" for video_id, damage in result.damaged.items())


def imported(result: Import) -> str:
    return (
        f"{result.store.path}: {len(result.imported)} imported from the {result.layout} layout, "
        f"{len(result.reused)} already there, {len(result.failed)} failed, in {result.elapsed_seconds:.1f} s"
    )


def pruning(result: Pruning) -> str:
    verb = "would remove" if result.dry_run else "removed"
    line = (
        f"{result.store.path}: {verb} {result.superseded} superseded and {len(result.departed)} departed "
        f"videos, {result.freed_bytes / 1e6:,.1f} MB"
    )
    return f"{line}\n  departed: {some_of(result.departed, _VIDEOS_SHOWN)}" if result.departed else line


def manifest(result: Manifest) -> str:
    lines = [f"{result.path}: {result.benchmark}, {len(result.classes)} classes"]
    lines += [
        f"  {split}: {count:,} videos, {result.frames.get(split, 0):,} frames counted"
        for split, count in result.videos.items()
    ]
    return "\n".join([*lines, *result.notes])


def comparison(result: Comparison) -> str:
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
            f"  {video_id}: cosine {video.cosine:.5f}, relative L2 {video.relative_l2:.4f}, {video.verdict}"
        )
        lines += [f"    {line}" for line in video.causes.values()]
    return "\n".join(lines + ["  --json lists every video"] * (len(result.videos) > _VIDEOS_SHOWN))


def training(result: Training) -> str:
    outcome = result.outcome
    kept = (
        f"Kept epoch {outcome.epoch}" if outcome.epoch else "No epoch beat the untrained head, which is kept"
    )
    lines = [
        f"{result.run}: trained on {result.train_videos} videos, "
        f"selected on {result.val_videos} validation videos",
        kept,
    ]
    others = {"untrained": outcome.untrained_validation}
    if tuning := outcome.finetuning:
        if tuning.epoch:
            lines[1] = f"Kept epoch {tuning.epoch} of finetuning, with its backbone"
        else:
            lines.append(
                "Finetuning did not beat the frozen backbone on validation, so the run keeps the frozen one"
            )
        others |= (
            {"frozen": tuning.frozen_validation}
            if tuning.epoch
            else {"finetuned": tuning.finetuned_validation}
        )
    for name in ("auc", "within_video_auc", "video_auc"):
        if (value := outcome.validation[name]) is not None:
            beside = ", ".join(f"{title} {_number(figures[name])}" for title, figures in others.items())
            lines.append(f"  {FIGURE_NAMES[name]:<24}{_number(value)}  ({beside})")
    rate, hours = outcome.false_alarms_per_hour, outcome.normal_hours
    length = f"{hours:.1f} hours" if hours >= 1 else _clock(3600 * hours)
    basis = f"{rate:.3g} false alarms an hour in the {length} of normal video that set it"
    lines.append(f"  {'alarm threshold':<24}{_number(outcome.threshold)}  ({basis})")
    if hours < 1:  # new footage passes the highest of these scores about once in as much time
        lines.append(f"  That is little to go by: new footage may raise {rate + 1 / hours:,.0f} an hour.")
    return "\n".join(lines)


def evaluation(result: Evaluation) -> str:
    def row(name: str, title: str, value: float) -> str:
        interval = result.intervals.get(name)
        return f"  {title:<24}{_number(value)}" + (
            " ({:.4f} to {:.4f})".format(*interval) if interval else ""
        )

    lines = [f"{result.videos} videos, {result.frames:,} frames, protocol {result.protocol}"]
    lines[0] += "; 95% intervals in brackets" if result.intervals else ""
    lines += [
        row(name, title, v)
        for name, title in FIGURE_NAMES.items()
        if (v := getattr(result, name)) is not None
    ]
    for name, title in MAP_NAMES.items():
        if by_iou := getattr(result, name):
            steps = " ".join(_number(value) for iou, value in by_iou.items() if iou != "avg")
            lines.append(f"{row(name, title, by_iou['avg'])}  at IoU 0.1 to 0.5: {steps}")
    if not result.positive_frames:
        lines.append("  Frame figures need an `events` column.")
    if len(result.per_class) > 1:
        headings = ("videos", "AUC", "AP", "within", "video AUC", "event AP")
        lines.append(f"\n  {'class':<22}" + "".join(f"{heading:>10}" for heading in headings))
        for name, figures in result.per_class.items():
            videos, *values = vars(figures).values()
            lines.append(f"  {name:<22}{videos:>10}" + "".join(f"{_number(value):>10}" for value in values))
    return "\n".join(lines)


def detections(result: Detections, folder: object, report: bool = True) -> str:
    lines = []
    for video in list(result.videos.values())[:_VIDEOS_SHOWN]:
        lines.append(f"{video.id}: score {video.score:.2f}")
        if not video.events:
            peak_seconds = video.timeline.seconds[video.scores.argmax(), 0]
            lines[-1] += f", no events; the peak is {video.scores.max():.2f} at {_clock(peak_seconds)}"
        lines += [
            f"  {_clock(event.start_seconds)}-{_clock(event.end_seconds)}  "
            f"{event.label}, peak {event.peak_score:.2f}"
            for event in video.events[:_EVENTS_SHOWN]
        ]
        if len(video.events) > _EVENTS_SHOWN:
            lines.append(f"  and {len(video.events) - _EVENTS_SHOWN} more")
    count = sum(len(video.events) for video in result.videos.values())
    if not result.trained:
        lines.append(
            "No --model: descriptions alone scored this. A model trained on your own videos does better."
        )
    alarmed = sum(bool(video.events) for video in result.videos.values())
    found = f"{count} event{'s' * (count != 1)} above the threshold of {result.threshold:.2f}"
    found += f", in {alarmed} of {len(result.videos)} videos" * (len(result.videos) > 1)
    files = "report.html and events.csv" if report else "events.csv"
    return "\n".join([*lines, f"{folder}: {found}; see {files}"])


def demo(result: Demo) -> str:
    from ..demonstration.job import CONTENTS

    places = [f"  {result.folder / name}: {meaning}" for name, meaning in CONTENTS.items()]
    found = detections(result.detections, result.folder / "detections")
    return "\n\n".join(
        [training(result.training), evaluation(result.evaluation), found, "\n".join(["Results:", *places])]
    )


def diagnosis(result: Diagnosis) -> str:
    lines = [", ".join(f"{name} {version or 'not installed'}" for name, version in result.versions.items())]
    for title in ("devices", "decoders", "weights"):
        lines.append(f"{title}:")
        lines += [
            f"  {'yes' if check.works else 'no ':<5}{name}: {check.detail}"
            for name, check in getattr(result, title).items()
        ]
    return "\n".join(lines)


def fields(values: dict[str, Any], indent: str = "") -> str:
    lines = []
    for name, value in values.items():
        if isinstance(value, dict) and value:
            lines.append(f"{indent}{name}:\n{fields(value, indent + '  ')}")
        elif value is not None and value != {} and value != []:
            lines.append(
                f"{indent}{name}: {', '.join(map(str, value)) if isinstance(value, list) else value}"
            )
    return "\n".join(lines)
