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


@dataclass(frozen=True, eq=False)
class Batch:
    """The videos of one optimiser step."""

    inputs: tuple[Any, ...]
    """This process's part, as the stage's `backward` takes it."""
    share: Share
    video_ids: list[str]
    """Those of the whole batch."""
    head_number: int = 0
    """Which of the stage's heads takes the step."""


class Losses(nn.Module):
    """Runs a head's `training_step` as `forward`, which is all that DistributedDataParallel sees."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head
        # DistributedDataParallel warns if it is told to look for unused parameters and finds none.
        self.unused = nn.Parameter(torch.zeros(1, device=head.device))

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        terms = self.head.training_step(*batch)
        return {name: value.detach() for name, value in terms.items()} | {"loss": terms["loss"]}


class Stage(ABC):
    """Supplies the trainer with a model, its batches, its gradients and its validation."""

    name: ClassVar[str]
    checkpoint_file: ClassVar[str]
    remedy: str
    """What to change if the loss stops being finite."""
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
        self.notes: dict[str, Any] = {}
        """Whatever else resuming needs, ready for JSON. It is restored in place."""
        self.losses = ranks.parallel(Losses(head), find_unused_parameters=True)

    def begin_step(self, batch: Batch) -> None:
        """Get ready for `backward` on this batch."""
        self.head.train()

    def is_done(self, history: Sequence[Validation]) -> bool:
        """Say whether to stop before the last epoch."""
        return False

    @abstractmethod
    def parameter_groups(self) -> list[list[nn.Parameter]]:
        """Group the model's parameters by the rate at which they train."""

    @abstractmethod
    def learning_rates(self, epoch: int) -> list[float]:
        """Return the epoch's rate for each of the parameter groups."""

    @abstractmethod
    def batches(self, random: np.random.Generator, skipped: int) -> Generator[Batch | None]:
        """Yield an epoch's batches after the first `skipped`. None is one with nothing to learn from."""

    @abstractmethod
    def backward(self, scale: Callable[[Tensor], Tensor], *inputs: Any) -> dict[str, Tensor]:
        """Backpropagate `scale(loss)`, and return the scalars to log."""

    @abstractmethod
    def validate(self, model: nn.ModuleDict, epoch: int) -> Validation:
        """Judge `model`, which is a copy of this stage's. Epoch 0 is before any update."""

    @abstractmethod
    def chosen_epoch(self, history: Sequence[Validation]) -> int:
        """Choose the epoch whose weights to keep."""


def batches_per_epoch(sample_count: int, batch_size: int) -> int:
    """Return how many batches it takes to hold this many samples."""
    return math.ceil(sample_count / batch_size)


def balanced_batches(
    is_normal: np.ndarray, batch_size: int, random: np.random.Generator, is_allowed: np.ndarray | bool = True
) -> np.ndarray:
    """Draw an epoch's sample numbers, (batches, at most about `batch_size`), half of each batch normal."""
    count = batches_per_epoch(len(is_normal), batch_size)
    half = math.ceil(min(batch_size, len(is_normal)) / 2)
    halves = []
    for kind in (np.flatnonzero(is_normal & is_allowed), np.flatnonzero(~is_normal & is_allowed)):
        rounds = [random.permutation(kind) for _ in range(math.ceil(count * half / len(kind)))]
        halves.append(np.concatenate(rounds)[: count * half].reshape(count, half))
    return np.concatenate(halves, axis=1)


def label_matrix(videos: Sequence[Video], classes: Sequence[str]) -> Tensor:
    """Return multi-hot labels, (videos, classes), with `normal` first."""
    return torch.tensor([label_vector(video, classes) for video in videos]).float()
