"""A page's thumbnails, and the previews that let its events be watched without the original videos."""

import base64
import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image

from ...data.datasets.area import Area, Box
from ...data.errors import InputError
from ...data.files.ownership import claim_only
from ...data.store.fingerprint import size_and_time
from ...extract.video.indexing.index import FrameIndex
from ...extract.video.isolation.pool import with_decoders
from ...extract.video.isolation.process import DecoderProcess
from .indexes import Indexes
from .mp4 import Cut, frame_clock, read_frames, write_cuts
from .outputs import write_json
from .previews import CONTEXT_VIDEOS, Stretch, choose_stretches
from .reported_video import ReportedVideo
from .signature import Signature

_PREVIEW_FPS = 8
_PREVIEW_PIXELS = 640
_PREVIEW_ENCODING = {"preset": "superfast", "crf": "28", "g": "16", "threads": "1"}
_STILL_PIXELS = 160
_STILL_EVERY_SECONDS = 4  # of a preview, whose frames are decoded anyway
_STRIP_STILLS = 10
_WHOLE_STRIP_PIXELS = 2e9  # a few seconds of decoding


@dataclass(frozen=True)
class Media:
    """What a video is shown with."""

    previews: dict[Stretch, Path] = field(default_factory=dict)
    stills: list[tuple[float, str]] = field(default_factory=list)
    """Each one's time in seconds and its URL, in order of time."""
    problem: str | None = None


@dataclass(frozen=True, eq=False)
class _Plan:
    """What to make for a video. A file is named after what decides it, so one that exists is current."""

    reported: ReportedVideo
    previews: dict[Stretch, Path]
    peak_frames: list[int]
    has_strip: bool
    stills_file: Path


def prepare_media(
    signatures: Mapping[ReportedVideo, Signature],
    folder: Path,
    command: str,
    progress: bool,
    indexes: Indexes | None = None,
) -> dict[ReportedVideo, Media]:
    """Make the previews, in `folder`, and the thumbnails of the videos that the budget reaches."""
    plans: list[_Plan] = []
    for reported, stretches in choose_stretches(list(signatures)).items():
        with suppress(OSError):  # the video has just gone
            has_strip = len(plans) < CONTEXT_VIDEOS
            plans.append(_plan(reported, signatures[reported], stretches, has_strip, folder))
    claim_only(
        folder, command, [path for plan in plans for path in (plan.stills_file, *plan.previews.values())]
    )
    made = with_decoders(partial(_media, indexes=indexes), plans, "report", progress)
    return {plan.reported: media for plan, media in zip(plans, made, strict=True)}


def _plan(
    reported: ReportedVideo, signature: Signature, stretches: Sequence[Stretch], has_strip: bool, folder: Path
) -> _Plan:
    # The id keeps two rows that list one file from writing to the same place at once.
    source = (reported.video.id, signature, size_and_time(reported.video.path))
    footage = hashlib.sha256(ascii(source).encode() + reported.edge_seconds.tobytes()).digest()

    def named(*facts: object, suffix: str) -> Path:
        return folder / (hashlib.sha256(footage + ascii(facts).encode()).hexdigest()[:20] + suffix)

    peak_frames = []
    for part in (reported.focus, *reported.events):
        seconds = reported.peak_seconds(part)
        if any(start <= seconds < end for start, end in stretches):
            peak_frames.append(reported.peak(part)[0])
    previews = {stretch: named(stretch, suffix=".mp4") for stretch in stretches}
    stills_file = named(stretches, peak_frames, has_strip, reported.area, suffix=".json")
    return _Plan(reported, previews, peak_frames, has_strip, stills_file)


def _media(plan: _Plan, process: DecoderProcess, indexes: Indexes | None) -> Media:
    with suppress(OSError, ValueError):
        if all(path.exists() for path in plan.previews.values()):
            return Media(plan.previews, json.loads(plan.stills_file.read_bytes()))
    path = plan.reported.video.path
    try:
        stills = _render(plan, process, indexes.of(path, process) if indexes else process.index(path))
    except (InputError, OSError, av.FFmpegError) as error:
        return Media(problem=f"No preview could be made: {error}.")
    write_json(plan.stills_file, stills)
    return Media({stretch: path for stretch, path in plan.previews.items() if path.exists()}, stills)


def _render(plan: _Plan, process: DecoderProcess, index: FrameIndex) -> list[tuple[float, str]]:
    """Write the previews that are missing, and return the stills, from one pass over the video."""
    clock = frame_clock(plan.reported, index)
    cuts = [_preview_cut(path, stretch, clock) for stretch, path in plan.previews.items()]
    still_frames = set(plan.peak_frames)
    for cut in cuts:
        _, firsts = np.unique(cut.edge_seconds[:-1] // _STILL_EVERY_SECONDS, return_index=True)
        still_frames.update(cut.frame_numbers[firsts].tolist())
    if plan.has_strip:
        strip = _strip_frames(index, clock)
        if not index.can_seek and index.frame_pixels * len(clock) > _WHOLE_STRIP_PIXELS:
            # Such a file is decoded from its start, and the strip alone is not worth going on for.
            strip = [frame for frame in strip if frame <= cuts[-1].frame_numbers[-1]]
        still_frames.update(strip)
    missing = [cut for cut in cuts if not cut.path.exists()]
    wanted = np.unique(np.concatenate([list(still_frames), *(cut.frame_numbers for cut in missing)]))
    stills = []

    def keeping_stills() -> Iterator[tuple[int, np.ndarray]]:
        for number, pixels in read_frames(process, index, wanted, _PREVIEW_PIXELS):
            if number in still_frames:
                stills.append((round(float(clock[number]), 3), _jpeg_url(pixels, plan.reported.area)))
            yield number, pixels

    write_cuts(missing, keeping_stills(), _PREVIEW_ENCODING)
    return stills


def _preview_cut(path: Path, stretch: Stretch, clock: np.ndarray) -> Cut:
    """Choose a preview's frames. Each lasts until the next, so that the video's own clock holds."""
    start, end = stretch
    seconds = np.arange(start, end, 1 / _PREVIEW_FPS)
    frames = np.unique((np.searchsorted(clock, seconds, side="right") - 1).clip(0, len(clock) - 2))
    return Cut(path, frames, np.array([start, *clock[frames[1:]], end]))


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


def _jpeg_url(pixels: np.ndarray, area: Area) -> str:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_STILL_PIXELS, _STILL_PIXELS))
    Image.fromarray(_dimmed_outside(area, np.asarray(image))).save(file, "JPEG", quality=65, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
