"""Training a head on stored features."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import cast

import numpy as np
from torch import Tensor, nn

from ...models.heads.base import Head
from ..run.config import TrainConfig
from ..run.record import CHECKPOINT_FILE
from .ranks import Ranks
from .samples import Samples
from .selection import chosen_epoch
from .stage import QUICK_LEARNING_RATE, Batch, Stage
from .validation import Validation

_CALIBRATION_UPDATES = 40


class FrozenStage(Stage):
    name = "train"
    checkpoint_file = CHECKPOINT_FILE

    def __init__(
        self,
        head: Head,
        samples: Samples,
        validate: Callable[[Head], Validation],
        config: TrainConfig,
        ranks: Ranks,
    ) -> None:
        assert config.epochs and config.learning_rate
        super().__init__(head, ranks, config.epochs, samples.batch_count(config.batch_size))
        self.graphable = head.graphable
        self.remedy = f"a learning_rate below {config.learning_rate}"
        self._samples, self._validate = samples, validate
        self._batch_size, self._learning_rate = config.batch_size, config.learning_rate
        needed = math.ceil(_CALIBRATION_UPDATES / self.batch_count)
        self._calibration_epochs = min(needed, self.epochs // 2) if head.calibration_parameters() else 0

    def learning_rates(self, epoch: int) -> list[float]:
        return [self._learning_rate if epoch > self._calibration_epochs else 0, QUICK_LEARNING_RATE]

    def batches(self, random: np.random.Generator, skipped: int) -> Generator[Batch]:
        return self._samples.epoch(self._batch_size, random, skipped, self.ranks)

    def backward(self, scale: Callable[[Tensor], Tensor], *inputs: Tensor) -> dict[str, Tensor]:
        terms = self.losses(*inputs)
        scale(terms["loss"]).backward()
        return terms

    def validate(self, model: nn.ModuleDict, epoch: int) -> Validation:
        return self._validate(cast(Head, model["head"]))

    def chosen_epoch(self, history: Sequence[Validation]) -> int:
        return chosen_epoch(history, self._calibration_epochs)
