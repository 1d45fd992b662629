"""`train`: from labelled videos to a run folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from ...data.classes import Descriptions, describe, read_descriptions
from ...data.dataset import DatasetLike, dataset_name, read_dataset
from ...data.errors import InputError, some_of
from ...data.files import PathLike, visible_entries
from ...data.settings import differences
from ...data.splits import require_both_kinds, training_split
from ...data.store import Store
from ...data.video import NORMAL, Video, class_key
from ...extract.recipe import RecipeLike, load_recipe
from ..config import ConfigLike, TrainConfig, load_config
from ..features import CACHE_FOLDER, FeatureSource, readable
from ..members import members_of, seen_in_training
from ..run import CHECKPOINT_FILE, RECORD_FILE, WEIGHTS_FILE, Outcome, RunRecord, build_head, save_tensors
from .samples import Samples, batches_per_epoch
from .trainer import Trainer, seeded
from .validation import validate

log = logging.getLogger(__name__)

_DEFAULT_UPDATES = 400
_DEFAULT_EPOCH_RANGE = (5, 200)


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
        return {"run": str(self.run), **self.outcome.model_dump(), **counts, "failed": self.failed}


def train(
    dataset: DatasetLike,
    output: PathLike,
    *,
    store: PathLike | None = None,
    recipe: RecipeLike | None = None,
    crops: int | None = None,
    stride_seconds: float | None = None,
    head: str | None = None,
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
    Features come from `store`, or are extracted by `recipe` and kept in the run.
    """
    run, name = Path(output), dataset_name(dataset)
    settings = load_config(config, preset, head=head, epochs=epochs, seed=seed)
    train_videos, val_videos = training_split(
        read_dataset(dataset), name, settings.val_fraction, settings.seed
    )
    classes = _classes(train_videos, descriptions)
    if store is None:
        source = FeatureSource.of_recipe(
            load_recipe(recipe or "clip", crops=crops, stride_seconds=stride_seconds), weights, device
        )
        features = Store(run / CACHE_FOLDER, missing_ok=True)
    elif (recipe, crops, stride_seconds) != (None, None, None):
        raise InputError(
            f"{store}: a store has its own recipe; give either --store or a recipe and its options"
        )
    else:
        features = Store(store)
        source = FeatureSource.of_store(features, weights, device)

    with _claimed(run):
        earlier = _earlier_run(run)
        if earlier:  # before hours of extraction, refuse what is sure to be refused afterwards
            config_now = _resolved(
                settings, len(earlier.train) * (features.crops or source.encoder.recipe.crops), source.aligned
            )
            _require_same(
                run,
                earlier,
                earlier.model_copy(
                    update={"config": config_now, "recipe": source.recipe, "classes": classes}
                ),
            )
        cache = store is None and earlier is None
        extraction = source.fill(features, train_videos + val_videos, decoder, progress, cache=cache)
        train_videos, val_videos = readable(train_videos, extraction), readable(val_videos, extraction)
        require_both_kinds(train_videos, name, "readable training")
        require_both_kinds(val_videos, name, "readable validation")
        record = RunRecord(
            config=_resolved(settings, len(train_videos) * features.crops, source.aligned),
            recipe=source.recipe,
            dim=features.dim,
            aligned=source.aligned,
            classes=classes,
            train=members_of(train_videos, features),
            val=members_of(val_videos, features),
        )
        if earlier:
            _require_same(run, earlier, record)
            log.info("%s: %s", run, "already trained" if earlier.outcome else "resuming")
        outcome = (earlier and earlier.outcome) or _fit(
            run, record, source, features, train_videos, val_videos, cache_gb, progress
        )
    return Training(run, outcome, len(train_videos), len(val_videos), extraction.failed)


def _classes(videos: list[Video], descriptions: PathLike | None) -> Descriptions:
    names = sorted({name for video in videos for name in video.labels or ()}, key=class_key)
    own = {} if descriptions is None else read_descriptions(Path(descriptions))
    if unused := [name for name in own if class_key(name) not in map(class_key, [NORMAL, *names])]:
        log.warning("%s: no training video is labelled %s", descriptions, some_of(unused))
    return describe(names, own)


def _resolved(config: TrainConfig, sample_count: int, aligned: bool) -> TrainConfig:
    epochs = np.clip(
        round(_DEFAULT_UPDATES / batches_per_epoch(sample_count, config.batch_size)), *_DEFAULT_EPOCH_RANGE
    )
    # LAS-VAD on CLIP features starts from CLIP's own scores, which a high rate would wipe out.
    learning_rate = 5e-4 if config.head != "lasvad" else 1e-4 if aligned else 1e-3
    return config.model_copy(
        update={
            "epochs": config.epochs or int(epochs),
            "learning_rate": config.learning_rate or learning_rate,
        }
    )


@contextmanager
def _claimed(run: Path) -> Iterator[None]:
    others = [entry.name for entry in visible_entries(run) if entry.name != CACHE_FOLDER]
    if others and RECORD_FILE not in others:
        raise InputError(f"{run}: already holds {some_of(others)}; train into a new or empty folder")
    run.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(run / ".lock", timeout=0):
            yield
    except filelock.Timeout:
        raise InputError(f"{run}: another process is training here; wait, or use another folder") from None


def _earlier_run(run: Path) -> RunRecord | None:
    """The record in `run`, if there is finished or resumable work to go with it."""
    if not (run / RECORD_FILE).exists():
        return None
    earlier = RunRecord.read(run)
    return earlier if (run / (WEIGHTS_FILE if earlier.outcome else CHECKPOINT_FILE)).exists() else None


def _require_same(run: Path, earlier: RunRecord, record: RunRecord) -> None:
    def identity(of: RunRecord) -> dict[str, Any]:
        videos = {"__all__": {"labels", "sha256"}}
        return of.model_dump(
            mode="json",
            include={"config": True, "recipe": True, "classes": True, "train": videos, "val": videos},
        )

    if found := differences(identity(earlier), identity(record)):
        reuse = f", with --store {run / CACHE_FOLDER} to reuse its features" * (run / CACHE_FOLDER).exists()
        raise InputError(f"{run}: holds another run ({some_of(found, 2)}); train into another folder{reuse}")


def _fit(
    run: Path,
    record: RunRecord,
    source: FeatureSource,
    store: Store,
    train_videos: list[Video],
    val_videos: list[Video],
    cache_gb: float | None,
    progress: bool,
) -> Outcome:
    config = record.config
    if copies := seen_in_training(record.train, record.val):
        log.warning("%d validation videos are copies of training videos: %s", len(copies), some_of(copies))
    texts = source.class_texts(record.classes) if config.head == "lasvad" else None
    samples = Samples(store, train_videos, list(record.classes), config.max_steps, source.device, cache_gb)
    with seeded(config.seed, source.device):
        head = build_head(config, record.dim, texts, record.aligned)
    head.to(source.device).fit_inputs(*samples.overview())
    record.write(run)
    trainer = Trainer(
        head,
        samples,
        lambda h: validate(h, store, val_videos, config.max_steps),
        config,
        run,
    )
    best, record.outcome = trainer.fit(progress)
    save_tensors(run / WEIGHTS_FILE, best.state_dict())
    record.write(run)
    (run / CHECKPOINT_FILE).unlink(missing_ok=True)
    return record.outcome
