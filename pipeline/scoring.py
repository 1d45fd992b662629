"""Running a head over whole videos, at full resolution and in linear time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ..data.shard import VideoFeatures
from ..data.timeline import Timeline
from ..models.heads.base import Head

_BATCH_STEPS = 8192


@dataclass(frozen=True, eq=False)
class VideoScores:
    id: str
    timeline: Timeline
    scores: np.ndarray
    """(snippets,): how anomalous each snippet is."""
    class_scores: np.ndarray | None
    """(snippets, classes), `normal` first; None from a scorer that does not name anomalies."""

    @property
    def anomaly_class_scores(self) -> np.ndarray:
        """(snippets, anomaly classes); without classes, the anomaly score as the only one."""
        return self.scores[:, None] if self.class_scores is None else self.class_scores[:, 1:]


def padded(sequences: list[Tensor], device: torch.device, multiple: int = 1) -> tuple[Tensor, Tensor]:
    """Sequences of (steps, D) to a batch (B, T, D) and its mask (B, T), on `device`. T is a `multiple`."""
    batch = pad_sequence(sequences, batch_first=True).to(device, non_blocking=True)
    if extra := -batch.shape[1] % multiple:
        batch = functional.pad(batch, (0, 0, 0, extra))
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    return batch, (torch.arange(batch.shape[1]) < lengths[:, None]).to(device, non_blocking=True)


def score_videos(head: Head, videos: Iterable[VideoFeatures], chunk_steps: int) -> Iterator[VideoScores]:
    """A snippet's score is the mean over its crops, and over the half-overlapping chunks that hold it."""
    group: list[VideoFeatures] = []
    steps = 0
    for video in videos:
        group.append(video)
        steps += video.features.shape[0] * video.features.shape[1]
        if steps >= 4 * _BATCH_STEPS:
            yield from _score_group(head, group, chunk_steps)
            group, steps = [], 0
    yield from _score_group(head, group, chunk_steps)


@torch.no_grad()
def _score_group(head: Head, videos: list[VideoFeatures], chunk_steps: int) -> list[VideoScores]:
    head.eval()
    chunks = []
    for number, video in enumerate(videos):
        last_start = max(len(video.timeline) - chunk_steps, 0)
        for start in [*range(0, last_start, chunk_steps // 2), last_start]:
            crops = torch.from_numpy(video.features[start : start + chunk_steps]).unbind(dim=1)
            chunks += [(number, start, crop) for crop in crops]
    chunks.sort(key=lambda chunk: len(chunk[2]))  # batches of like lengths need little padding

    sums: dict[int, np.ndarray] = {}  # columns: chunks seen, anomaly, classes
    while chunks:
        batch = [chunks.pop() for _ in range(min(len(chunks), max(_BATCH_STEPS // len(chunks[-1][2]), 1)))]
        scores = head(*padded([crop for _, _, crop in batch], head.device))
        anomaly = scores.anomaly[..., None]
        columns = [torch.ones_like(anomaly), anomaly, *([] if scores.classes is None else [scores.classes])]
        for (number, start, crop), values in zip(batch, torch.cat(columns, dim=2).cpu().numpy(), strict=True):
            if number not in sums:
                sums[number] = np.zeros((len(videos[number].timeline), values.shape[1]))
            sums[number][start : start + len(crop)] += values[: len(crop)]

    results = []
    for number, video in enumerate(videos):
        means = (sums[number][:, 1:] / sums[number][:, :1]).astype(np.float32)
        results.append(
            VideoScores(video.id, video.timeline, means[:, 0], means[:, 1:] if means[0, 1:].size else None)
        )
    return results
