"""Choosing the window of a long video to train on.

A window is a run of consecutive snippets, so a head sees the same change from step to step as in scoring.
An anomalous video's label may be false of a window taken at random, so the head's own scores choose it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...models.heads.base import Head
from .ranks import Ranks

_PEAK_FRACTION = 16  # as in the K of LAS-VAD's losses


def window_starts(snippet_count: int, steps: int) -> list[int]:
    """Return the first snippets of the fewest evenly spaced windows of `steps` that cover a video."""
    last_start = max(snippet_count - steps, 0)
    return np.linspace(0, last_start, math.ceil(snippet_count / steps)).round().astype(int).tolist()


def start_near_peak(scores: np.ndarray, steps: int, random: np.random.Generator) -> int:
    """Draw the first snippet of a window of `steps` that holds one of the highest `scores`, (snippets,)."""
    peak_count = max(len(scores) // _PEAK_FRACTION, 1)
    peak = random.choice(np.argsort(-scores, kind="stable")[:peak_count])
    return int(np.clip(peak - random.integers(steps), 0, max(len(scores) - steps, 0)))


@dataclass(frozen=True, eq=False)
class Candidates:
    """The windows of one sample, of which a step trains on one."""

    video_id: str
    starts: list[int]
    features: list[Tensor]  # (steps, D) for each start


class WindowSearch:
    """Finds the window of each video that the head takes for the most anomalous, at a bounded cost.

    A step scores at most `limit` windows of a video. Where there are more, the best of the earlier epochs
    competes with others drawn at random, so the search covers the video as training goes on.
    """

    def __init__(self, steps: int, limit: int) -> None:
        self._steps, self._limit = steps, limit
        self.best_starts: dict[str, dict[str, int]] = {"earlier_epochs": {}, "this_epoch": {}}
        """By video id. They are kept apart because batches are read ahead of the steps that update them."""

    def begin_epoch(self) -> None:
        self.best_starts["earlier_epochs"] |= self.best_starts["this_epoch"]
        self.best_starts["this_epoch"] = {}

    def starts(self, video_id: str, snippet_count: int, seed: int) -> list[int]:
        """Return the first snippets of the windows to score."""
        starts = window_starts(snippet_count, self._steps)
        if len(starts) <= self._limit:
            return starts
        best = self.best_starts["earlier_epochs"].get(video_id)
        shuffled = np.random.default_rng(seed).permutation(starts).tolist()
        return sorted(shuffled, key=lambda start: start != best)[: self._limit]

    def choose(self, head: Head, samples: Sequence[Candidates], ranks: Ranks) -> list[Tensor]:
        """Return each sample's window with the highest score, (steps, D), and remember where it was."""
        contested = [sample for sample in samples if len(sample.starts) > 1]
        windows = [window for sample in contested for window in sample.features]
        peaks = iter(_peak_scores(head, windows, len(samples)))
        winners = {sample: int(np.argmax([next(peaks) for _ in sample.starts])) for sample in contested}
        own_starts = {sample.video_id: sample.starts[winner] for sample, winner in winners.items()}
        for starts in ranks.gathered(own_starts):
            self.best_starts["this_epoch"] |= starts
        return [sample.features[winners.get(sample, 0)] for sample in samples]


@torch.no_grad()
def _peak_scores(head: Head, windows: list[Tensor], batch_size: int) -> list[float]:
    """Return the highest score in each of `windows`, which are all (steps, D), without dropout."""
    if not windows:
        return []
    head.eval()
    peaks = []
    for first in range(0, len(windows), batch_size):
        features = torch.stack(windows[first : first + batch_size])
        mask = features.new_ones(features.shape[:2], dtype=torch.bool)
        peaks.append(head(features, mask).anomaly.amax(dim=1))
    head.train()
    return torch.cat(peaks).tolist()
