"""A page's thumbnails, and previews of the videos that browsers cannot play."""

import base64
import hashlib
import io
import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import av
import numpy as np
from PIL import Image

from ...data.datasets.area import Area, Box
from ...data.errors import InputError
from ...data.files.ownership import claim_only
from ...data.files.paths import relative_path
from ...data.store.fingerprint import size_and_time
from ...data.timeline import runs
from ...extract.video.indexing.index import FrameIndex
from ...extract.video.isolation.pool import with_decoders
from ...extract.video.isolation.process import DecoderProcess
from ..detection.events import Event
from .mp4 import frame_clock, mp4_writer, plays_in_browsers, read_frames
from .outputs import write_json
from .reported_video import ReportedVideo, Truth

MEDIA_VIDEOS = 50
"""Only the first videos of a page are decoded."""
PREVIEW_SECONDS = 90
_BLOCK_SECONDS = 5
_LEAD_SECONDS = 2
_PREVIEW_FPS = 8
_PREVIEW_PIXELS = 480
_PREVIEW_ENCODING = {"preset": "ultrafast", "crf": "28", "g": "16", "threads": "1"}
_STILL_PIXELS = 192
_STRIP_STILLS = 10
_EVENT_STILLS = 6
_WHOLE_STRIP_PIXELS = 2e9  # a few seconds of decoding
_BROWSER_SUFFIXES = (".mp4", ".m4v", ".mov", ".webm")

Media = dict[str, Any]
"""For viewer.js, any of: `sources`, `stills` by frame, `strip`, a preview's `stretches`, a `problem`."""


@dataclass(frozen=True, eq=False)
class _Plan:
    """What to make for a video. A file is named after what decides it, so one that exists is current."""

    reported: ReportedVideo
    still_frames: list[int]
    stretches: list[list[float]]
    record: Path
    preview: Path


def prepare_media(videos: Sequence[ReportedVideo], folder: Path, command: str, progress: bool) -> list[Media]:
    """Make what each video is shown with, on a page beside `folder`."""
    plans = {}
    for reported in videos[:MEDIA_VIDEOS]:
        with suppress(OSError):  # features may come without their video
            plans[reported] = _plan(reported, folder)
    claim_only(folder, command, [path for plan in plans.values() for path in (plan.record, plan.preview)])
    made = dict(zip(plans, with_decoders(_media, list(plans.values()), "report", progress), strict=True))
    page_folder = folder.parent.resolve()
    found = []
    for reported in videos:
        media, path = made.get(reported, {}), reported.video.path
        if "stretches" in media:
            media["sources"] = [f"{folder.name}/{plans[reported].preview.name}"]
        elif not os.path.exists(path):  # noqa: PTH110 (Path's raises where a folder is unreadable)
            media["problem"] = "The video was not found, so only its scores are shown."
        elif "stills" in media or path.suffix.lower() in _BROWSER_SUFFIXES:
            media["sources"] = _sources(path.resolve(), page_folder)
        found.append(media)
    return found


def _sources(video: Path, page_folder: Path) -> list[str]:
    """Return a video's URLs. The first survives moving the page with the videos, the last moving it alone."""
    relative = relative_path(video, page_folder)
    if relative is None:
        return [video.as_uri()]
    return [quote(os.fsencode(relative.as_posix())), video.as_uri()]


