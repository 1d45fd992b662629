"""The last stage of a run: its site model, from the descriptions, the head and any earlier run."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace

from ...data.datasets.classes import sentence_banks
from ...data.datasets.labels import class_key
from ...data.store.spec import JoinedSpec
from ..detection.scorers.zero_shot import THRESHOLD
from ..detection.texts import embed_banks
from ..features import FeatureSource
from ..run.record import RunRecord
from ..site.bags import LabelledFootage
from ..site.judging import Measure
from ..site.learning import SiteFit, SiteLearner
from ..site.model import DEPARTURES, DESCRIPTIONS, Described, DescriptionSettings, Formula, SiteModel
from ..site.scales import Baseline
from ..site.selection import DESCRIPTIONS_WEIGHT, first_weights
from .curves import Curves, EpochLog
from .earlier import EarlierRun
from .frozen import FrozenStage
from .plan import Classes

log = logging.getLogger(__name__)


@dataclass
class SiteStage:
    """Fits the site model of the run that `record` describes."""

    record: RunRecord
    classes: Classes
    source: FeatureSource
    earlier: EarlierRun | None

    def fit_beside_new_head(self, footage: LabelledFootage, *, is_finetuned: bool) -> SiteFit:
        """Fit a model to a head that has just been trained, and so takes the place of probes."""
        allowed: set[str] = set()
        if self.record.config.head_class.needs_texts:  # the others were chosen as a method of their own
            has_motion = getattr(self.source.spec, "motion", False) and bool(footage.train)
            allowed = {DESCRIPTIONS, *(DEPARTURES if has_motion else ())} & set(
                self.record.config.site.signals
            )
        start = self._fresh(DESCRIPTIONS in allowed, has_head=True)
        if self.earlier and self.earlier.record.has_head:
            footage = _without_seen(footage, self.earlier.seen_ids(self.record))
        if self.earlier and self.earlier.site.probes:
            log.warning(
                "%s: the head takes the place of its probes, so give it their videos too", self.earlier.path
            )
        if self.earlier and start.corrections and is_finetuned:
            log.warning(
                "%s: its corrections do not fit a new backbone; give their --reviews again", self.earlier.path
            )
            start = replace(start, corrections=None)
        return self._fit(footage, start, allowed, None, [])

    def fit(self, footage: LabelledFootage, curves: Curves) -> SiteFit:
        """Fit a model without training a head. Each thing that is tried is logged as an epoch would be."""
        allowed = set(self.record.config.site.signals)
        start, baseline = self._start(footage, DESCRIPTIONS in allowed)
        trials: list[EpochLog] = []
        fit = self._fit(footage, start, allowed, baseline, trials)
        for count in range(1, len(trials) + 1):
            curves.update(FrozenStage.name, trials[:count])
            if count > 1:
                curves.announce(FrozenStage.name)
        curves.save()
        fit.outcome.epoch = max(trial["epoch"] for trial in trials if trial["kept"])
        return fit

    def _fit(
        self,
        footage: LabelledFootage,
        start: SiteModel,
        allowed: Collection[str],
        baseline: Baseline | None,
        trials: list[EpochLog],
    ) -> SiteFit:
        def note(name: str, measure: Measure | None, is_kept: bool) -> None:
            validation = measure and {"figures": measure.figures, "loss": measure.loss}
            trials.append(
                {"epoch": len(trials), "trial": name, "kept": is_kept, "train": {}, "val": validation}
            )

        progress = self.source.runtime.progress
        return SiteLearner(footage, start, allowed, self.record.config, baseline, progress).fit(note)

    def _start(self, footage: LabelledFootage, uses_descriptions: bool) -> tuple[SiteModel, Baseline | None]:
        """Return the model to add to, and what is known of it if it has a threshold already."""
        earlier, record = self.earlier, self.record
        if earlier and (
            record.inherited or record.has_head or record.earlier_review_count or not footage.train
        ):
            return self._continued(earlier)
        # Any earlier run knew nothing that is not here, and its videos can be held out only from a new model.
        fresh = self._fresh(uses_descriptions, has_head=False)
        if footage.train:
            return fresh, None
        # Reviews alone correct the scorer without a model, which keeps its scale and its threshold.
        formula = fresh.formula.model_copy(update={"slope": 1 / DESCRIPTIONS_WEIGHT})
        return replace(fresh, formula=formula), Baseline(THRESHOLD, record.config.false_alarms_per_hour)

    def _continued(self, earlier: EarlierRun) -> tuple[SiteModel, Baseline]:
        before, outcome = earlier.site, earlier.outcome
        described = before.described and self._described()
        baseline = Baseline(
            outcome.threshold,
            earlier.record.config.false_alarms_per_hour,
            outcome.normal_hours,
            false_alarms=outcome.false_alarms_per_hour * outcome.normal_hours,
            seen=earlier.seen_ids(self.record),
            probe_count=len(before.probes),
            has_new_classes=described is not before.described,
        )
        return replace(before, classes=list(self.record.classes), described=described), baseline

    def _fresh(self, uses_descriptions: bool, *, has_head: bool) -> SiteModel:
        described = self._described() if uses_descriptions and self.source.aligned else None
        formula = Formula(weights=first_weights(described is not None, has_head))
        corrections = self.earlier.site.corrections if self.earlier else None
        return SiteModel(list(self.record.classes), formula, described, corrections=corrections)

    def _described(self) -> Described:
        """Embed the descriptions. An earlier run's stay as they are, and new classes follow them."""
        before = self.earlier.site.described if self.earlier else None
        known = set(map(class_key, before.settings.classes)) if before else set()
        names = [name for name in self.classes.described if class_key(name) not in known]
        if before and not names:
            return before
        sentences = sentence_banks(names, self.classes.own)
        banks = embed_banks(self.source.encoder, sentences)
        if before:
            settings = before.settings.model_copy(update={"classes": [*before.settings.classes, *names]})
            return Described(
                settings, [[*old, *new[1:]] for old, new in zip(before.banks, banks, strict=True)]
            )
        settings = DescriptionSettings(
            classes=list(sentences[0]),
            temperature=self.source.text_temperature,
            feature_columns=self._text_columns(),
        )
        return Described(settings, banks)

    def _text_columns(self) -> tuple[int, int]:
        spec = self.source.spec
        if not isinstance(spec, JoinedSpec):
            return 0, self.record.dim
        dims = [stream.dim for stream in spec.streams]
        start = sum(dims[: spec.text_stream])
        return start, start + dims[spec.text_stream or 0]


def _without_seen(footage: LabelledFootage, seen: Collection[str]) -> LabelledFootage:
    """Leave out the videos that the head knew before it went on training, since none of them is held out."""
    train, val = ([video for video in part if video.id not in seen] for part in (footage.train, footage.val))
    if all(video.labels for video in train + val):
        log.warning(
            "the head has seen all the normal videos before, so expect more false alarms than promised"
        )
        return footage
    return replace(footage, train=train, val=val)
