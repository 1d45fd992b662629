"""Events cut out as videos of their own."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np

from ...data.errors import InputError, some_of
from ...data.files.names import result_paths
from ...data.files.ownership import claim_only
from ...extract.video.isolation.pool import with_decoders
from ...extract.video.isolation.process import DecoderProcess
from ..detection.events import Event
from .mp4 import frame_clock, mp4_writer, read_frames
from .reported_video import ReportedVideo

log = logging.getLogger(__name__)

_ENCODING = {"preset": "veryfast", "crf": "20"}
Cuts = dict[tuple[int, int], Path]
"""Where each range of frames goes. Events of two classes may share one."""


def write_clips(videos: Sequence[ReportedVideo], folder: Path, progress: bool) -> None:
    """Write each event as `folder/<id>.<start frame>-<end frame>.mp4`, encoded anew to start on its frame."""
    videos = [reported for reported in videos if reported.events]
    clips = [(reported.video.id, _suffix(event)) for reported in videos for event in reported.events]
    paths = result_paths(folder, clips)
    jobs = []
    for reported in videos:
        cuts = {(e.start_frame, e.end_frame): paths[reported.video.id, _suffix(e)] for e in reported.events}
        jobs.append((reported, cuts))
    claim_only(folder, "detect", [])  # a clip of the same name may be of a video that has since changed
    claim_only(folder, "detect", paths.values())
    problems = with_decoders(_cut, jobs, "cut clips", progress)
    failed = [f"{reported.video.id} ({why})" for reported, why in zip(videos, problems, strict=True) if why]
    if failed:
        log.warning("%d videos lack clips: %s", len(failed), some_of(failed))


def _suffix(event: Event) -> str:
    return f".{event.start_frame}-{event.end_frame}.mp4"


def _cut(job: tuple[ReportedVideo, Cuts], process: DecoderProcess) -> str | None:
    """Write a video's clips and return any problem. It takes one pass, as some files cannot seek."""
    reported, cuts = job
    waiting = sorted(cuts, reverse=True)
    writers = {}
    try:
        index = process.index(reported.video.path)
        clock = frame_clock(reported, index)
        wanted = np.unique(np.concatenate([np.arange(*frames) for frames in cuts]))
        with ExitStack() as unfinished:
            for number, pixels in read_frames(process, index, wanted):
                while waiting and waiting[-1][0] == number:
                    frames = waiting.pop()
                    own = unfinished.enter_context(ExitStack())  # so that this file can be closed alone
                    writers[frames] = own, own.enter_context(mp4_writer(cuts[frames], _ENCODING))
                for (start, end), (own, write) in list(writers.items()):
                    write(pixels, clock[number] - clock[start], clock[number + 1] - clock[start])
                    if number == end - 1:
                        own.close()
                        del writers[start, end]
    except (InputError, OSError, av.FFmpegError) as error:
        return str(error)
    return "it is shorter than its features" if waiting else None
