"""Choosing the seconds of footage that a report carries with it, within one budget for all its videos."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..detection.events import Event
from .reported_video import ReportedVideo, Truth

BUDGET_SECONDS = 20 * 60
EVENT_SECONDS = 12
"""The most that one event takes before every other has had its turn."""
CONTEXT_VIDEOS = 50
"""The first videos are also shown for more than their events."""
CONTEXT_SECONDS = 3 * 60
"""The most that goes to the rest of long events and to the next highest scores."""
_LEAD_SECONDS = 2
_BEGINNING_SECONDS = 5  # of a long event's share; the rest is around its peak
_BLOCK_SECONDS = 6

Stretch = tuple[float, float]
"""A start and an end, in seconds."""
_Wish = tuple[ReportedVideo, set[int]]
"""Whole seconds of a video that are worth showing together."""


def choose_stretches(videos: Sequence[ReportedVideo]) -> dict[ReportedVideo, list[Stretch]]:
    """Share out `BUDGET_SECONDS`: to the events, strongest first, then to each video's peak, then to context.

    A video that gets nothing is left out.
    """
    chosen: dict[ReportedVideo, set[int]] = {}
    spent_seconds = _grant(_highlights(videos), chosen, BUDGET_SECONDS)
    _grant(_blocks(videos[:CONTEXT_VIDEOS]), chosen, min(BUDGET_SECONDS - spent_seconds, CONTEXT_SECONDS))
    return {video: _joined(chosen[video], video.edge_seconds[-1]) for video in videos if video in chosen}


def _grant(wishes: Iterator[_Wish], chosen: dict[ReportedVideo, set[int]], budget_seconds: int) -> int:
    """Add wishes to `chosen` until one no longer fits, and return the seconds that they took."""
    spent_seconds = 0
    for video, seconds in wishes:
        new_seconds = seconds - chosen.get(video, set())
        if spent_seconds + len(new_seconds) > budget_seconds:
            break
        spent_seconds += len(new_seconds)
        if new_seconds:
            chosen.setdefault(video, set()).update(new_seconds)
    return spent_seconds


def _highlights(videos: Sequence[ReportedVideo]) -> Iterator[_Wish]:
    for video in videos:
        if video.focus:
            yield video, _glimpse(video, video.focus)
    events = [(video, event) for video in videos for event in video.events]
    for video, event in sorted(events, key=lambda pair: -pair[1].peak_score):
        yield video, _glimpse(video, event)
    for video in videos[:CONTEXT_VIDEOS]:
        if not video.events and not video.focus:
            yield video, _around(video, video.peak_seconds(), _BLOCK_SECONDS)
        for incident in video.truth:
            yield video, _glimpse(video, incident)


def _glimpse(video: ReportedVideo, part: Event | Truth) -> set[int]:
    """Choose at most `EVENT_SECONDS`: all of a short event with its lead, or a long one's start and peak."""
    start, end = video.span_seconds(part)
    first = math.floor(start) - _LEAD_SECONDS
    past = math.ceil(end) + _LEAD_SECONDS
    if past - first <= EVENT_SECONDS:
        return _within(video, first, past)
    beginning = _within(video, first, first + _BEGINNING_SECONDS)
    return beginning | _around(video, video.peak_seconds(part), EVENT_SECONDS - _BEGINNING_SECONDS)


def _around(video: ReportedVideo, middle_seconds: float, length_seconds: int) -> set[int]:
    first = math.floor(middle_seconds) - length_seconds // 2
    return _within(video, first, first + length_seconds)


def _within(video: ReportedVideo, first: int, past: int) -> set[int]:
    return set(range(max(first, 0), min(past, math.ceil(video.edge_seconds[-1]))))


def _blocks(videos: Sequence[ReportedVideo]) -> Iterator[_Wish]:
    """Cut the videos into equal blocks, and yield those that score highest first."""
    blocks = []
    for video in videos:
        starts = np.arange(0, video.edge_seconds[-1], _BLOCK_SECONDS)
        snippets = np.searchsorted(video.edge_seconds[1:-1], starts, side="right")
        peaks = np.maximum.reduceat(video.scores.scores, snippets)
        highest = np.argsort(-peaks, kind="stable")[:BUDGET_SECONDS]  # far more than can be granted
        blocks += [(float(peaks[number]), video, int(starts[number])) for number in highest]
    for _, video, start in sorted(blocks, key=lambda block: -block[0]):
        yield video, _within(video, start, start + _BLOCK_SECONDS)


def _joined(seconds: set[int], duration_seconds: float) -> list[Stretch]:
    starts = sorted(second for second in seconds if second - 1 not in seconds)
    ends = sorted(second + 1 for second in seconds if second + 1 not in seconds)
    return [(start, min(end, float(duration_seconds))) for start, end in zip(starts, ends, strict=True)]
