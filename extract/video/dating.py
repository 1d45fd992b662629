"""Giving videos the wall-clock time at which they began."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ...data.datasets.start_times import time_in_name, time_in_tags
from ...data.datasets.video import Video
from ...data.errors import InputError
from .isolation.pool import with_decoders
from .isolation.process import DecoderProcess


def with_start_times(videos: Sequence[Video]) -> list[Video]:
    """Fill in each missing `start_time` from the file's name, or else from its tags.

    The name comes first because a tag often gives the time of an export.
    """
    return with_decoders(_with_start_time, videos, "read tags", progress=False)


def _with_start_time(video: Video, process: DecoderProcess) -> Video:
    start_time = video.start_time or time_in_name(video.path.absolute())
    with suppress(InputError, OSError):  # features may come without their video
        if start_time is None and video.path.is_file():
            start_time = time_in_tags(process.tags(video.path))
    return replace(video, start_time=start_time)
