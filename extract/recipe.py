"""A recipe is everything that decides a feature's value."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, model_validator

from ..data.errors import InputError, closest
from ..data.files.atomic import PathLike
from ..data.files.settings import read_mapping, validated
from ..data.store.spec import ExtractedSpec, FeatureSpec
from ..models.encoders.base import Preprocessing
from ..models.encoders.registry import find_encoder, plugin_encoders, registered_encoder
from ..models.registry import PluginError
from ..models.weights.checkpoints import WeightsError

log = logging.getLogger(__name__)

DEFAULT_RECIPE = "clip-whole"
RANDOM = "random"
"""As `--weights` or as a recipe's `pretrained`: seeded random weights."""
_NEW_FEATURES = {"sixteen_bit": "stretch", "zero_shot": 2, "bfloat16": True}
"""Where new features differ from those whose record lacks the field."""
_KEPT_BY_A_STORE = (*_NEW_FEATURES, "motion")
_CORNER_CROP_MARGIN = 256 / 224
_LEAST_STRIDE_FRAMES = 16
# Of each group exactly one is set, so giving one clears the others.
_ALTERNATIVES = (("stride_frames", "stride_seconds", "segments"), ("short_side", "frame_size"))


class Recipe(ExtractedSpec):
    """A spec that this version can extract by. Make one with `load_recipe`."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for group in _ALTERNATIVES:
            if sum(getattr(self, name) is not None for name in group) != 1:
                raise ValueError(f"give exactly one of {', '.join(group)}")
        if self.crop_size > (smallest := min(self.frame_size or [self.short_side or 0])):
            raise ValueError(
                f"crop_size {self.crop_size} exceeds the resized frame's {smallest} pixels; lower it"
            )
        if self.subtract_mean_clip and (self.segments or 0) < 2:
            raise ValueError("subtract_mean_clip needs two or more segments")
        if self.pooling != "none" and self.segments:
            raise ValueError("pooling needs a stride, not segments")
        if self.gate and (self.clip_frames > 1 or self.subtract_mean_clip):
            raise ValueError("gate is for an image encoder, without subtract_mean_clip; leave it out")
        if self.tail == "black" and not self.segments:
            raise ValueError("tail: black is for segments; use keep or loop")
        return self

    def continuing(self, earlier: FeatureSpec | None) -> Self:
        """Return this recipe for adding to `earlier` features, which keep the settings of their time."""
        if not isinstance(earlier, ExtractedSpec):
            return self
        if self.motion and not earlier.motion:
            log.warning("the store has no motion, and keeps what it has; for motion, extract into a new one")
        kept = {name: getattr(earlier, name) for name in _KEPT_BY_A_STORE}
        if self.fast and self.gate and earlier.fast and not earlier.gate:
            log.warning(
                "the store has no gate, so every picture is encoded; a new store would skip still ones"
            )
            kept["gate"] = False
        return self.model_copy(update=kept)


RecipeLike = Recipe | PathLike | Mapping[str, Any]


def load_recipe(
    recipe: RecipeLike = DEFAULT_RECIPE,
    *,
    crops: int | None = None,
    stride_seconds: float | None = None,
    fast: bool | None = None,
) -> Recipe:
    """Make a recipe, and apply the options to it.

    `recipe` is the name of a recipe or an encoder, an open_clip `MODEL/TAG`, or changes to one of those as a
    mapping or a YAML file.
    """
    if not isinstance(recipe, Recipe):
        recipe = _read(recipe)
    changes: dict[str, Any] = {} if stride_seconds is None else {"stride_seconds": stride_seconds}
    if fast is not None:
        changes["fast"] = fast
    if crops is not None:
        changes["crops"] = crops
        if crops >= 5 and recipe.short_side == recipe.crop_size:  # else top and bottom corners would coincide
            changes["short_side"] = round(recipe.crop_size * _CORNER_CROP_MARGIN)
    if fast and not recipe.fast:
        _require_fast_form(recipe.encoder)
    recipe = _changed(recipe, changes, "options")
    _require_distinct_crops(recipe)
    return recipe


def _read(given: PathLike | Mapping[str, Any]) -> Recipe:
    """Make a new recipe and check it against its encoder, which a recorded one must be able to do without."""
    source = "the recipe" if isinstance(given, Mapping) else str(given)
    with weights_errors():
        if isinstance(given, Mapping):
            recipe = _derived(given, source)
        elif source not in shipped_recipes() and Path(given).is_file():
            recipe = _derived(read_mapping(Path(given)), source)
        else:
            recipe = _named(source)
    try:
        find_encoder(recipe.encoder).require_input(recipe.encoder, recipe.clip_frames, recipe.crop_size)
    except (WeightsError, PluginError) as error:
        raise InputError(f"{source}: {error}") from error
    if recipe.fast:
        _require_fast_form(recipe.encoder)
    return recipe


def _require_fast_form(encoder: str) -> None:
    with weights_errors():
        if not find_encoder(encoder).has_fast_form(encoder):
            raise InputError(
                f"{encoder} has no fast form; leave out --fast, or use a plain CLIP ViT "
                "such as the clip recipe's"
            )


def _require_distinct_crops(recipe: Recipe) -> None:
    """Refuse crops that coincide. Three need a margin along one side of the frame, and corners along both."""
    sides = recipe.frame_size or (recipe.short_side, None)
    bare_sides = sides.count(recipe.crop_size)
    if (recipe.crops == 3 and bare_sides == 2) or (recipe.crops >= 5 and bare_sides):
        setting = "frame_size" if recipe.frame_size else "short_side"
        raise InputError(
            f"{recipe.crops} crops would repeat one another, as the recipe's {setting} leaves no margin "
            f"around its {recipe.crop_size}-pixel crop; take fewer, or raise {setting} in a recipe file"
        )


@cache
def shipped_recipes() -> dict[str, dict[str, Any]]:
    """Return, by name, how each shipped recipe differs from its base."""
    return read_mapping(Path(__file__).with_name("recipes.yaml"))


def _shipped(name: str) -> Recipe:
    changes = dict(shipped_recipes()[name])
    base = _shipped(changes.pop("base")) if "base" in changes else Recipe.model_validate(_NEW_FEATURES)
    return _changed(base, changes, name)


def _named(name: str) -> Recipe:
    if name.lower() in shipped_recipes():
        if name in plugin_encoders():
            raise InputError(f"'{name}' is both a shipped recipe and a plugin's encoder; rename the encoder")
        return _shipped(name.lower())
    encoder, _, tag = name.partition("/")
    recipe = None
    if registered_encoder(name):
        recipe = _of_encoder(name, None) or _shipped_for(name)
    elif tag and Path(name).suffix.lower() not in (".yaml", ".yml", ".json"):
        recipe = _of_encoder(encoder, tag)
    if recipe:
        return recipe
    if meant := closest(name, [*shipped_recipes(), *plugin_encoders()]):
        raise InputError(
            f"unknown recipe '{name}'; did you mean '{meant}'? For your own encoder, pass --plugin"
        )
    raise InputError(
        f"unknown recipe '{name}'; use {', '.join(shipped_recipes())}, an open_clip MODEL/TAG, timm:NAME, "
        "hf:REPO, pytorchvideo:NAME or a recipe file, or pass your own encoder's file with --plugin"
    )


def _encoder_fields(name: str) -> dict[str, Any]:
    """Return the fields that change with the encoder, whatever the preprocessing."""
    encoder = find_encoder(name)
    name = encoder.full_name(name)
    return {
        "encoder": name,
        "pretrained": encoder.default_pretrained(name),
        "weights_sha256": None,
        "text_tower": encoder.has_text_tower(name) if registered_encoder(name) else None,
    }


def _of_encoder(name: str, pretrained: str | None) -> Recipe | None:
    """Make the recipe that an encoder's weights were trained with, if the encoder knows it."""
    fields = _encoder_fields(name)
    fields["pretrained"] = pretrained or fields["pretrained"]
    preprocessing = find_encoder(name).preprocessing_of(fields["encoder"], fields["pretrained"])
    if preprocessing is None:
        return None
    return _changed(Recipe(), fields | _preprocessing_fields(preprocessing) | _NEW_FEATURES, name)


