"""`inspect`: what a store or a run holds."""

from pathlib import Path
from typing import Any

from ...data.datasets.area import count_areas
from ...data.errors import InputError
from ...data.files.atomic import PathLike
from ...data.store.spec import FeatureSpec, JoinedSpec
from ...data.store.store import Store


def inspect(path: PathLike) -> dict[str, Any]:
    """Summarise a store or a run, ready for JSON."""
    folder = Path(path)
    store = Store(folder, missing_ok=True)
    if store or store.damaged_shards:
        return store.summary()
    from .record import RECORD_FILE, RunRecord  # imports torch, which a store's summary does not need

    if not (folder / RECORD_FILE).exists():
        raise InputError(
            f"{folder}: neither a store nor a run; give the folder that `extract` or `train` wrote"
        )
    record = RunRecord.read(folder)
    return {
        "kind": "run",
        "format_version": record.format_version,
        "finished": record.outcome is not None,
        "head": record.config.head if record.has_head else None,
        "classes": list(record.classes),
        "train_videos": len(record.train),
        "val_videos": len(record.val),
        **(record.outcome.to_json() if record.outcome else {}),
        "areas": count_areas(record.areas),
        **_features(record.frozen_spec, record.recipe),
        "config": record.config.model_dump(mode="json"),
    }


def _features(spec: FeatureSpec, recipe: dict[str, Any]) -> dict[str, Any]:
    """Describe a run's features: their recipe, or else each stream's under its name."""
    if not isinstance(spec, JoinedSpec):
        return {"recipe": recipe}
    return {"streams": {stream.name: {"dim": stream.dim, "recipe": stream.recipe} for stream in spec.streams}}
