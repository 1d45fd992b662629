"""Events cut out as videos of their own."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import av
import numpy as np

from ...data.errors import InputError, some_of
from ...data.files.names import result_paths
from ...data.files.ownership import claim_only
from ...extract.video.isolation.pool import with_decoders
from ...extract.video.isolation.process import DecoderProcess
from ..detection.events import Event
from .indexes import Indexes
from .mp4 import Cut, frame_clock, read_frames, write_cuts
from .reported_video import ReportedVideo

log = logging.getLogger(__name__)

_ENCODING = {"preset": "veryfast", "crf": "20"}
Clips = dict[ReportedVideo, dict[Event, Path]]
"""Where each event of each video is cut out to."""


def write_clips(
    videos: Sequence[ReportedVideo], folder: Path, progress: bool, indexes: Indexes | None = None
) -> Clips:
    """Write each event as `folder/<id>.<start frame>-<end frame>.mp4`, encoded anew to start on its frame."""
    videos = [reported for reported in videos if reported.events]
    names = [(reported.video.id, _suffix(event)) for reported in videos for event in reported.events]
    paths = result_paths(folder, names)
    clips = {}
    for reported in videos:
        clips[reported] = {event: paths[reported.video.id, _suffix(event)] for event in reported.events}
    claim_only(folder, "detect", [])  # a clip of the same name may be of a video that has since changed
    claim_only(folder, "detect", paths.values())
    cut = partial(_cut, clips=clips, indexes=indexes or Indexes())
    problems = with_decoders(cut, videos, "cut clips", progress)
    failed = [f"{reported.video.id} ({why})" for reported, why in zip(videos, problems, strict=True) if why]
    if failed:
        log.warning("%d videos lack clips: %s", len(failed), some_of(failed))
    return clips


def _suffix(event: Event) -> str:
    return f".{event.start_frame}-{event.end_frame}.mp4"


def _cut(reported: ReportedVideo, process: DecoderProcess, clips: Clips, indexes: Indexes) -> str | None:
    """Write a video's clips and return any problem."""
    try:
        index = indexes.of(reported.video.path, process)
        clock = frame_clock(reported, index)
        cuts = []
        for event, path in clips[reported].items():
            start, end = event.start_frame, event.end_frame
            cuts.append(Cut(path, np.arange(start, end), clock[start : end + 1]))
        wanted = np.unique(np.concatenate([cut.frame_numbers for cut in cuts]))
        unreached = write_cuts(cuts, read_frames(process, index, wanted), _ENCODING)
    except (InputError, OSError, av.FFmpegError) as error:
        return str(error)
    return "it is shorter than its features" if unreached else None
