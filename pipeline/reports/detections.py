"""What `detect` writes for people to look at."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ...data.errors import some_of
from ...data.files.atomic import PathLike
from ...data.files.names import result_paths
from ...data.files.ownership import claim_only
from ..detection.events import EventConfig
from .captions import webvtt
from .clips import Clips
from .indexes import Indexes
from .ladder import build_ladder
from .media import prepare_media
from .page import MEDIA_FOLDER, PAGE_VIDEOS, write_page
from .reported_video import ReportedVideo
from .signature import signatures_of
from .viewer_data import viewer_data

log = logging.getLogger(__name__)

PLOTTED_VIDEOS = 200


def write_captions(videos: Sequence[ReportedVideo], folder: Path) -> None:
    """Write each video's events as `folder/<id>.vtt`."""
    _write_each(videos, folder, ".vtt", lambda reported: webvtt(reported.events).encode())


def write_curves(videos: Sequence[ReportedVideo], folder: Path, threshold: float) -> None:
    """Plot the scores of the first videos, each as `folder/<id>.png`."""
    from .plots import CurvePlotter  # matplotlib is slow to import

    _write_each(videos[:PLOTTED_VIDEOS], folder, ".png", CurvePlotter(threshold).png)


def write_detection_page(
    videos: Sequence[ReportedVideo],
    folder: Path,
    classes: Sequence[str],
    config: EventConfig,
    threshold: float,
    *,
    model: PathLike | None,
    failed: Mapping[str, str],
    clips: Clips,
    indexes: Indexes | None = None,
    progress: bool,
) -> None:
    """Write the report of `detect` into `folder`. `classes` and `config` are the scorer's."""
    # A brief event in a long video gives it a low score of its own, and must not push it off the page.
    by_peak = sorted(videos, key=lambda reported: -reported.scores.scores.max())
    kept = set(by_peak[:PAGE_VIDEOS])
    listed = [reported for reported in videos if reported in kept]
    signatures = signatures_of(by_peak[:PAGE_VIDEOS])
    media = prepare_media(signatures, folder / MEDIA_FOLDER, "detect", progress, indexes)
    ladder = build_ladder(listed, classes, config, threshold)
    write_page(
        folder,
        "detect",
        viewer_data(listed, folder, classes, threshold, ladder, signatures, media, clips),
        model=model,
        videos=len(videos),
        alarmed_videos=sum(bool(reported.events) for reported in videos),
        events=sum(len(reported.events) for reported in videos),
        duration_seconds=sum(reported.edge_seconds[-1] for reported in videos),
        failed=failed,
        damaged={reported.video.id: reported.damage for reported in videos if reported.damage},
    )


def _write_each(
    videos: Sequence[ReportedVideo], folder: Path, suffix: str, content: Callable[[ReportedVideo], bytes]
) -> None:
    paths = result_paths(folder, [(reported.video.id, suffix) for reported in videos])
    claim_only(folder, "detect", paths.values())
    failed = []
    for reported in videos:
        path = paths[reported.video.id, suffix]
        try:  # not atomically: waiting for the disk would cost far more than making these again
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # a link in its place must not be written through
            path.write_bytes(content(reported))
        except OSError as error:
            failed.append(f"{path} ({error.strerror})")
    if failed:
        log.warning("%d files could not be written: %s", len(failed), some_of(failed))
