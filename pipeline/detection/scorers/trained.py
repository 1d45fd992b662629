"""Running a head over whole videos, at full resolution and in linear time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ....data.timeline import Timeline
from ....models.heads.base import Head
from ..events import EventConfig
from ..video_scores import VideoScores
from .base import Cues, Scorer, Snippets

LIVE_STEPS = 32
"""How many of a live camera's snippets a head sees. It runs for each, so whole chunks cost too much."""
_GPU_BATCH_STEPS = 8192
_CPU_BATCH_STEPS = 2048  # a larger batch is no quicker there, and takes hundreds of megabytes more
_BATCHES_SORTED_TOGETHER = 4
_OUTPUTS = ("anomaly", "classes", "attention", "clusters")


class _Unnamed(NamedTuple):
    id: str
    features: np.ndarray
    timeline: Timeline
    motion: None = None


class HeadScorer(Scorer):
    """Scores with a head, which reads a long video in chunks of `chunk_steps`.

    With `best_crop`, a snippet takes the scores of its most anomalous crop instead of their mean.
    """

    def __init__(
        self,
        head: Head,
        classes: list[str],
        chunk_steps: int,
        threshold: float,
        event_config: EventConfig,
        *,
        best_crop: bool = False,
    ) -> None:
        super().__init__(classes, head.inputs.dim, threshold, event_config)
        self._head, self._chunk_steps, self._best_crop = head, chunk_steps, best_crop

    def score_cues(self, cues: Cues, timeline: Timeline) -> VideoScores:
        return next(self.score_videos([_Unnamed("", cues["features"], timeline)]))

    def score_videos(self, videos: Iterable[Snippets]) -> Iterator[VideoScores]:
        return score_videos(self._head, videos, self._chunk_steps, best_crop=self._best_crop)

    def for_camera(self, name: str) -> Scorer:
        return _LatestSteps(self)

    def settings(self) -> dict[str, Any]:
        return {"kind": "trained", "best_crop": self._best_crop, **super().settings()}


class _LatestSteps(Scorer):
    """Runs a head over a camera's last few snippets only, and keeps its earlier scores."""

    def __init__(self, head: HeadScorer) -> None:
        super().__init__(head.classes, head.dim, head.threshold, head.event_config)
        self._head = head
        self._earlier: VideoScores | None = None

    def score_cues(self, cues: Cues, timeline: Timeline) -> VideoScores:
        count, earlier = len(timeline), self._earlier
        if earlier is None or count <= LIVE_STEPS:
            self._earlier = self._head.score_cues(cues, timeline)
            return self._earlier
        last = Timeline(timeline.frames[-LIVE_STEPS:], timeline.seconds[-LIVE_STEPS:])
        latest = self._head.score(cues["features"][-LIVE_STEPS:], last)
        revised_count = LIVE_STEPS // 2  # the others have too little before them

        def joined(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.concatenate([old[1 - count :][: count - revised_count], new[-revised_count:]])

        class_scores = None
        if earlier.class_scores is not None and latest.class_scores is not None:
            class_scores = joined(earlier.class_scores, latest.class_scores)
        self._earlier = VideoScores("", timeline, joined(earlier.scores, latest.scores), class_scores)
        return self._earlier


def padded(sequences: list[Tensor], device: torch.device, steps: int = 0) -> tuple[Tensor, Tensor]:
    """Pad sequences of (steps, D) to a batch (B, T, D), T at least `steps`, and give its mask (B, T)."""
    batch = pad_sequence(sequences, batch_first=True).to(device, non_blocking=True)
    if (extra := steps - batch.shape[1]) > 0:
        batch = functional.pad(batch, (0, 0, 0, extra))
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    return batch, (torch.arange(batch.shape[1]) < lengths[:, None]).to(device, non_blocking=True)


def score_videos(
    head: Head, videos: Iterable[Snippets], chunk_steps: int, *, best_crop: bool = False
) -> Iterator[VideoScores]:
    """Score videos in order, several to a batch. A snippet gets the mean of the chunks that hold it."""
    batch_steps = _CPU_BATCH_STEPS if head.device.type == "cpu" else _GPU_BATCH_STEPS
    group: list[_Totals] = []
    steps = 0
    for video in videos:
        group.append(_Totals(video, best_crop))
        steps += video.features.shape[0] * video.features.shape[1]
        if steps >= _BATCHES_SORTED_TOGETHER * batch_steps:
            yield from _score_group(head, group, chunk_steps, batch_steps)
            group, steps = [], 0
    yield from _score_group(head, group, chunk_steps, batch_steps)


class _Totals:
    """The sums of a head's outputs over one video's chunks: for each crop apart, or for all together."""

    def __init__(self, video: Snippets, by_crop: bool) -> None:
        self.video = video
        snippet_count, crop_count, _ = video.features.shape
        self._by_crop = by_crop
        self._counts = np.zeros((snippet_count, crop_count if by_crop else 1))
        self._sums: dict[str, np.ndarray] = {}

    def add(self, snippets: slice, crop: int, outputs: dict[str, np.ndarray]) -> None:
        column = crop if self._by_crop else 0
        self._counts[snippets, column] += 1
        for name, values in outputs.items():
            if name not in self._sums:
                self._sums[name] = np.zeros((*self._counts.shape, *values.shape[1:]))
            self._sums[name][snippets, column] += values

    def scores(self) -> VideoScores:
        chosen = np.arange(len(self._counts)), self._sums["anomaly"].argmax(axis=1)
        means = {
            name: (sums[chosen].T / self._counts[chosen]).T.astype(np.float32)
            for name, sums in self._sums.items()
        }
        attention, clusters = means.get("attention"), means.get("clusters")
        return VideoScores(
            self.video.id,
            self.video.timeline,
            means["anomaly"],
            means.get("classes"),
            attention=None if attention is None else attention / attention.sum(),
            clusters=None if clusters is None else (clusters > 0.5).astype(int),
        )


@dataclass(frozen=True, eq=False)
class _Chunk:
    totals: _Totals
    start: int
    crop: int
    features: Tensor  # (steps, D)


def _chunks(totals: _Totals, chunk_steps: int) -> Iterator[_Chunk]:
    """Cut each crop of a video into chunks that overlap by half."""
    features = totals.video.features
    last_start = max(len(features) - chunk_steps, 0)
    for start in [*range(0, last_start, chunk_steps // 2), last_start]:
        crops = torch.as_tensor(features[start : start + chunk_steps], dtype=torch.float32).unbind(dim=1)
        for crop, own in enumerate(crops):
            yield _Chunk(totals, start, crop, own)


@torch.no_grad()
def _score_group(head: Head, group: list[_Totals], chunk_steps: int, batch_steps: int) -> list[VideoScores]:
    head.eval()
    chunks = [chunk for totals in group for chunk in _chunks(totals, chunk_steps)]
    chunks.sort(key=lambda chunk: len(chunk.features))  # batches of like lengths need little padding
    while chunks:
        batch_size = max(batch_steps // len(chunks[-1].features), 1)
        batch = [chunks.pop() for _ in range(min(batch_size, len(chunks)))]
        scores = head(*padded([chunk.features for chunk in batch], head.device))
        tensors = {name: getattr(scores, name) for name in _OUTPUTS}
        outputs = {name: tensor.cpu().numpy() for name, tensor in tensors.items() if tensor is not None}
        for number, chunk in enumerate(batch):
            steps = len(chunk.features)
            own = {name: values[number, :steps] for name, values in outputs.items()}
            chunk.totals.add(slice(chunk.start, chunk.start + steps), chunk.crop, own)
    return [totals.scores() for totals in group]