def _preprocessing_fields(preprocessing: Preprocessing) -> dict[str, Any]:
    fields = asdict(preprocessing)
    if not (preprocessing.short_side or preprocessing.frame_size):
        fields["short_side"] = preprocessing.crop_size
    span_frames = preprocessing.clip_frames * preprocessing.frame_step
    fields["stride_frames"] = max(span_frames, _LEAST_STRIDE_FRAMES)
    return fields


def _shipped_for(encoder: str) -> Recipe | None:
    """Return the first shipped recipe that uses `encoder`."""
    return next((recipe for recipe in map(_shipped, shipped_recipes()) if recipe.encoder == encoder), None)


def _derived(fields: Mapping[str, Any], source: object) -> Recipe:
    """Apply a user's fields to their `base`. Without one, an encoder that they name brings its own."""
    changes = dict(fields)
    base = _named(str(changes.pop("base", "clip")))
    encoder = str(changes.pop("encoder", base.encoder))
    if encoder != base.encoder:
        own = None if "base" in fields else _default_base(encoder, changes)
        base = own or base.model_copy(update=_encoder_fields(encoder))
    if changes.get("pretrained", base.pretrained) != base.pretrained:
        changes.setdefault("weights_sha256", None)
    return _changed(base, changes, source)


def _default_base(encoder: str, changes: Mapping[str, Any]) -> Recipe | None:
    pretrained = changes.get("pretrained")
    published = None if pretrained in (None, RANDOM) else str(pretrained)
    if recipe := _of_encoder(encoder, published):
        return recipe
    # Fields that lay out a video network's clips themselves are changes to `clip`, like any others.
    return None if "clip_frames" in changes else _shipped_for(encoder)


def _changed(recipe: Recipe, changes: Mapping[str, Any], source: object) -> Recipe:
    fields = recipe.to_json()
    for group in _ALTERNATIVES:
        if any(changes.get(name) is not None for name in group):
            fields |= dict.fromkeys(group)
    if changes.get("fast", recipe.fast) != recipe.fast:  # the gate comes and goes with it, unless it is given
        fields["gate"] = changes["fast"] and not (
            changes.get("subtract_mean_clip") or recipe.subtract_mean_clip
        )
    return validated(Recipe, fields | dict(changes), source)


@contextmanager
def weights_errors() -> Iterator[None]:
    """Raise the errors of `models`, about weights and plugins, as the InputError that users know."""
    try:
        yield
    except (WeightsError, PluginError) as error:
        raise InputError(str(error)) from error
