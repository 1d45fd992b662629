"""Sharing videos among workers, so that each has about as much to do."""

import heapq
import re
from collections.abc import Sequence

from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.store.fingerprint import size_and_time


def size_bytes(video: Video) -> int:
    """Return a video's size on the disk, or 0 if it is missing."""
    try:
        return size_and_time(video.path)[0]
    except OSError:
        return 0


def lengths(videos: Sequence[Video]) -> list[int]:
    """Estimate each video's length: in frames if the dataset states them all, and else in bytes."""
    if all(video.frame_count for video in videos):
        return [video.frame_count or 0 for video in videos]
    return [size_bytes(video) + 1 for video in videos]


def balanced_parts(videos: Sequence[Video], count: int) -> list[list[Video]]:
    """Divide videos into `count` parts of about equal length, in the same way on every machine.

    The longest video goes first, each to the part that has least.
    """
    parts: list[list[Video]] = [[] for _ in range(count)]
    loads = [(0, number) for number in range(count)]
    measured = zip(lengths(videos), videos, strict=True)
    for length, video in sorted(measured, key=lambda pair: (-pair[0], pair[1].id)):
        load, number = loads[0]
        parts[number].append(video)
        heapq.heapreplace(loads, (load + length, number))
    return parts


def parse_part(text: str) -> tuple[int, int]:
    """Read `I/N` as a number below N, and N. Part N is part 0, so job arrays may count from 0 or 1."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    number, count = map(int, match.groups()) if match else (0, 0)
    if count == 0 or number > count:
        raise InputError(f"the part is '{text}'; write I/N, with I from 1 to N or from 0 to N - 1")
    return number % count, count


def part_of(videos: Sequence[Video], text: str) -> list[Video]:
    """Return the videos of the part that `text` names."""
    number, count = parse_part(text)
    return balanced_parts(videos, count)[number]
