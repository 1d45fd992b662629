"""`train`: from labelled videos to a run folder."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...data.datasets.area import WHOLE_FRAME, Area
from ...data.datasets.boxes import IgnoreLike, RegionLike
from ...data.datasets.classes import ClassesLike, warn_of_undescribed
from ...data.datasets.description_files import Descriptions
from ...data.datasets.reading import DatasetLike, dataset_name, read_dataset
from ...data.datasets.reviews import read_reviews
from ...data.datasets.video import Video
from ...data.errors import InputError, some_of
from ...data.files.atomic import PathLike
from ...data.store.joined import JoinedStore, StoresLike, listed_paths
from ...data.store.spec import ExtractedSpec, require_spec
from ...data.store.store import Store, first_shard_spec
from ...extract.distributed.parts import balanced_parts
from ...extract.job import Extraction
from ...extract.recipe import RecipeLike
from ...extract.runtime import Runtime
from ...extract.weights import chosen_recipe
from ..features import FeatureSource, open_stores, readable
from ..run.config import ConfigLike, TrainConfig, as_begun, load_config, resolve_config
from ..run.leakage import SeenVideo, seen_videos
from ..run.loading import run_source
from ..run.record import FEATURES_FOLDER, Outcome, RunRecord
from ..streams import JoinedSource, WeightsLike, only_weights, recorded_source
from .borrowing import borrow_features
from .curves import Epoch
from .earlier import EarlierRun
from .fitting import Fitting
from .folder import begun_run, claim_run, require_same_areas, require_same_run
from .plan import Classes, Split, choose_classes, labelled_videos, split_videos, with_parts_chosen
from .ranks import Ranks, join

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    """What `train` returns."""

    run: Path
    outcome: Outcome
    train_videos: int
    val_videos: int
    failed: dict[str, str]
    """Videos that could not be read and were left out."""

    def to_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        counts = {"train_videos": self.train_videos, "val_videos": self.val_videos}
        return {"run": str(self.run), **self.outcome.to_json(), **counts, "failed": self.failed}

    def __repr__(self) -> str:
        counts = f"{self.train_videos} training and {self.val_videos} validation videos"
        return f"Training({str(self.run)!r}, epoch {self.outcome.epoch}, {counts}, {len(self.failed)} failed)"

    def plot(self) -> "Figure":
        """Draw each epoch's losses and validation figures."""
        from ..reports.notebook import training_figure

        return training_figure(self)

    def _repr_html_(self) -> str:
        from ..cli.summaries import training
        from ..reports.notebook import as_html

        return as_html(training(self), self.plot())


