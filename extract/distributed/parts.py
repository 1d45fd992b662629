"""Sharing videos among workers, so that each has about as much to do."""

import heapq
import re
from collections.abc import Sequence

from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.store.fingerprint import size_and_time


def size_bytes(video: Video) -> int:
    try:
        return size_and_time(video.path)[0]
    except OSError:
        return 0


def lengths(videos: Sequence[Video]) -> list[int]:
    """In frames if the dataset states them all; else file size, which costs nothing to learn."""
    if all(video.frame_count for video in videos):
        return [video.frame_count or 0 for video in videos]
    return [size_bytes(video) + 1 for video in videos]


def balanced_parts(videos: Sequence[Video], count: int) -> list[list[Video]]:
    """The longest video goes first, each to the part that has least. Every machine gets the same parts."""
    parts: list[list[Video]] = [[] for _ in range(count)]
    loads = [(0, number) for number in range(count)]
    for length, video in sorted(
        zip(lengths(videos), videos, strict=True), key=lambda pair: (-pair[0], pair[1].id)
    ):
        load, number = loads[0]
        parts[number].append(video)
        heapq.heapreplace(loads, (load + length, number))
    return parts


def parse_part(text: str) -> tuple[int, int]:
    """`I/N` as a number below N, and N. Part N is part 0, so that arrays may count from either 0 or 1."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 0 < int(match[2]) >= int(match[1]):
        raise InputError(f"the part is '{text}'; write I/N, with I from 1 to N or from 0 to N - 1")
    return int(match[1]) % int(match[2]), int(match[2])


def part_of(videos: Sequence[Video], text: str) -> list[Video]:
    number, count = parse_part(text)
    return balanced_parts(videos, count)[number]