def preview_stretches(reported: ReportedVideo) -> list[list[float]]:
    """Choose the starts and ends, in seconds, of what a preview holds: at most `PREVIEW_SECONDS` in all.

    It goes first to the video's focus, then to the events' peaks, the rest of them, and the highest scores.
    """
    duration_seconds = reported.edge_seconds[-1]
    # One line for each reason to keep a block, the weakest first: score, event, an event's peak, the focus.
    ranks = np.zeros((4, int(np.ceil(duration_seconds / _BLOCK_SECONDS))))
    blocks = np.minimum(reported.edge_seconds[:-1] // _BLOCK_SECONDS, ranks.shape[1] - 1).astype(int)
    np.maximum.at(ranks[0], blocks, reported.scores.scores - reported.scores.scores.min())

    def mark(rank: int, start_frame: int, end_frame: int) -> None:
        seconds = reported.seconds_at([start_frame, end_frame]) + np.array([-_LEAD_SECONDS, _LEAD_SECONDS])
        first, last = (seconds.clip(0) // _BLOCK_SECONDS).astype(int)
        ranks[rank, first : last + 1] = 1

    parts: list[Event | Truth] = [*reported.events, *reported.truth]
    for part in parts:
        mark(1, part.start_frame, part.end_frame)
    for event in reported.strongest(_EVENT_STILLS):
        peak_frame = reported.peak(event)[0]
        mark(2, peak_frame, peak_frame)
    focus_frame = reported.peak(reported.focus)[0]
    mark(3, focus_frame, focus_frame)
    chosen = np.zeros(ranks.shape[1], bool)
    chosen[np.lexsort(ranks)[-(PREVIEW_SECONDS // _BLOCK_SECONDS) :]] = True
    return np.minimum(runs(chosen) * _BLOCK_SECONDS, duration_seconds).tolist()


def _plan(reported: ReportedVideo, folder: Path) -> _Plan:
    def named(*facts: object) -> str:
        return hashlib.sha256(ascii(facts).encode() + reported.edge_seconds.tobytes()).hexdigest()[:20]

    path = reported.video.path
    still_frames = sorted({reported.peak(p)[0] for p in (reported.focus, *reported.strongest(_EVENT_STILLS))})
    stretches = preview_stretches(reported)
    # The id keeps two rows that list one file from writing to the same place at once.
    preview = named(reported.video.id, str(path.resolve()), size_and_time(path), stretches)
    return _Plan(
        reported,
        still_frames,
        stretches,
        folder / f"{named(preview, still_frames, reported.area)}.json",
        folder / f"{preview}.mp4",
    )


def _media(plan: _Plan, process: DecoderProcess) -> Media:
    with suppress(OSError, ValueError):
        media = json.loads(plan.record.read_bytes())
        if "stretches" not in media or plan.preview.exists():
            return media
    try:
        media = _render(plan, process)
    except (InputError, OSError, av.FFmpegError) as error:
        return {"problem": f"No preview could be made: {error}."}
    write_json(plan.record, media)
    return media


def _render(plan: _Plan, process: DecoderProcess) -> Media:
    reported = plan.reported
    index = process.index(reported.video.path)
    clock = frame_clock(reported, index)
    previewed = bool(reported.damage) or not plays_in_browsers(index, clock)
    moving = _preview_frames(plan.stretches, clock) if previewed and not plan.preview.exists() else {}
    strip = _strip_frames(index, clock)
    if index.packets is None and index.frame_pixels * len(clock) > _WHOLE_STRIP_PIXELS:
        # Such a file is decoded from its start, and the strip alone is not worth going on for.
        last = max(plan.still_frames[-1], int(np.searchsorted(clock, plan.stretches[-1][1])))
        strip = [frame for frame in strip if frame <= last]
    still_frames = {*plan.still_frames, *strip}
    stills = {}
    with ExitStack() as stack:
        write = stack.enter_context(mp4_writer(plan.preview, _PREVIEW_ENCODING)) if moving else None
        wanted = np.array(sorted({*still_frames, *moving}))
        long_side = _PREVIEW_PIXELS if moving else _STILL_PIXELS
        for number, pixels in read_frames(process, index, wanted, long_side):
            if write and number in moving:
                write(pixels, *moving[number])
            if number in still_frames:
                stills[number] = _jpeg_url(_dimmed_outside(reported.area, pixels))
    media = {"stills": stills, "strip": strip + [None] * (_STRIP_STILLS - len(strip))}
    return media | {"stretches": plan.stretches} if previewed else media


def _preview_frames(stretches: list[list[float]], clock: np.ndarray) -> dict[int, tuple[float, float]]:
    """Choose a preview's frames, each with its start and end.

    A frame lasts until the next, across any gap, so the source's clock holds.
    """
    seconds = np.concatenate([[0], *(np.arange(start, end, 1 / _PREVIEW_FPS) for start, end in stretches)])
    frames = np.unique((np.searchsorted(clock, seconds, side="right") - 1).clip(0, len(clock) - 2))
    edges = [0, *clock[frames[1:]], clock[-1]]
    return {frame: (edges[at], edges[at + 1]) for at, frame in enumerate(frames.tolist())}


def _strip_frames(index: FrameIndex, clock: np.ndarray) -> list[int]:
    """Choose a frame from each equal part of the video: a keyframe if it has one, which costs the least."""
    marks = np.searchsorted(clock, np.linspace(0, clock[-1], 2 * _STRIP_STILLS + 1)).clip(0, len(clock) - 2)
    starts, frames, ends = marks[:-1:2], marks[1::2], marks[2::2]
    if table := index.packets:
        keyframes = np.flatnonzero(np.isin(table.packet_of_frame, table.group_edges))
        if len(keyframes):
            nearest = keyframes[np.abs(keyframes - frames[:, None]).argmin(axis=1)]
            frames = np.where((starts <= nearest) & (nearest < ends), nearest, frames)
    return frames.tolist()


def _dimmed_outside(area: Area, pixels: np.ndarray) -> np.ndarray:
    """Darken what was not watched of an upright frame (H, W, 3)."""
    height, width = pixels.shape[:2]

    def part(box: Box) -> tuple[slice, slice]:
        left, top, right, bottom = box
        return slice(round(top * height), round(bottom * height)), slice(
            round(left * width), round(right * width)
        )

    is_watched = np.zeros((height, width, 1), bool)
    is_watched[part(area.region)] = True
    for box in area.ignore:
        is_watched[part(box)] = False
    return np.where(is_watched, pixels, pixels // 3)


def _jpeg_url(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_STILL_PIXELS, _STILL_PIXELS))
    image.save(file, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
