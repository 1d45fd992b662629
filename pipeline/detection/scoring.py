"""Running a head over whole videos, at full resolution and in linear time."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...data.store.shard import VideoFeatures
from ...models.heads.base import Head
from ..video_scores import VideoScores

_GPU_BATCH_STEPS = 8192
_CPU_BATCH_STEPS = 2048  # a larger batch is no quicker there, and takes hundreds of megabytes more
_OUTPUTS = ("anomaly", "classes", "attention", "clusters")


def padded(sequences: list[Tensor], device: torch.device, steps: int = 0) -> tuple[Tensor, Tensor]:
    """Sequences of (steps, D) to a batch (B, T, D) and its mask (B, T) on `device`. T is at least `steps`."""
    batch = pad_sequence(sequences, batch_first=True).to(device, non_blocking=True)
    if (extra := steps - batch.shape[1]) > 0:
        batch = functional.pad(batch, (0, 0, 0, extra))
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    return batch, (torch.arange(batch.shape[1]) < lengths[:, None]).to(device, non_blocking=True)


def score_videos(head: Head, videos: Iterable[VideoFeatures], chunk_steps: int) -> Iterator[VideoScores]:
    """A snippet's score is the mean over its crops, and over the half-overlapping chunks that hold it."""
    batch_steps = _CPU_BATCH_STEPS if head.device.type == "cpu" else _GPU_BATCH_STEPS
    group: list[VideoFeatures] = []
    steps = 0
    for video in videos:
        group.append(video)
        steps += video.features.shape[0] * video.features.shape[1]
        if steps >= 4 * batch_steps:
            yield from _score_group(head, group, chunk_steps, batch_steps)
            group, steps = [], 0
    yield from _score_group(head, group, chunk_steps, batch_steps)


@torch.no_grad()
def _score_group(
    head: Head, videos: list[VideoFeatures], chunk_steps: int, batch_steps: int
) -> list[VideoScores]:
    head.eval()
    chunks = []
    for number, video in enumerate(videos):
        last_start = max(len(video.timeline) - chunk_steps, 0)
        for start in [*range(0, last_start, chunk_steps // 2), last_start]:
            crops = torch.from_numpy(video.features[start : start + chunk_steps]).unbind(dim=1)
            chunks += [(number, start, crop) for crop in crops]
    chunks.sort(key=lambda chunk: len(chunk[2]))  # batches of like lengths need little padding

    seen = [np.zeros(len(video.timeline)) for video in videos]
    sums: list[dict[str, np.ndarray]] = [{} for _ in videos]
    while chunks:
        batch = [chunks.pop() for _ in range(min(len(chunks), max(batch_steps // len(chunks[-1][2]), 1)))]
        scores = head(*padded([crop for _, _, crop in batch], head.device))
        outputs = {
            name: tensor.cpu().numpy() for name in _OUTPUTS if (tensor := getattr(scores, name)) is not None
        }
        for row, (number, start, crop) in enumerate(batch):
            own = slice(start, start + len(crop))
            seen[number][own] += 1
            for name, values in outputs.items():
                if name not in sums[number]:
                    sums[number][name] = np.zeros((len(seen[number]), *values.shape[2:]))
                sums[number][name][own] += values[row, : len(crop)]

    results = []
    for video, counts, own_sums in zip(videos, seen, sums, strict=True):
        means = {name: (values.T / counts).T.astype(np.float32) for name, values in own_sums.items()}
        results.append(
            VideoScores(
                video.id,
                video.timeline,
                means["anomaly"],
                means.get("classes"),
                attention=means["attention"] / means["attention"].sum() if "attention" in means else None,
                clusters=(means["clusters"] > 0.5).astype(int) if "clusters" in means else None,
            )
        )
    return results
