"""`train`: from labelled videos to a run folder."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...data.datasets.classes import describe
from ...data.datasets.description_files import Descriptions, read_descriptions
from ...data.datasets.labels import NORMAL, class_key
from ...data.datasets.reading import DatasetLike, dataset_name, read_dataset
from ...data.datasets.splits import require_both_kinds, training_split
from ...data.datasets.video import Video, class_names
from ...data.errors import InputError, some_of
from ...data.files.atomic import PathLike
from ...data.store.spec import require_spec
from ...data.store.store import Store, first_shard_spec
from ...extract.distributed.parts import balanced_parts
from ...extract.job import Extraction
from ...extract.recipe import RecipeLike, weights_errors
from ...extract.runtime import Runtime
from ...extract.weights import chosen_recipe
from ...models.encoders.clip import is_plain_vit
from ..features import FeatureSource, open_store, readable
from ..run.config import ConfigLike, TrainConfig, load_config
from ..run.leakage import seen_videos
from ..run.record import FEATURES_FOLDER, Outcome, RunRecord
from .fitting import Fitting
from .folder import claim_run, require_same_run
from .ranks import Ranks, join
from .stage import batches_per_epoch

log = logging.getLogger(__name__)

_DEFAULT_UPDATES = 400
_DEFAULT_EPOCH_RANGE = (5, 200)
_DEFAULT_BACKBONE_EPOCHS = 5


@dataclass(frozen=True)
class Training:
    run: Path
    outcome: Outcome
    train_videos: int
    val_videos: int
    failed: dict[str, str]
    """Videos that could not be read and were left out."""

    def to_json(self) -> dict[str, Any]:
        counts = {"train_videos": self.train_videos, "val_videos": self.val_videos}
        return {"run": str(self.run), **self.outcome.to_json(), **counts, "failed": self.failed}


def train(
    dataset: DatasetLike,
    output: PathLike,
    *,
    store: PathLike | None = None,
    normal: str | Sequence[str] = (),
    fps: float | None = None,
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
    cache_gb: float | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    progress: bool = True,
) -> Training:
    """Train a detector into the folder `output`. The same call again resumes an interrupted run.

    Test rows are never read. Without `val` rows, whole groups are held out to select on.
    Features come from `store`. Those that it lacks are extracted, by `recipe` if it is new or not given.
    With `finetune`, the backbone's last `blocks` then train with the head, from the raw videos.
    Under `torchrun`, every process makes this call and they share the work.
    """
    run, name = Path(output), dataset_name(dataset)
    backbone = None if blocks is None else {"blocks": blocks}
    settings = load_config(
        config, preset, head=head, finetune=finetune, backbone=backbone, epochs=epochs, seed=seed
    )
    if blocks is not None and not settings.finetune:
        raise InputError("--blocks says how much of the backbone to finetune; add --finetune")
    train_videos, val_videos = training_split(
        read_dataset(dataset, normal=normal, fps=fps), name, settings.val_fraction, settings.seed
    )
    classes = _classes(train_videos, descriptions)
    recipe_options = {"crops": crops, "stride_seconds": stride_seconds, "fast": fast}
    stored = None if store is None else open_store(store)
    if weights is not None and Path(weights).is_dir():
        log.warning("%s gives only its backbone and recipe; the head starts afresh", weights)

    ranks, device = join(device)
    runtime = Runtime(weights, device, decoder, progress and ranks.leads)
    with ExitStack() as stack:
        cache = run / FEATURES_FOLDER
        source = _source(stored, cache, recipe, recipe_options, runtime)
        ranks.require_batch("batch_size", settings.batch_size, len(train_videos))
        if settings.finetune:
            ranks.require_batch("backbone.batch_size", settings.backbone.batch_size, len(train_videos))
            _require_finetunable(
                source, settings.backbone.blocks, {"training": train_videos, "validation": val_videos}, name
            )
        earlier = ranks.from_lead(lambda: stack.enter_context(claim_run(run)))
        if earlier:  # before hours of extraction, refuse what is sure to be refused afterwards
            crop_count = stored.crops if stored else source.encoder.recipe.crops
            resolved = _resolved(settings, len(earlier.train) * crop_count, source.aligned)
            asked = {"config": resolved, "recipe": source.recipe, "classes": classes, "outcome": None}
            require_same_run(run, earlier, earlier.model_copy(update=asked), {})
        videos = train_videos + val_videos
        extraction = _gather(source, videos, stored, cache, earlier is not None, ranks)
        features = extraction.store
        train_videos, val_videos = readable(train_videos, extraction), readable(val_videos, extraction)
        require_both_kinds(train_videos, name, "readable training")
        require_both_kinds(val_videos, name, "readable validation")
        ranks.require_batch("the number of readable videos", len(train_videos), len(train_videos))
        record = RunRecord(
            config=_resolved(settings, len(train_videos) * features.crops, source.aligned),
            recipe=source.recipe,
            dim=features.dim,
            aligned=source.aligned,
            text_temperature=earlier.text_temperature if earlier else source.text_temperature,
            classes=classes,
            train=seen_videos(train_videos, features),
            val=seen_videos(val_videos, features),
        )
        if earlier:
            require_same_run(run, earlier, record, extraction.failed)
            log.info("%s: %s", run, "already trained" if earlier.outcome else "resuming")
        fitting = Fitting(run, record, source, features, train_videos, val_videos, ranks)
        outcome = (earlier and earlier.outcome) or fitting.fit(cache_gb)
    ranks.finish()
    failed = extraction.failed | (outcome.finetuning.failed if outcome.finetuning else {})
    return Training(run, outcome, len(train_videos), len(val_videos), failed)


def _require_finetunable(
    source: FeatureSource, blocks: int | str, splits: dict[str, list[Video]], name: str
) -> None:
    """Whatever would stop finetuning should do so before the hours that come first."""
    if "imported" in source.recipe or source.recipe.get("fast"):
        raise InputError("--finetune needs exact features that lasvad extracts, not imported or --fast ones")
    encoder = source.encoder
    if blocks != "all" and encoder.has_text and not is_plain_vit(encoder.recipe.encoder):
        raise InputError(f"{encoder.recipe.encoder} has no plain ViT blocks to count; use --blocks all")
    for role, videos in splits.items():
        if not (present := [video for video in videos if video.path.exists()]):
            raise InputError(
                f"{videos[0].path}: no such file, and --finetune reads the videos; correct the paths"
            )
        require_both_kinds(present, name, f"readable {role}")
    with weights_errors():
        encoder.weights_file()


def _source(
    store: Store | None,
    cache: Path,
    recipe: RecipeLike | None,
    options: dict[str, Any],
    runtime: Runtime,
) -> FeatureSource:
    """A store that has features decides the recipe, and any that is also asked for must be the same."""
    if store is None or not (store.shards or store.damaged_shards):
        asked = chosen_recipe(recipe, runtime.weights, **options)
        return FeatureSource.of_recipe(asked.continuing(first_shard_spec(cache)), runtime)
    source = FeatureSource.of_store(store, runtime)
    if recipe is not None or any(value is not None for value in options.values()):
        asked = chosen_recipe(recipe or source.encoder.recipe, runtime.weights, **options)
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
) -> Extraction:
    """Each process extracts its share, and then all see all the features."""
    if ranks.count == 1:
        return source.gather(videos, store, cache, keep_cache=resuming)
    share = balanced_parts(videos, ranks.count)[ranks.rank]
    own = source.gather(share, store, cache, keep_cache=resuming)
    failed = {video_id: reason for part in ranks.gathered(own.failed) for video_id, reason in part.items()}
    displaced = [video_id for part in ranks.gathered(own.displaced) for video_id in part]
    features = Store(cache, missing_ok=True)
    if store is not None:
        features = Store(store, missing_ok=True).overlaid(features, displaced)
    return Extraction(features, failed=failed)


def _classes(videos: list[Video], descriptions: PathLike | None) -> Descriptions:
    names = class_names(videos)
    own = {} if descriptions is None else read_descriptions(Path(descriptions))
    if unused := [name for name in own if class_key(name) not in map(class_key, [NORMAL, *names])]:
        log.warning("%s: no training video is labelled %s", descriptions, some_of(unused))
    return describe(names, own)


def _resolved(config: TrainConfig, sample_count: int, aligned: bool) -> TrainConfig:
    epochs = np.clip(
        round(_DEFAULT_UPDATES / batches_per_epoch(sample_count, config.batch_size)), *_DEFAULT_EPOCH_RANGE
    )
    learning_rate = config.head_class.learning_rate
    if aligned:
        learning_rate = config.head_class.aligned_learning_rate or learning_rate
    backbone = {
        "epochs": config.backbone.epochs or config.epochs or _DEFAULT_BACKBONE_EPOCHS,
        # TACnet's rate. At CLIP's, a few steps move C3D's mean feature by most of the features' own spread.
        "learning_rate": config.backbone.learning_rate or (1e-5 if aligned else 1e-6),
    }
    return config.model_copy(
        update={
            "epochs": config.epochs or int(epochs),
            "learning_rate": config.learning_rate or learning_rate,
            "backbone": config.backbone.model_copy(update=backbone),
        }
    )
