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
from .stage import Batch, Stage
from .validation import Validation


class FrozenStage(Stage):
    """Trains the head alone. Its calibration parameters, if it has any, go first."""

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
        self.notes = samples.search.best_starts
        self.remedy = f"a learning_rate below {config.learning_rate}"
        self._samples, self._validate = samples, validate
        self._config, self._learning_rate = config, config.learning_rate
        self._calibration_epochs = 0
        if head.calibration_parameters():
            needed = math.ceil(config.calibration.updates / self.batch_count)
            self._calibration_epochs = min(needed, self.epochs // 2)

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        calibration = self.head.calibration_parameters()
        calibration_ids = {id(parameter) for parameter in calibration}
        others = [parameter for parameter in self.head.parameters() if id(parameter) not in calibration_ids]
        return [others, calibration]

    def learning_rates(self, epoch: int) -> list[float]:
        rate = self._learning_rate if epoch > self._calibration_epochs else 0
        return [rate, self._config.calibration.learning_rate]

    def batches(self, random: np.random.Generator, skipped: int) -> Generator[Batch]:
        return self._samples.epoch(self.head, self._config.batch_size, random, skipped, self.ranks)

    def backward(self, scale: Callable[[Tensor], Tensor], *inputs: Tensor) -> dict[str, Tensor]:
        terms = self.losses(*inputs)
        scale(terms["loss"]).backward()
        return terms

    def validate(self, model: nn.ModuleDict, epoch: int) -> Validation:
        return self._validate(cast(Head, model["head"]))

    def chosen_epoch(self, history: Sequence[Validation]) -> int:
        return chosen_epoch(history, self._calibration_epochs, self._config.selection)