def train(
    dataset: DatasetLike | None,
    output: PathLike,
    *,
    store: StoresLike | None = None,
    normal: str | Sequence[str] = (),
    fps: float | None = None,
    region: RegionLike | None = None,
    ignore: IgnoreLike | None = None,
    recipe: RecipeLike | None = None,
    crops: int | None = None,
    stride_seconds: float | None = None,
    fast: bool | None = None,
    head: str | None = None,
    finetune: bool | None = None,
    blocks: int | str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    preset: str | None = None,
    config: ConfigLike | None = None,
    descriptions: PathLike | None = None,
    classes: ClassesLike | None = None,
    reviews: PathLike | Sequence[PathLike] | None = None,
    init: PathLike | None = None,
    cache_gb: float | None = None,
    weights: WeightsLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    progress: bool = True,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> Training:
    """Train a detector into the folder `output`. The same call again resumes an interrupted run.

    Test rows are never read. What to learn, and the alarm threshold, are chosen on held-out groups of videos.
    Normal videos alone are enough: the run then flags what is unusual for each camera, and any `classes`.
    `reviews` are files of marked false alarms and incidents, and `init` is a finished run to go on from.
    With reviews, `dataset` may be None.
    Features come from `store`. Those that it lacks are extracted, by `recipe` if it is new or not given.
    A list of stores is joined, each a stream of the same videos.
    `region` zooms in on a part of the frame, and `ignore` blanks parts out.
    With `finetune`, the backbone's last `blocks` then train with the head, from the raw videos.
    `on_epoch` is called with each epoch's losses and validation figures.
    Under `torchrun`, every process makes this call and they share the work.
    """
    run, name = Path(output), "the reviews" if dataset is None else dataset_name(dataset)
    cache = run / FEATURES_FOLDER
    settings = _settings(config, preset, blocks, head=head, finetune=finetune, epochs=epochs, seed=seed)
    earlier = None if init is None else EarlierRun.read(Path(init), run)
    review_files = [Path(path) for path in listed_paths(reviews)]
    videos = []
    if dataset is not None:
        videos = _in_area_of(
            earlier, read_dataset(dataset, normal=normal, fps=fps, region=region, ignore=ignore)
        )
    elif not review_files:
        raise InputError("there is nothing to train on; give a DATASET, or --reviews")
    marks, reviewed = read_reviews(review_files, videos)
    reviewed = _in_area_of(
        earlier, read_dataset(reviewed, fps=fps, region=region, ignore=ignore) if marks else []
    )
    videos = labelled_videos(videos, marks)
    stores = open_stores(store)
    stored = JoinedStore(stores) if len(stores) > 1 else next(iter(stores), None)

    ranks, device = join(device)
    runtime = Runtime(None, device, decoder, progress and ranks.leads)
    recipe_options = {"crops": crops, "stride_seconds": stride_seconds, "fast": fast}
    source = _feature_source(stored, cache, recipe, recipe_options, weights, runtime, earlier)
    if begun := begun_run(run):
        settings = as_begun(settings, begun.config)
    settings = with_parts_chosen(settings, videos, earlier, aligned=source.aligned, has_reviews=bool(marks))
    split = split_videos(videos, name, settings, reviewed)
    chosen = choose_classes(split, marks, classes, descriptions, earlier, source.aligned)
    _require_trainable(settings, split, chosen, source, earlier, ranks)

    with ExitStack() as stack:
        begun = ranks.from_lead(lambda: stack.enter_context(claim_run(run)))
        if begun:
            require_same_areas(run, begun, _asked_areas(split.videos, stored))
            _require_same_request(run, begun, settings, chosen.descriptions, source, stored)
        elif stored is None:
            lenders = [earlier.path / FEATURES_FOLDER] if earlier else []
            lenders += [source.cache_folder(path.parent, split.videos) for path in review_files]
            ranks.from_lead(lambda: borrow_features(split.videos, source, lenders, cache))
        extraction, seen = _gather(source, split.videos, stored, cache, begun is not None, ranks)
        split = _readable_split(split, extraction, ranks)
        record = _new_record(settings, chosen.descriptions, split, source, extraction.store, seen)
        record.reviews = [mark for mark in marks if mark.video_id not in extraction.failed]
        if earlier:
            earlier.pass_on(record)
        if begun:
            require_same_run(run, begun, record, extraction.failed)
            record.text_temperature = begun.text_temperature
            log.info("%s: %s", run, "already trained" if begun.outcome else "resuming")
        if begun and begun.outcome:
            outcome = begun.outcome
        else:
            fitting = Fitting(run, record, source, extraction.store, split, chosen, earlier, ranks)
            outcome = fitting.fit(cache_gb, on_epoch)
    ranks.finish()

    failed = dict(extraction.failed)
    if outcome.finetuning:
        failed |= outcome.finetuning.failed
    return Training(run, outcome, len(split.train), len(split.val), failed)


def _settings(
    config: ConfigLike | None, preset: str | None, blocks: int | str | None, **options: Any
) -> TrainConfig:
    backbone = None if blocks is None else {"blocks": blocks}
    settings = load_config(config, preset, backbone=backbone, **options)
    if blocks is not None and not settings.finetune:
        raise InputError("--blocks says how much of the backbone to finetune; add --finetune")
    return settings


def _in_area_of(earlier: EarlierRun | None, videos: list[Video]) -> list[Video]:
    """Give each video that has no region the area that all of the earlier run's videos had."""
    area = earlier.record.shared_area if earlier else None
    if area is None:
        return videos
    return [video if video.region else video.with_defaults(area.region, area.ignore) for video in videos]


def _require_trainable(
    settings: TrainConfig,
    split: Split,
    classes: Classes,
    source: FeatureSource,
    earlier: EarlierRun | None,
    ranks: Ranks,
) -> None:
    """Refuse now whatever would stop training or finetuning after the hours that come first."""
    if not (split.train or earlier or source.aligned):
        raise InputError(
            f"{split.dataset_name}: has no labelled videos to go with the reviews; add some, or --init"
        )
    if settings.head_class.needs_texts if settings.train_head else source.aligned:
        known = earlier.record.classes if earlier else {}
        warn_of_undescribed(
            [name for name in classes.described if name not in known], classes.own, "--descriptions"
        )
    if not settings.train_head:
        return
    if earlier and earlier.record.has_head:
        added = list(classes.descriptions)[len(earlier.record.head_classes) :]
        if added:
            raise InputError(
                f"{earlier.path}: its head cannot train on for the new classes {some_of(added)}; "
                "leave out the head's settings, which keeps it as it is, or train without --init"
            )
    ranks.require_batch("batch_size", settings.batch_size, len(split.train))
    if not settings.finetune:
        return
    if isinstance(source, JoinedSource):
        raise InputError(
            "--finetune trains one backbone, but several stores are given; finetune on one, "
            "extract with that run as --weights, and join the new store"
        )
    ranks.require_batch("backbone.batch_size", settings.backbone.batch_size, len(split.train))
    if "imported" in source.recipe or source.recipe.get("fast"):
        raise InputError("--finetune needs exact features that lasvad extracts, not imported or --fast ones")
    split.keeping(_on_disk)
    source.encoder.require_finetunable(settings.backbone.blocks)


def _on_disk(videos: list[Video]) -> list[Video]:
    present = [video for video in videos if video.path.exists()]
    if not present:
        raise InputError(
            f"{videos[0].path}: no such file, and --finetune reads the videos; correct the paths"
        )
    return present


def _asked_areas(videos: Sequence[Video], store: Store | None) -> dict[str, Area]:
    """Return the area that each video's features will have, by id."""
    areas = {}
    for video in videos:
        stored = store.entries.get(video.id) if store else None
        areas[video.id] = video.area or (stored.area if stored else WHOLE_FRAME)
    return areas


def _require_same_request(
    run: Path,
    earlier: RunRecord,
    settings: TrainConfig,
    classes: Descriptions,
    source: FeatureSource,
    store: Store | None,
) -> None:
    """Refuse other settings, classes or features than the earlier run's, before hours of extraction."""
    crop_count = store.crops if store else source.encoder.recipe.crops
    config = _resolved(settings, len(earlier.train) * crop_count, source)
    asked = {"config": config, "recipe": source.recipe, "classes": classes, "outcome": None}
    require_same_run(run, earlier, earlier.model_copy(update=asked), {})


def _readable_split(split: Split, extraction: Extraction, ranks: Ranks) -> Split:
    """Leave out the videos that have no features, and refuse if too few remain."""
    split = split.keeping(lambda videos: readable(videos, extraction))
    if split.trains_head:
        ranks.require_batch("the number of readable videos", len(split.train), len(split.train))
    return split


def _new_record(
    settings: TrainConfig,
    classes: Descriptions,
    split: Split,
    source: FeatureSource,
    features: Store,
    seen: dict[str, SeenVideo],
) -> RunRecord:
    record = RunRecord(
        config=_resolved(settings, len(split.train) * features.crops, source),
        recipe=source.recorded(features, [video.id for video in split.train or split.reviewed]),
        dim=features.dim,
        aligned=source.aligned,
        classes=classes,
        train={video.id: seen[video.id] for video in split.train},
        val={video.id: seen[video.id] for video in split.val},
        reviewed={video.id: seen[video.id] for video in split.reviewed},
        has_head=split.trains_head,
    )
    # Asking for the temperature may load the encoder.
    if source.aligned and split.trains_head and settings.head_class.needs_texts:
        record.text_temperature = source.text_temperature
    return record


def _feature_source(
    store: Store | None,
    cache: Path,
    recipe: RecipeLike | None,
    options: dict[str, Any],
    weights: WeightsLike | None,
    runtime: Runtime,
    earlier: EarlierRun | None,
) -> FeatureSource:
    """Choose the recipe. A store that has features decides, and any that is asked for must be the same."""
    is_asked = recipe is not None or any(value is not None for value in options.values())
    if earlier:
        if is_asked:
            raise InputError(
                f"{earlier.path}: a run has its own recipe; leave out the recipe's options, or --init"
            )
        return run_source(earlier.path, earlier.record, weights, runtime)
    if isinstance(store, JoinedStore):
        if is_asked:
            raise InputError(
                f"{store}: each of these stores has its own recipe; leave out the recipe's options"
            )
        return recorded_source(store.recipe, weights, runtime, store)
    runtime = replace(runtime, weights=only_weights(weights))
    if runtime.weights is not None and Path(runtime.weights).is_dir():
        log.warning(
            "%s gives only its backbone and recipe; the head starts afresh, unlike with --init",
            runtime.weights,
        )
    if store is None or not (store.shards or store.damaged_shards):
        asked = chosen_recipe(recipe, runtime.weights, first_shard_spec(cache), **options)
        return FeatureSource.of_recipe(asked, runtime)
    source = FeatureSource.of_store(store, runtime)
    if is_asked:
        asked = chosen_recipe(recipe, runtime.weights, store.spec, **options)
        wanted = FeatureSource.of_recipe(asked, runtime).spec
        require_spec(source.spec, wanted, store.path, "leave out the recipe's options, or use a new store")
    return source


def _gather(
    source: FeatureSource,
    videos: Sequence[Video],
    store: Store | None,
    cache: Path,
    resuming: bool,
    ranks: Ranks,
) -> tuple[Extraction, dict[str, SeenVideo]]:
    """Get every video's features, and sum up each that has any."""

    def summed_up(extraction: Extraction) -> dict[str, SeenVideo]:
        return seen_videos(readable(videos, extraction), extraction.store)

    if ranks.count == 1:
        return source.gather_and_read(videos, store, cache, summed_up, keep_cache=resuming)
    extraction = _gather_in_shares(source, videos, store, cache, resuming, ranks)
    return extraction, summed_up(extraction)


def _gather_in_shares(
    source: FeatureSource,
    videos: Sequence[Video],
    store: Store | None,
    cache: Path,
    resuming: bool,
    ranks: Ranks,
) -> Extraction:
    """Have each process extract its share, after which all see them all."""
    share = balanced_parts(videos, ranks.count)[ranks.rank]
    own = source.gather(share, store, cache, keep_cache=resuming)
    failed = {video_id: reason for part in ranks.gathered(own.failed) for video_id, reason in part.items()}
    if isinstance(store, JoinedStore):  # nothing is left to extract, so this only finds each stream again
        usable = [video for video in videos if video.id not in failed]
        return Extraction(source.gather(usable, store, cache, keep_cache=True).store, failed=failed)
    displaced = [video_id for part in ranks.gathered(own.displaced) for video_id in part]
    features = Store(cache, missing_ok=True)
    if store is not None:
        features = Store(store, missing_ok=True).overlaid(features, displaced)
    return Extraction(features, failed=failed)


def _resolved(settings: TrainConfig, sample_count: int, source: FeatureSource) -> TrainConfig:
    if settings.best_crop is None:  # other projects' crops are nearly the same view, and they average them
        has_views = any(isinstance(spec, ExtractedSpec) and spec.crops > 1 for spec in source.spec.specs)
        settings = settings.model_copy(update={"best_crop": has_views})
    return resolve_config(settings, sample_count, source.aligned, source.encoder.finetune_learning_rate)
