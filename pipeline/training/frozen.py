"""Training a head on stored features."""

import copy
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from torch import Tensor, nn

from ...data.datasets.video import Video
from ...models.heads.base import Head
from ..detection.video_scores import VideoScores
from ..run.record import CHECKPOINT_FILE
from .samples import Samples
from .selection import chosen_epoch
from .stage import Batch, Losses, Stage
from .validation import Validation, Validator


class FrozenStage(Stage):
    """Trains the head alone. Its calibration parameters, if it has any, go first.

    For each of `folds`, a copy of it trains in step with it but without those videos, and then scores them.
    """

    name = "train"
    checkpoint_file = CHECKPOINT_FILE

    def __init__(
        self, head: Head, samples: Samples, validator: Validator, folds: Sequence[Sequence[Video]] = ()
    ) -> None:
        config, ranks = validator.config, validator.ranks
        assert config.epochs and config.learning_rate
        self._updates_per_epoch = samples.batch_count(config.batch_size)
        super().__init__(head, ranks, config.epochs, self._updates_per_epoch * (1 + len(folds)))
        self.graphable = head.graphable
        self.notes = samples.search.best_starts
        self.remedy = f"a learning_rate below {config.learning_rate}"
        self._samples, self._validator = samples, validator
        self._config, self._learning_rate = config, config.learning_rate
        self._calibration_epochs = 0
        if head.calibration_parameters():
            needed = math.ceil(config.calibration.updates / self._updates_per_epoch)
            self._calibration_epochs = min(needed, self.epochs // 2)

        self._folds = {f"fold-{number}": videos for number, videos in enumerate(folds)}
        self.model.update({name: copy.deepcopy(head) for name in self._folds})
        self._heads = [cast(Head, each) for each in self.model.values()]
        self._losses = [self.losses]
        self._losses += [
            ranks.parallel(Losses(each), find_unused_parameters=True) for each in self._heads[1:]
        ]
        self._head_number = 0

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        calibration = [parameter for head in self._heads for parameter in head.calibration_parameters()]
        calibration_ids = {id(parameter) for parameter in calibration}
        others = [parameter for parameter in self.model.parameters() if id(parameter) not in calibration_ids]
        return [others, calibration]

    def learning_rates(self, epoch: int) -> list[float]:
        rate = self._learning_rate if epoch > self._calibration_epochs else 0
        return [rate, self._config.calibration.learning_rate]

    def batches(self, random: np.random.Generator, skipped: int) -> Generator[Batch]:
        held_out = [set(), *({video.id for video in videos} for videos in self._folds.values())]
        heads = list(zip(self._heads, held_out, strict=True))
        return self._samples.epoch(heads, self._config.batch_size, random, skipped, self.ranks)

    def begin_step(self, batch: Batch) -> None:
        self._head_number = batch.head_number
        self._heads[batch.head_number].train()

    def backward(self, scale: Callable[[Tensor], Tensor], *inputs: Tensor) -> dict[str, Tensor]:
        terms = self._losses[self._head_number](*inputs)
        scale(terms["loss"]).backward()
        return {"fold_loss": terms["loss"]} if self._head_number else terms

    def validate(self, model: nn.ModuleDict, epoch: int) -> Validation:
        validator = self._validator
        if not self._folds or len(validator.videos) >= self._config.selection.enough_videos:
            return validator.of_stored(cast(Head, model["head"]))
        videos = [*validator.videos, *(video for fold in self._folds.values() for video in fold)]
        own = self.held_out_scores(model, slice(self.ranks.rank, None, self.ranks.count))
        return replace(validator, videos=videos).of(own)

    def held_out_scores(self, model: nn.ModuleDict, part: slice = slice(None)) -> list[VideoScores]:
        """Score the validation videos and those of each fold, each by a head that has not seen it."""
        validator = self._validator
        scores: list[VideoScores] = []
        for name, videos in {"head": validator.videos, **self._folds}.items():
            scores += validator.score(
                cast(Head, model[name]), (validator.store[each.id] for each in videos[part])
            )
        return scores

    def is_done(self, history: Sequence[Validation]) -> bool:
        if not (self._config.patience and history):
            return False
        idle_epochs = len(history) - 1 - max(self.chosen_epoch(history), self._calibration_epochs)
        return idle_epochs * self._updates_per_epoch >= self._config.patience

    def chosen_epoch(self, history: Sequence[Validation]) -> int:
        return chosen_epoch(history, self._calibration_epochs, self._config.selection)
