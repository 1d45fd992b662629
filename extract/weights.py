"""What `--weights` may name: a checkpoint file, a run folder, or `random`."""

import json
import logging
import time
from pathlib import Path
from typing import Any

from ..data.errors import InputError
from ..data.files.atomic import PathLike
from ..data.files.settings import validated
from ..data.store.spec import ExtractedSpec, FeatureSpec
from ..models.encoders.registry import find_encoder
from ..models.weights import runs
from ..models.weights.checkpoints import file_sha256
from .cache import recall, remember
from .recipe import DEFAULT_RECIPE, RANDOM, Recipe, RecipeLike, load_recipe, weights_errors

log = logging.getLogger(__name__)

_SETTLED_SECONDS = 3  # a younger file could change again within one tick of a coarse clock


def chosen_recipe(
    recipe: RecipeLike | None, weights: PathLike | None, stored: FeatureSpec | None = None, **options: Any
) -> Recipe:
    """Load `recipe`, or else that of the `stored` features or of the run `weights`, or the default."""
    if recipe is None and isinstance(stored, ExtractedSpec):
        recipe = validated(Recipe, stored.to_json(), "the store's recipe")
    if recipe is None and weights and Path(weights).is_dir():
        with weights_errors():
            recipe = _recipe_of(runs.read_backbone(Path(weights)))
    return load_recipe(DEFAULT_RECIPE if recipe is None else recipe, **options).continuing(stored)


def identified(recipe: Recipe, weights: PathLike | None) -> tuple[Recipe, Path | None]:
    """Return the recipe with the identity of `weights`, and their file unless `fetch` can find it later."""
    path = None if weights is None else Path(weights)
    if weights == RANDOM:
        recipe, path = recipe.model_copy(update={"pretrained": RANDOM, "weights_sha256": None}), None
    elif path and path.is_dir():
        return _of_run(recipe, path)
    if path is None and recipe.weights_sha256 is not None:
        return recipe, None
    path = path or fetch(recipe)
    return recipe.model_copy(update={"weights_sha256": file_sha256(path)}), path


def fetch(recipe: Recipe) -> Path:
    """Return a file of the weights that the recipe names, from a cache if they are there."""
    name, encoder = recipe.encoder, find_encoder(recipe.encoder)
    if recipe.pretrained is None:
        raise InputError(f"the recipe names no published weights for {name}; pass a file with --weights")
    if recipe.pretrained == RANDOM:
        log.warning("%s has random weights, as asked: until it is finetuned, it knows nothing", name)
        return encoder.random_weights(name)
    return encoder.fetch_weights(name, recipe.pretrained)


def verified_file(recipe: Recipe) -> Path:
    """Fetch the recipe's weights and check their hash. Neither is repeated while the file is untouched."""
    key = ["files", recipe.encoder, recipe.pretrained, recipe.weights_sha256]
    if content := recall(key):
        place, stamp = json.loads(content)
        if _stamp(Path(place)) == stamp:
            return Path(place)
    path = fetch(recipe)
    stamp = _stamp(path)
    if file_sha256(path) != recipe.weights_sha256:
        raise InputError(
            f"{path.resolve()}: not the recipe's weights (SHA-256 {recipe.weights_sha256}); "
            "pass those, or the run that finetuned them, with --weights; or delete this file if "
            "it is damaged"
        )
    if stamp and recipe.pretrained != RANDOM:  # whose warning must not be skipped
        remember(key, json.dumps([str(path.absolute()), stamp]).encode())
    return path


def _stamp(path: Path) -> list[int] | None:
    """Return numbers that any write to a file changes, or None if it is missing or has just been written."""
    try:
        stat = path.stat()
    except OSError:
        return None
    if time.time() - stat.st_ctime < _SETTLED_SECONDS:
        return None
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _of_run(recipe: Recipe, run: Path) -> tuple[Recipe, Path | None]:
    backbone = runs.read_backbone(run)
    own = _recipe_of(backbone)
    if own.encoder != recipe.encoder:
        raise InputError(f"{run}: its backbone is {own.encoder}, not {recipe.encoder}; leave out --recipe")
    identity = {"pretrained": own.pretrained, "weights_sha256": own.weights_sha256}
    return recipe.model_copy(update=identity), backbone.weights_file()


def _recipe_of(backbone: runs.RunBackbone) -> Recipe:
    return validated(Recipe, backbone.recipe, backbone.run / runs.RECORD_FILE)
