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
from .stage import Batch, balanced_batches, batches_per_epoch, label_matrix

_MAX_READERS = 8
_DEFAULT_CACHE_BYTES = 2e9


def pool(features: np.ndarray, steps: int) -> np.ndarray:
    """Average near-equal runs of snippets, from (snippets, ...) to at most (steps, ...)."""
    if len(features) <= steps:
        return features
    edges = np.arange(steps + 1) * len(features) // steps
    sizes = np.diff(edges).astype(features.dtype).reshape(-1, *[1] * (features.ndim - 1))
    return np.add.reduceat(features, edges[:-1]) / sizes


class Samples:
    """Makes batches. Videos stay on the device while the cache has room, and the rest are read each time."""

    def __init__(
        self,
        store: Store,
        videos: Sequence[Video],
        classes: list[str],
        max_steps: int,
        device: torch.device,
        cache_gb: float | None,
    ) -> None:
        """Fill the cache. Unless `cache_gb` is given, it is 2 GB, or half of what a GPU has free."""
        if cache_gb is not None:
            cache_bytes = cache_gb * 1e9
        elif device.type == "cuda":
            cache_bytes = torch.cuda.mem_get_info(device)[0] / 2
        else:
            cache_bytes = _DEFAULT_CACHE_BYTES
        self._store, self._videos, self._max_steps, self._device = store, videos, max_steps, device
        self._labels = label_matrix(videos, classes)
        self._cache: dict[int, Tensor] = {}
        for number in range(len(videos)):
            crops = self._read(number)
            cache_bytes -= crops.nbytes
            if cache_bytes < 0:
                break
            self._cache[number] = crops.to(device)

    def overview(self, video_count: int) -> tuple[Tensor, Tensor]:
        """Return features (B, T, D) and mask (B, T) of the first crops of videos from all over the set."""
        numbers = np.unique(np.linspace(0, len(self._videos) - 1, video_count).astype(int))
        features, mask, _ = self._batch(numbers * self._store.crops, Ranks().share(len(numbers))).inputs
        return features, mask

    def small_batch(self, seed: int) -> Batch:
        """Return a whole batch of up to four samples, half of them normal."""
        return self._batch(self._draw(4, np.random.default_rng(seed))[0], Ranks().share(4))

    def _draw(self, batch_size: int, random: np.random.Generator) -> np.ndarray:
        is_normal = self._labels[:, 0].bool().numpy().repeat(self._store.crops)
        return balanced_batches(is_normal, batch_size, random)

    def _read(self, number: int) -> Tensor:
        """Read and pool one video, to (crops, steps, dim)."""
        pooled = pool(self._store[self._videos[number].id].features, self._max_steps)
        return torch.from_numpy(pooled).transpose(0, 1).contiguous()

    def _sequence(self, number: int, crop: int) -> Tensor:
        if number in self._cache:
            return self._cache[number][crop]
        return self._read(number)[crop].to(self._device, copy=True)

    def batch_count(self, batch_size: int) -> int:
        """Return the number of batches in an epoch."""
        return batches_per_epoch(len(self._videos) * self._store.crops, batch_size)

    def epoch(
        self, batch_size: int, random: np.random.Generator, skipped: int, ranks: Ranks
    ) -> Generator[Batch]:
        """Yield an epoch's batches, whose inputs are features (B, T, D), mask (B, T), labels (B, C + 1)."""
        batches = self._draw(batch_size, random)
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
        longest = max(self._store.entries[video_id].snippet_count for video_id in video_ids)
        steps = min(longest, self._max_steps)
        if self._device.type == "cuda":  # each shape needs a CUDA graph of its own
            steps += -steps % 32
        own = slice(share.start, share.end)
        sequences = list(map(self._sequence, numbers[own].tolist(), crops[own].tolist()))
        labels = self._labels[numbers[own]].to(self._device, non_blocking=True)
        return Batch((*padded(sequences, self._device, steps), labels), share, video_ids)
