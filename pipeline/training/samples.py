"""Training batches, read from the store. Each crop of each video is a sample."""

from collections import deque
from collections.abc import Container, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...data.datasets.video import Video
from ...data.store.store import Store
from ...extract.threads import core_count
from ...models.heads.base import Head
from ...models.heads.sharing import Share
from ..detection.scorers.trained import padded
from ..run.config import TrainConfig
from .ranks import Ranks
from .stage import Batch, balanced_batches, batches_per_epoch, label_matrix
from .windows import Candidates, WindowSearch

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
        config: TrainConfig,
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
        self._store, self._videos, self._max_steps, self._device = store, videos, config.max_steps, device
        self._labels = label_matrix(videos, classes)
        self.search = WindowSearch(config.max_steps, config.searched_windows)
        self._lengths = [store.entries[video.id].snippet_count for video in videos]
        if config.long_videos == "pooled":
            self._lengths = [min(length, config.max_steps) for length in self._lengths]
        self._cache: dict[int, Tensor] = {}
        for number, length in enumerate(self._lengths):
            size_bytes = length * store.crops * store.dim * torch.float32.itemsize
            if size_bytes <= cache_bytes:
                cache_bytes -= size_bytes
                self._cache[number] = self._read(number).contiguous().to(device)

    def overview(self, video_count: int) -> tuple[Tensor, Tensor]:
        """Return features (B, T, D) and mask (B, T) of the first crops of videos from all over the set."""
        numbers = np.unique(np.linspace(0, len(self._videos) - 1, video_count).astype(int))
        features, mask, _ = self._middle_batch(numbers * self._store.crops).inputs
        return features, mask

    def small_batch(self, seed: int) -> Batch:
        """Return a whole batch of up to four samples, half of them normal."""
        return self._middle_batch(self._draw(4, np.random.default_rng(seed))[0])

    def batch_count(self, batch_size: int) -> int:
        """Return the number of batches in an epoch."""
        return batches_per_epoch(len(self._videos) * self._store.crops, batch_size)

    def epoch(
        self,
        heads: Sequence[tuple[Head, Container[str]]],
        batch_size: int,
        random: np.random.Generator,
        skipped: int,
        ranks: Ranks,
    ) -> Generator[Batch]:
        """Yield an epoch's batches, whose inputs are features (B, T, D), mask (B, T), labels (B, C + 1).

        The `heads` take turns, and each comes with the ids of the videos that it must not see.
        Of a long video, a batch holds the window that its head scores highest at that moment.
        """
        drawn = np.stack([self._draw(batch_size, random, held_out) for _, held_out in heads], axis=1)
        batches = drawn.reshape(-1, drawn.shape[2])
        seeds = random.integers(2**63, size=batches.shape)
        share = ranks.share(batches.shape[1])
        own = slice(share.start, share.end)
        if not skipped:
            self.search.begin_epoch()
        with closing(self._read_ahead(batches[skipped:, own], seeds[skipped:, own])) as read:
            for step, candidates in enumerate(read, skipped):
                number = step % len(heads)
                windows = self.search.choose(heads[number][0], candidates, ranks)
                yield replace(self._batch(batches[step], windows, share), head_number=number)

    def _draw(
        self, batch_size: int, random: np.random.Generator, held_out: Container[str] = ()
    ) -> np.ndarray:
        is_normal = self._labels[:, 0].bool().numpy().repeat(self._store.crops)
        is_allowed = np.repeat([video.id not in held_out for video in self._videos], self._store.crops)
        return balanced_batches(is_normal, batch_size, random, is_allowed)

    def _read(self, number: int) -> Tensor:
        """Read one video, pooled if the run pools, as (crops, steps, dim)."""
        features = pool(self._store[self._videos[number].id].features, self._lengths[number])
        return torch.from_numpy(features).transpose(0, 1)

    def _windows(self, number: int, crop: int, starts: list[int]) -> list[Tensor]:
        """Cut windows of at most (max_steps, dim) from one crop of a video."""
        is_cached = number in self._cache
        crops = self._cache[number] if is_cached else self._read(number)
        windows = [crops[crop, start : start + self._max_steps] for start in starts]
        # A view would keep the whole of a streamed video in memory.
        return [window.to(self._device, copy=not is_cached) for window in windows]

    def _candidates(self, samples: np.ndarray, seeds: np.ndarray) -> list[Candidates]:
        candidates = []
        for sample, seed in zip(samples.tolist(), seeds.tolist(), strict=True):
            number, crop = divmod(sample, self._store.crops)
            video_id = self._videos[number].id
            starts = self.search.starts(video_id, self._lengths[number], seed)
            candidates.append(Candidates(video_id, starts, self._windows(number, crop, starts)))
        return candidates

    def _read_ahead(self, batches: np.ndarray, seeds: np.ndarray) -> Generator[list[Candidates]]:
        """Yield each batch's candidates. Threads read those that the cache lacks, some batches ahead."""
        if len(self._cache) == len(self._videos):
            yield from map(self._candidates, batches, seeds)
            return
        reader_count = min(core_count(), _MAX_READERS)
        with ThreadPoolExecutor(reader_count) as readers:
            ahead: deque[Future[list[Candidates]]] = deque()
            for samples, own_seeds in zip(batches, seeds, strict=True):
                ahead.append(readers.submit(self._candidates, samples, own_seeds))
                if len(ahead) > reader_count:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _middle_batch(self, samples: np.ndarray) -> Batch:
        """Make a whole batch of each sample's middle window, for which no head is needed."""
        windows = []
        for sample in samples.tolist():
            number, crop = divmod(sample, self._store.crops)
            start = max(self._lengths[number] - self._max_steps, 0) // 2
            windows += self._windows(number, crop, [start])
        return self._batch(samples, windows, Ranks().share(len(samples)))

    def _batch(self, samples: np.ndarray, windows: list[Tensor], share: Share) -> Batch:
        """Pad `windows`, which are this process's `share` of `samples`, and add their labels."""
        numbers = (samples // self._store.crops).tolist()
        steps = min(max(self._lengths[number] for number in numbers), self._max_steps)
        if self._device.type == "cuda":  # each shape needs a CUDA graph of its own
            steps += -steps % 32
        labels = self._labels[numbers[share.start : share.end]].to(self._device, non_blocking=True)
        video_ids = [self._videos[number].id for number in numbers]
        return Batch((*padded(windows, self._device, steps), labels), share, video_ids)
