"""Loading a finished run: the source of its features, and its scorer."""

from pathlib import Path

from ...data.errors import InputError
from ...extract.runtime import Runtime
from ...models.heads.base import Head
from ...models.weights.runs import carried_backbone
from ..detection.scorers.base import Scorer
from ..detection.scorers.site import SiteScorer
from ..detection.scorers.trained import HeadScorer
from ..features import FeatureSource
from ..streams import WeightsLike, recorded_source
from .record import Outcome, RunRecord, load_head, load_site


def finished(run: Path, record: RunRecord) -> Outcome:
    """Return a run's outcome, and refuse a run that has none yet."""
    if record.outcome is None:
        raise InputError(f"{run}: training has not finished; run the same `train` command to resume")
    return record.outcome


def run_source(run: Path, record: RunRecord, weights: WeightsLike | None, runtime: Runtime) -> FeatureSource:
    """Make the source of a run's features, with the backbone that it carries unless `weights` are given."""
    if not weights and (finished(run, record).backbone == "finetuned" or carried_backbone(run)):
        weights = run
    return recorded_source(record.recipe, weights, runtime, run)


def head_scorer(head: Head, record: RunRecord, threshold: float = 0.5) -> HeadScorer:
    """Score with `head` alone, as the run reads long videos and crops."""
    config = record.config
    best_crop = bool(config.best_crop)
    return HeadScorer(
        head, record.head_classes, config.max_steps, threshold, config.events, best_crop=best_crop
    )


def run_scorer(run: Path, record: RunRecord, source: FeatureSource) -> Scorer:
    """Load a run's head, its site model, or both."""
    threshold = finished(run, record).threshold
    head = (
        head_scorer(load_head(run, record).to(source.device), record, threshold) if record.has_head else None
    )
    if site := load_site(run, record):
        return SiteScorer(site, head, record.dim, threshold, record.config.events)
    assert head is not None
    return head
