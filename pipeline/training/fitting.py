"""The stages of a run, one after the other, and the files that they leave."""

import logging
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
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
from ...models.weights.runs import FINETUNED_FILE, ORIGINAL_FILE, carried_backbone
from ..features import FeatureSource
from ..run.leakage import seen_in_training
from ..run.loading import head_scorer
from ..run.record import (
    CHECKPOINT_FILE,
    FINETUNE_CHECKPOINT_FILE,
    Finetuning,
    Outcome,
    RunRecord,
    build_head,
    load_head,
    save_tensors,
    save_weights,
)
from ..site.bags import LabelledFootage
from ..site.folds import grouped_folds
from ..site.model import SiteModel
from .curves import Curves, Epoch
from .earlier import EarlierRun
from .finetuning import FinetuneStage
from .frozen import FrozenStage
from .plan import Classes, Split
from .ranks import Ranks
from .samples import Samples
from .site_stage import SiteStage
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
    split: Split
    classes: Classes
    earlier: EarlierRun | None
    ranks: Ranks

    def fit(self, cache_gb: float | None, on_epoch: Callable[[Epoch], object] | None) -> Outcome:
        """Train the head and finetune, as far as the run does, then fit its site model, and write the run."""
        record = self.record
        if self.ranks.leads and (copies := seen_in_training(record.train, record.val)):
            log.warning(
                "%d validation videos are copies of training videos: %s", len(copies), some_of(copies)
            )
        with closing(Curves(self.run, on_epoch)) as curves:
            if record.config.train_head:
                return self._fit_head(cache_gb, curves)
            return self.ranks.from_lead(lambda: self._fit_site_alone(curves))

    @property
    def _site_stage(self) -> SiteStage:
        return SiteStage(self.record, self.classes, self.source, self.earlier)

    def _fit_site_alone(self, curves: Curves) -> Outcome:
        """Fit a site model, with the head of the earlier run, unchanged, if that has one."""
        record, split, head = self.record, self.split, self._earlier_head()
        record.write(self.run)
        scorer = None if head is None else head_scorer(head, record)
        footage = LabelledFootage(split.train, split.val, record.reviews, self.store, scorer)
        site = self._site_stage.fit(footage, curves)
        return self._write(site.outcome, head, site.model)

    def _earlier_head(self) -> Head | None:
        if self.earlier is None or not self.earlier.record.has_head:
            return None
        record = self.earlier.record.model_copy(update={"config": self.record.config})
        try:
            return load_head(self.earlier.path, record).to(self.source.device)
        except InputError:
            load_head(self.earlier.path, self.earlier.record)  # if the run is at fault, this says so
            raise InputError(
                f"{self.earlier.path}: its head does not fit the settings of '{record.config.head}' that are "
                "given; leave out those that change its shape, or train without --init"
            ) from None

    def _fit_head(self, cache_gb: float | None, curves: Curves) -> Outcome:
        decoder, progress = self.source.runtime.decoder, self.source.runtime.progress
        run, record, config, split = self.run, self.record, self.record.config, self.split
        threshold_videos = split.val if config.validates else split.train
        validator = Validator(threshold_videos, self.store, list(record.classes), config, self.ranks)
        folds = grouped_folds(split.train, config.site.head_folds, config.seed) if config.site_model else []
        frozen_stage = self._frozen_stage(validator, folds, cache_gb)
        frozen = kept = Trainer(frozen_stage, config, run, curves).fit(progress)
        stage = tuned = footage = None
        if config.site_model:
            held_out = frozen_stage.held_out_scores(frozen.model) if self.ranks.leads else []
            by_id = {scores.id: scores for scores in held_out}
            footage = LabelledFootage(
                split.train if folds else [], split.val, record.reviews, self.store, None, by_id
            )
        del frozen_stage  # it holds the cache of features
        if config.finetune:
            head, encoder = cast(Head, frozen.model["head"]), self.source.extractor()
            stage = FinetuneStage(head, encoder, split.train, validator, record, decoder)
            tuned = Trainer(stage, config, run, curves).fit(progress)
            if tuned.epoch:
                kept, footage = tuned, footage and self._finetuned_footage(stage, tuned)

        def finish() -> Outcome:
            head = cast(Head, kept.model["head"])
            outcome, site = self._outcome_of_head(frozen, kept), None
            if footage:
                site = self._site_stage.fit_beside_new_head(
                    replace(footage, head=head_scorer(head, record)), is_finetuned=kept is tuned
                )
                untrained = site.outcome.untrained_validation or outcome.untrained_validation
                outcome = site.outcome.model_copy(
                    update={"epoch": outcome.epoch, "untrained_validation": untrained}
                )
            if stage and tuned:
                outcome.finetuning = self._finetuning_outcome(stage, tuned)
                self._save_backbone(stage, tuned)
            return self._write(outcome, head, site.model if site else None)

        return self.ranks.from_lead(finish)

    def _finetuned_footage(self, stage: FinetuneStage, tuned: Fit) -> LabelledFootage:
        """Encode the held-out and the reviewed videos again. Folds would each need finetuning."""
        split, reviews = self.split, self.record.reviews
        wanted = {video.id for video in split.val} | {review.video_id for review in reviews}
        features = stage.features_of([video for video in split.videos if video.id in wanted], tuned.model)
        val = [video for video in split.val if video.id in features]
        return LabelledFootage(
            [], val, [review for review in reviews if review.video_id in features], features
        )

    def _frozen_stage(
        self, validator: Validator, folds: list[list[Video]], cache_gb: float | None
    ) -> FrozenStage:
        record, config, device = self.record, self.record.config, self.source.device
        samples = Samples(self.store, self.split.train, list(record.classes), config, device, cache_gb)
        head = self._earlier_head()
        if head is None:
            texts = self.source.class_texts(record.classes) if config.head_class.needs_texts else None
            head = build_head(config, record.head_inputs(texts))
            head.to(device).fit_inputs(*samples.overview(config.standardise_videos))
        try:
            with seeded(config.seed, device):
                check_head(head, *samples.small_batch(config.seed).inputs)
        except PluginError as error:
            raise InputError(f"the head '{config.head}': {error}; correct its code") from error
        self.ranks.from_lead(lambda: record.write(self.run))
        return FrozenStage(head, samples, validator, folds)

    def _outcome_of_head(self, frozen: Fit, kept: Fit) -> Outcome:
        validation = kept.validation
        return Outcome(
            epoch=frozen.epoch,
            validation=validation.figures,
            untrained_validation=frozen.figures_before,
            threshold=validation.threshold,
            false_alarms_per_hour=validation.false_alarms_per_hour,
            normal_hours=validation.normal_hours,
            threshold_set_on="validation" if self.record.config.validates else "training",
        )

    def _write(self, outcome: Outcome, head: Head | None, site: SiteModel | None) -> Outcome:
        """Write the kept model and the outcome.

        The record comes last but for the checkpoints, so a run killed before it resumes to this point.
        """
        run, record = self.run, self.record
        if self.earlier and outcome.backbone == "frozen":
            self.earlier.copy_backbone(run)
        record.outcome, record.site = outcome, site.record() if site else None
        save_weights(run, head, site)
        record.write(run)
        for name in (FINETUNE_CHECKPOINT_FILE, CHECKPOINT_FILE):
            (run / name).unlink(missing_ok=True)
        return outcome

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

    @property
    def _inherits_backbone(self) -> bool:
        return self.earlier is not None and carried_backbone(self.earlier.path) is not None

    def _save_backbone(self, stage: FinetuneStage, tuned: Fit) -> None:
        """Write the finetuned backbone and record its identity, or else copy the user's own weights."""
        run, record = self.run, self.record
        if tuned.epoch:
            stage.backbone.tail.load_state_dict(tuned.model["backbone"].state_dict())
            save_tensors(run / FINETUNED_FILE, stage.backbone.checkpoint())
            record.recipe = record.recipe | {"weights_sha256": file_sha256(run / FINETUNED_FILE)}
        elif self.source.runtime.weights not in (None, RANDOM) and not self._inherits_backbone:
            # The run then never needs them again.
            with atomic_path(run / ORIGINAL_FILE) as partial:
                shutil.copyfile(self.source.encoder.weights_file(), partial)
