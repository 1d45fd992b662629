"""Training batches, read from the store. Each crop of each video is a sample."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...data.datasets.video import Video
from ...data.store.store import Store
from ...extract.threads import core_count
from ...models.heads.sharing import Share
from ..detection.scorers.trained import padded
from .ranks import Ranks
from .stage import Batch, balanced_batches, batches_per_epoch, label_rows

_MAX_READERS = 8
_DEFAULT_CACHE_BYTES = 2e9
_OVERVIEW_VIDEOS = 128


def pool(features: np.ndarray, steps: int) -> np.ndarray:
    """(snippets, ...) to at most (steps, ...), by averaging near-equal runs of snippets."""
    if len(features) <= steps:
        return features
    edges = np.arange(steps + 1) * len(features) // steps
    sizes = np.diff(edges).astype(features.dtype).reshape(-1, *[1] * (features.ndim - 1))
    return np.add.reduceat(features, edges[:-1]) / sizes


class Samples:
    """Videos stay on the device while the cache has room; the rest are read again for each use."""

    def __init__(
        self,
        store: Store,
        videos: Sequence[Video],
        classes: list[str],
        max_steps: int,
        device: torch.device,
        cache_gb: float | None,
    ) -> None:
        """Unset, the cache is 2 GB of main memory, or half of what a GPU has free."""
        if cache_gb is not None:
            cache_bytes = cache_gb * 1e9
        else:
            cache_bytes = (
                torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else _DEFAULT_CACHE_BYTES
            )
        self._store, self._videos, self._max_steps, self._device = store, videos, max_steps, device
        self._labels = label_rows(videos, classes)
        self._cache: dict[int, Tensor] = {}
        for number in range(len(videos)):
            crops = self._read(number)
            cache_bytes -= crops.nbytes
            if cache_bytes < 0:
                break
            self._cache[number] = crops.to(device)

    def overview(self) -> tuple[Tensor, Tensor]:
        """Features (B, T, D) and mask (B, T) of the first crops of videos spread over the whole set."""
        numbers = np.unique(np.linspace(0, len(self._videos) - 1, _OVERVIEW_VIDEOS).astype(int))
        features, mask, _ = self._batch(numbers * self._store.crops, Ranks().share(len(numbers))).inputs
        return features, mask

    def _read(self, number: int) -> Tensor:
        """(crops, steps, dim)."""
        pooled = pool(self._store[self._videos[number].id].features, self._max_steps)
        return torch.from_numpy(pooled).transpose(0, 1).contiguous()

    def batch_count(self, batch_size: int) -> int:
        return batches_per_epoch(len(self._videos) * self._store.crops, batch_size)

    def epoch(
        self, batch_size: int, random: np.random.Generator, skipped: int, ranks: Ranks
    ) -> Generator[Batch]:
        """The inputs are features (B, T, D), mask (B, T) and labels (B, C + 1)."""
        is_normal = self._labels[:, 0].bool().numpy().repeat(self._store.crops)
        batches = balanced_batches(is_normal, batch_size, random)
        batch = partial(self._batch, share=ranks.share(batches.shape[1]))
        if len(self._cache) == len(self._videos):
            yield from map(batch, batches[skipped:])
            return
        reader_count = min(core_count(), _MAX_READERS)
        with ThreadPoolExecutor(reader_count) as readers:
            ahead: deque[Future[Batch]] = deque()
            for samples in batches[skipped:]:
                ahead.append(readers.submit(batch, samples))
                if len(ahead) > reader_count:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _batch(self, samples: np.ndarray, share: Share) -> Batch:
        numbers, crops = np.divmod(samples, self._store.crops)
        video_ids = [self._videos[number].id for number in numbers.tolist()]
        steps = min(
            max(self._store.entries[video_id].snippet_count for video_id in video_ids), self._max_steps
        )
        if self._device.type == "cuda":  # each shape needs a CUDA graph of its own
            steps += -steps % 32
        own = slice(share.start, share.end)
        sequences = [
            self._cache[number][crop]
            if number in self._cache
            else self._read(number)[crop].to(self._device, copy=True)
            for number, crop in zip(numbers[own].tolist(), crops[own].tolist(), strict=True)
        ]
        labels = self._labels[numbers[own]].to(self._device, non_blocking=True)
        return Batch((*padded(sequences, self._device, steps), labels), share, video_ids)
