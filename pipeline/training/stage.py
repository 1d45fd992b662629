"""What the trainer asks of a stage of training: the head alone, or the head with its backbone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...data.datasets.video import Video, label_vector
from ...models.heads.base import Head
from ...models.heads.sharing import Share
from .ranks import Ranks
from .validation import Validation

QUICK_LEARNING_RATE = 0.05


@dataclass(frozen=True, eq=False)
class Batch:
    inputs: tuple[Any, ...]
    """This process's part, as the stage's `backward` takes it."""
    share: Share
    video_ids: list[str]
    """Those of the whole batch."""


class _Losses(nn.Module):
    """DistributedDataParallel sees only what goes through `forward`."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        return self.head.training_step(*batch)


class Stage(ABC):
    name: ClassVar[str]
    checkpoint_file: ClassVar[str]
    remedy: str
    """For a loss that stops being finite."""
    graphable = False
    """Whether `backward` takes only tensors and never waits for the GPU."""
    scales_loss = False
    """Whether gradients pass through float16, where small ones would vanish."""

    def __init__(self, head: Head, ranks: Ranks, epochs: int, batch_count: int) -> None:
        self.head, self.ranks, self.epochs, self.batch_count = head, ranks, epochs, batch_count
        self.model = nn.ModuleDict({"head": head})
        """Everything that changes."""
        self.failed: dict[str, str] = {}
        """Videos that could not be read, and are left out for the rest of the run."""
        self.losses = ranks.parallel(_Losses(head))

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        quick = self.head.calibration_parameters()
        return [
            [parameter for parameter in self.head.parameters() if all(parameter is not q for q in quick)],
            quick,
        ]

    @abstractmethod
    def learning_rates(self, epoch: int) -> list[float]:
        """One for each of the parameter groups."""

    @abstractmethod
    def batches(self, random: np.random.Generator, skipped: int) -> Generator[Batch | None]:
        """An epoch's, after the first `skipped`. None stands for one with nothing to learn from."""

    @abstractmethod
    def backward(self, scale: Callable[[Tensor], Tensor], *inputs: Any) -> dict[str, Tensor]:
        """Backpropagate `scale(loss)`, and return the scalars to log."""

    @abstractmethod
    def validate(self, model: nn.ModuleDict, epoch: int) -> Validation:
        """`model` is a copy of this stage's. Epoch 0 is before any update."""

    @abstractmethod
    def chosen_epoch(self, history: Sequence[Validation]) -> int: ...


def batches_per_epoch(sample_count: int, batch_size: int) -> int:
    return math.ceil(sample_count / batch_size)


def balanced_batches(is_normal: np.ndarray, batch_size: int, random: np.random.Generator) -> np.ndarray:
    """An epoch's sample numbers, (batches, at most about `batch_size`). Half of each batch is normal."""
    count = batches_per_epoch(len(is_normal), batch_size)
    half = math.ceil(min(batch_size, len(is_normal)) / 2)
    halves = []
    for members in (np.flatnonzero(is_normal), np.flatnonzero(~is_normal)):
        rounds = [random.permutation(members) for _ in range(math.ceil(count * half / len(members)))]
        halves.append(np.concatenate(rounds)[: count * half].reshape(count, half))
    return np.concatenate(halves, axis=1)


def label_rows(videos: Sequence[Video], classes: Sequence[str]) -> Tensor:
    """(videos, classes), multi-hot, `normal` first."""
    return torch.tensor([label_vector(video, classes) for video in videos]).float()
