"""What `detect` writes for people to look at."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ...data.errors import some_of
from ...data.files.names import result_paths
from ...data.files.ownership import claim_only
from .captions import webvtt
from .page import write_page
from .reported_video import ReportedVideo

log = logging.getLogger(__name__)

PLOTTED_VIDEOS = 200


def write_captions(subjects: Sequence[ReportedVideo], folder: Path) -> None:
    _write_each(subjects, folder, ".vtt", lambda subject: webvtt(subject.events).encode())


def write_curves(subjects: Sequence[ReportedVideo], folder: Path, threshold: float) -> None:
    from .plots import CurvePlotter  # matplotlib is slow to import

    _write_each(subjects[:PLOTTED_VIDEOS], folder, ".png", CurvePlotter(threshold).png)


def write_detection_page(
    subjects: Sequence[ReportedVideo],
    folder: Path,
    threshold: float,
    model: object,
    failed: Mapping[str, str],
    progress: bool,
) -> None:
    write_page(
        folder,
        "detect",
        subjects,
        threshold,
        progress,
        model=model,
        videos=len(subjects),
        alarmed_videos=sum(bool(subject.events) for subject in subjects),
        events=sum(len(subject.events) for subject in subjects),
        duration_seconds=sum(subject.edge_seconds[-1] for subject in subjects),
        plotted_videos=PLOTTED_VIDEOS,
        failed=failed,
        damaged={subject.video.id: subject.damage for subject in subjects if subject.damage},
    )


def _write_each(
    subjects: Sequence[ReportedVideo], folder: Path, suffix: str, content: Callable[[ReportedVideo], bytes]
) -> None:
    paths = result_paths(folder, [(subject.video.id, suffix) for subject in subjects])
    claim_only(folder, "detect", paths.values())
    failed = []
    for subject in subjects:
        path = paths[subject.video.id, suffix]
        try:  # not atomically: waiting for the disk would cost far more than making these again
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # a link in its place must not be written through
            path.write_bytes(content(subject))
        except OSError as error:
            failed.append(f"{path} ({error.strerror})")
    if failed:
        log.warning("%d files could not be written: %s", len(failed), some_of(failed))
