"""What `--weights` may name: a checkpoint file, a run folder, or `random`."""

import json
import logging
from pathlib import Path
from typing import Any

import safetensors.torch

from ..data.errors import InputError
from ..data.files.atomic import PathLike, write_bytes
from ..data.files.settings import validated
from ..models.encoders.clip import pretrained_clip, random_clip_tensors
from ..models.encoders.video import VIDEO_NETWORKS, random_tensors
from ..models.weights.checkpoints import file_sha256
from ..models.weights.downloads import PUBLISHED, cache_folder
from .recipe import RANDOM, Recipe, RecipeLike, load_recipe

log = logging.getLogger(__name__)

RECORD_FILE = "run.json"
FINETUNED_FILE = "backbone.safetensors"
ORIGINAL_FILE = "backbone.original"
"""A copy of the user's own checkpoint, in a run that finetuned it and then kept the frozen model."""


def chosen_recipe(
    recipe: RecipeLike | None, weights: PathLike | None, **options: float | bool | None
) -> Recipe:
    """Without a `recipe`: that of the run that `weights` names, or else `clip`."""
    if recipe is None:
        recipe = _run_recipe(Path(weights)) if weights and Path(weights).is_dir() else "clip"
    return load_recipe(recipe, **options)  # type: ignore[arg-type]


def identified(recipe: Recipe, weights: PathLike | None) -> tuple[Recipe, Path | None]:
    """The recipe with the identity of `weights`, and their file unless `fetch` can find it later."""
    path = None if weights is None else Path(weights)
    if weights == RANDOM:
        recipe, path = recipe.model_copy(update={"pretrained": RANDOM, "weights_sha256": None}), None
    elif path and path.is_dir():
        return _of_run(recipe, path)
    if path is None and recipe.weights_sha256 is not None:
        return recipe, None
    path = path or fetch(recipe)
    return recipe.model_copy(update={"weights_sha256": file_sha256(path)}), path


def _of_run(recipe: Recipe, run: Path) -> tuple[Recipe, Path | None]:
    own, path = _run_recipe(run), carried_backbone(run)
    if own.encoder != recipe.encoder:
        raise InputError(f"{run}: its backbone is {own.encoder}, not {recipe.encoder}; leave out --recipe")
    finetuned = (read_record(run)["outcome"].get("finetuning") or {}).get("epoch")
    if file_sha256(path) != own.weights_sha256 if path else finetuned:
        raise InputError(
            f"{path or run / FINETUNED_FILE}: missing or damaged; copy the whole run folder again"
        )
    identity = {"pretrained": own.pretrained, "weights_sha256": own.weights_sha256}
    return recipe.model_copy(update=identity), path


def carried_backbone(run: Path) -> Path | None:
    return next((run / name for name in (FINETUNED_FILE, ORIGINAL_FILE) if (run / name).is_file()), None)


def fetch(recipe: Recipe) -> Path:
    """The weights that the recipe names, from a cache if they are there."""
    if recipe.pretrained is None:
        raise InputError(
            f"the recipe names no published weights for {recipe.encoder}; pass a file with --weights"
        )
    is_video = recipe.encoder in VIDEO_NETWORKS
    if recipe.pretrained == RANDOM:
        log.warning(
            "%s has random weights, as asked: until it is finetuned, it knows nothing", recipe.encoder
        )
        tensors = random_tensors if is_video else random_clip_tensors
        path = cache_folder() / "weights" / f"random-{recipe.encoder}.safetensors"
        if not path.exists():
            write_bytes(path, safetensors.torch.save(tensors(recipe.encoder)))
        return path
    if is_video:
        return PUBLISHED[recipe.pretrained].fetch()
    return pretrained_clip(recipe.encoder, recipe.pretrained).file.fetch()


def read_record(run: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((run / RECORD_FILE).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{run / RECORD_FILE}: damaged; copy the whole run folder again") from error


def _run_recipe(run: Path) -> Recipe:
    if not (run / RECORD_FILE).is_file():
        raise InputError(f"{run}: a folder but not a run; --weights needs a checkpoint file or a run")
    record = read_record(run)
    if not record.get("outcome"):
        raise InputError(f"{run}: training has not finished; run the same `train` command to resume")
    if "imported" in record["recipe"]:
        raise InputError(f"{run}: was trained on imported features and has no backbone; give other --weights")
    return validated(Recipe, record["recipe"], run / RECORD_FILE)
