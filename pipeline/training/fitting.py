"""The stages of a run, one after the other, and the files that they leave."""

import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from ...data.datasets.video import Video
from ...data.errors import InputError, some_of
from ...data.files.atomic import atomic_path
from ...data.store.store import Store
from ...extract.recipe import RANDOM
from ...models.heads.base import Head
from ...models.heads.checks import check_head
from ...models.registry import PluginError
from ...models.weights.checkpoints import file_sha256
from ...models.weights.runs import FINETUNED_FILE, ORIGINAL_FILE
from ..features import FeatureSource
from ..run.leakage import seen_in_training
from ..run.record import (
    CHECKPOINT_FILE,
    FINETUNE_CHECKPOINT_FILE,
    Finetuning,
    Outcome,
    RunRecord,
    build_head,
    save_head,
    save_tensors,
)
from .curves import Curves, Epoch
from .finetuning import FinetuneStage
from .frozen import FrozenStage
from .ranks import Ranks
from .samples import Samples
from .trainer import Fit, Trainer, seeded
from .validation import Validator

log = logging.getLogger(__name__)


@dataclass
class Fitting:
    """Trains the run that `record` describes, once its videos' features are in `store`."""

    run: Path
    record: RunRecord
    source: FeatureSource
    store: Store
    train_videos: Sequence[Video]
    val_videos: Sequence[Video]
    ranks: Ranks

    def fit(self, cache_gb: float | None, on_epoch: Callable[[Epoch], object] | None) -> Outcome:
        """Train the head, then finetune if that is asked for, and write the run."""
        decoder, progress = self.source.runtime.decoder, self.source.runtime.progress
        run, record, config = self.run, self.record, self.record.config
        if self.ranks.leads and (copies := seen_in_training(record.train, record.val)):
            log.warning(
                "%d validation videos are copies of training videos: %s", len(copies), some_of(copies)
            )
        threshold_videos = self.val_videos if config.validates else self.train_videos
        validator = Validator(threshold_videos, self.store, list(record.classes), config, self.ranks)
        with closing(Curves(run, on_epoch)) as curves:
            frozen = Trainer(self._frozen_stage(validator, cache_gb), config, run, curves).fit(progress)
            stage = tuned = None
            if config.finetune:
                head, encoder = cast(Head, frozen.model["head"]), self.source.extractor()
                stage = FinetuneStage(head, encoder, self.train_videos, validator, record, decoder)
                tuned = Trainer(stage, config, run, curves).fit(progress)
        return self.ranks.from_lead(lambda: self._finish(frozen, stage, tuned))

    def _frozen_stage(self, validator: Validator, cache_gb: float | None) -> FrozenStage:
        record, config, device = self.record, self.record.config, self.source.device
        texts = self.source.class_texts(record.classes) if config.head_class.needs_texts else None
        samples = Samples(self.store, self.train_videos, list(record.classes), config, device, cache_gb)
        head = build_head(config, record.head_inputs(texts))
        head.to(device).fit_inputs(*samples.overview(config.standardise_videos))
        try:
            with seeded(config.seed, device):
                check_head(head, *samples.small_batch(config.seed).inputs)
        except PluginError as error:
            raise InputError(f"the head '{config.head}': {error}; correct its code") from error
        self.ranks.from_lead(lambda: record.write(self.run))
        return FrozenStage(head, samples, validator.of_stored, config, self.ranks)

    def _finish(self, frozen: Fit, stage: FinetuneStage | None, tuned: Fit | None) -> Outcome:
        """Write the kept model and the outcome.

        The record comes last but for the checkpoints, so a run killed before it resumes to this point.
        """
        run, record = self.run, self.record
        kept, finetuning = frozen, None
        if stage and tuned:
            finetuning = self._finetuning_outcome(stage, tuned)
            self._save_backbone(stage, tuned)
            if tuned.epoch:
                kept = tuned
        validation = kept.validation
        record.outcome = Outcome(
            epoch=frozen.epoch,
            validation=validation.figures,
            untrained_validation=frozen.figures_before,
            threshold=validation.threshold,
            false_alarms_per_hour=validation.false_alarms_per_hour,
            normal_hours=validation.normal_hours,
            threshold_set_on="validation" if record.config.validates else "training",
            finetuning=finetuning,
        )
        save_head(run, cast(Head, kept.model["head"]))
        record.write(run)
        for name in (FINETUNE_CHECKPOINT_FILE, CHECKPOINT_FILE):
            (run / name).unlink(missing_ok=True)
        return record.outcome

    def _finetuning_outcome(self, stage: FinetuneStage, tuned: Fit) -> Finetuning:
        if tuned.epoch:
            finetuned = tuned.validation
        else:
            finetuned = max(tuned.history[1:], key=lambda validation: validation.sort_key)
        return Finetuning(
            epoch=tuned.epoch,
            steps=tuned.updates,
            frozen_validation=tuned.figures_before,
            finetuned_validation=finetuned.figures,
            frozen_weights_sha256=self.record.recipe["weights_sha256"],
            failed=stage.failed,
        )

    def _save_backbone(self, stage: FinetuneStage, tuned: Fit) -> None:
        """Write the finetuned backbone and record its identity, or else copy the user's own weights."""
        run, record = self.run, self.record
        if tuned.epoch:
            stage.backbone.tail.load_state_dict(tuned.model["backbone"].state_dict())
            save_tensors(run / FINETUNED_FILE, stage.backbone.checkpoint())
            record.recipe = record.recipe | {"weights_sha256": file_sha256(run / FINETUNED_FILE)}
        elif self.source.runtime.weights not in (None, RANDOM):  # so the run never needs them again
            with atomic_path(run / ORIGINAL_FILE) as partial:
                shutil.copyfile(self.source.encoder.weights_file(), partial)
