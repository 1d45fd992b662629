"""An event from its start to its end, with the snapshot and the clip that are being saved of it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...data.datasets.area import Area
from ...extract.video.frame_batch import Geometry
from ...extract.video.live.messages import Packet
from ..detection.events import Event
from .disk import CLIPS, SNAPSHOTS, DiskBudget
from .event import LiveEvent, local_time, new_id
from .footage import ClipWriter, RecentPackets, save_snapshot
from .window import Window

_CURVE_POINTS = 120


@dataclass(frozen=True, eq=False)
class Moment:
    """What is kept of a snippet until its score has settled."""

    frame: np.ndarray  # (H, W, 3), as it is stored
    geometry: Geometry
    epoch: float
    """The Unix time at which the camera's clock showed zero."""
    place: tuple[str, float] | None
    """The recorder's file, and the seconds into it."""


class OpenEvent:
    """Turns a tracked event into what is announced."""

    def __init__(
        self, camera: str, found: Event, first: Moment, threshold: float, area: Area, budget: DiskBudget
    ) -> None:
        self._budget, self._epoch, self._start_seconds = budget, first.epoch, found.start_seconds
        start_time = first.epoch + found.start_seconds
        self._event = LiveEvent(
            id=new_id(camera, start_time),
            camera=camera,
            state="start",
            label=found.label,
            start_time=local_time(start_time),
            threshold=threshold,
            recording=first.place[0] if first.place else None,
            recording_seconds=round(first.place[1], 3) if first.place else None,
            region=area.region,
            ignore=area.ignore,
        )
        self._snapshot_path = budget.folder / SNAPSHOTS / f"{self._event.id}.jpg"
        self._clip = ClipWriter(budget.folder / CLIPS / f"{self._event.id}.mp4", budget)
        budget.in_use |= {self._snapshot_path, self._clip.path}
        self._peak, self._peak_score = first, -1.0
        self._saved: Moment | None = None

    def consider(self, moment: Moment, score: float) -> None:
        """Make this moment the snapshot, if it scores highest so far."""
        if score > self._peak_score:
            self._peak, self._peak_score = moment, score

    def add(self, packet: Packet) -> None:
        self._clip.add(packet)

    def start(self, found: Event, recent: RecentPackets) -> LiveEvent:
        """Save the snapshot, begin the clip with the `recent` footage, and describe the start."""
        self._save_snapshot()
        for packet in recent:
            self._clip.add(packet)
        if self._clip.start_seconds is None:
            self._clip.close()
        return self._described(found)

    def ending(self, found: Event, scores: Window, reason: str | None) -> LiveEvent:
        """Describe the end as it would be now. `scores` are the camera's latest."""
        has_clip = self._clip.start_seconds is not None
        return replace(
            self._described(found),
            state="end",
            end_time=local_time(self._epoch + found.end_seconds),
            clip_seconds=round(self._clip.duration_seconds, 3) if has_clip else None,
            reason=reason,
            scores=self._curve(scores),
        )

    def close(self) -> None:
        """Finish the clip, and replace the snapshot with that of the highest score."""
        self._clip.close()
        self._save_snapshot()
        self._budget.in_use -= {self._snapshot_path, self._clip.path}

    def _save_snapshot(self) -> None:
        peak = self._peak
        if peak is not self._saved and save_snapshot(
            peak.frame, peak.geometry, self._snapshot_path, self._budget
        ):
            self._saved = peak

    def _described(self, found: Event) -> LiveEvent:
        clip_start_seconds = self._clip.start_seconds
        return replace(
            self._event,
            label=found.label,
            peak_score=round(found.peak_score, 6),
            classes={name: round(share, 3) for name, share in found.classes.items()},
            box=found.box,
            snapshot=self._relative(self._snapshot_path) if self._saved else None,
            clip=None if clip_start_seconds is None else self._relative(self._clip.path),
            clip_start_time=None
            if clip_start_seconds is None
            else local_time(self._epoch + clip_start_seconds),
        )

    def _relative(self, path: Path) -> str:
        return path.relative_to(self._budget.folder).as_posix()

    def _curve(self, scores: Window) -> tuple[tuple[float, float], ...]:
        """Thin out the scores from the clip's start on. Each point keeps the highest of its stretch."""
        seconds = scores.seconds[:, 0]
        first_seconds = self._start_seconds if self._clip.start_seconds is None else self._clip.start_seconds
        first = int(np.searchsorted(seconds, min(first_seconds, self._start_seconds)))
        starts = np.unique(np.linspace(first, len(seconds), _CURVE_POINTS, endpoint=False).astype(int))
        highest = np.maximum.reduceat(scores.arrays["scores"], starts).astype(float)
        offsets = seconds[starts] - self._start_seconds
        return tuple(zip(offsets.round(2).tolist(), highest.round(4).tolist(), strict=True))
