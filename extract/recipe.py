"""A recipe is everything that decides a feature's value."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, model_validator

from ..data.errors import InputError, closest
from ..data.files.atomic import PathLike
from ..data.files.settings import read_mapping, validated
from ..data.store.spec import ExtractedSpec, FeatureSpec
from ..models.encoders.clip import pretrained_clip
from ..models.encoders.video import VIDEO_NETWORKS
from ..models.weights.checkpoints import WeightsError
from ..models.weights.downloads import PUBLISHED

RANDOM = "random"
"""As `--weights` or as a recipe's `pretrained`: seeded random weights."""
_NEW_FEATURES = {"sixteen_bit": "stretch", "zero_shot": 2}
"""Where new features differ from those whose record lacks the field."""
_CORNER_CROP_MARGIN = 256 / 224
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
        if self.tail == "black" and not self.segments:
            raise ValueError("tail: black is for segments; use keep or loop")
        spec = VIDEO_NETWORKS.get(self.encoder)
        if spec is None and self.clip_frames > 1:
            raise ValueError(
                f"{self.encoder} takes single frames; the video encoders are {', '.join(VIDEO_NETWORKS)}"
            )
        if spec and not spec.accepts(self.clip_frames, self.crop_size):
            raise ValueError(
                f"{self.encoder} takes {'exactly' if spec.fixed_clip else 'at least'} {spec.min_frames} "
                f"frames of {spec.min_size} pixels; change clip_frames or crop_size"
            )
        if spec and self.pretrained not in (None, RANDOM, *PUBLISHED):
            raise ValueError(f"pretrained is '{self.pretrained}'; use one of {', '.join(PUBLISHED)}")
        return self

    def continuing(self, earlier: FeatureSpec | None) -> Self:
        """Return this recipe for adding to `earlier` features, which keep the settings of their time."""
        if not isinstance(earlier, ExtractedSpec):
            return self
        return self.model_copy(update={name: getattr(earlier, name) for name in _NEW_FEATURES})


RecipeLike = Recipe | PathLike | Mapping[str, Any]


def load_recipe(
    recipe: RecipeLike = "clip",
    *,
    crops: int | None = None,
    stride_seconds: float | None = None,
    fast: bool | None = None,
) -> Recipe:
    """A recipe's name; an open_clip `MODEL/TAG`; or changes to one, as a mapping or a YAML file."""
    if isinstance(recipe, Mapping):
        recipe = _derived(recipe, "the recipe")
    elif not isinstance(recipe, Recipe):
        is_file = str(recipe) not in shipped_recipes() and Path(recipe).is_file()
        recipe = _derived(read_mapping(Path(recipe)), recipe) if is_file else _named(str(recipe))
    changes: dict[str, Any] = {} if stride_seconds is None else {"stride_seconds": stride_seconds}
    if fast is not None:
        changes["fast"] = fast
    if crops is not None:
        changes["crops"] = crops
        if crops >= 5 and recipe.short_side == recipe.crop_size:  # else top and bottom corners would coincide
            changes["short_side"] = round(recipe.crop_size * _CORNER_CROP_MARGIN)
    recipe = _changed(recipe, changes, "options")
    _require_distinct_crops(recipe)
    return recipe


def _require_distinct_crops(recipe: Recipe) -> None:
    """Three crops need a margin along one side of the resized frame, and the corners along both."""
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
    return read_mapping(Path(__file__).with_name("recipes.yaml"))


def _named(name: str) -> Recipe:
    if (fields := shipped_recipes().get(name.lower())) is not None:
        base = _named(fields["base"]) if "base" in fields else Recipe.model_validate(_NEW_FEATURES)
        return _changed(base, {key: value for key, value in fields.items() if key != "base"}, name)
    model, _, tag = name.partition("/")
    if not tag or Path(name).suffix.lower() in (".yaml", ".yml", ".json"):
        meant = closest(name, shipped_recipes())
        choices = f"use {', '.join(shipped_recipes())}, an open_clip MODEL/TAG, or the path of a recipe file"
        raise InputError(f"unknown recipe '{name}'; " + (f"did you mean '{meant}'?" if meant else choices))
    with weights_errors():
        published = pretrained_clip(model, tag)
    size = published.size
    fields = {
        "encoder": model,
        "pretrained": tag,
        "resize": f"{published.interpolation}-antialias",
        **({"frame_size": (size, size)} if published.resize_mode == "squash" else {"short_side": size}),
        "crop_size": size,
        "mean": published.mean,
        "std": published.std,
    }
    return _changed(Recipe(), fields | _NEW_FEATURES, name)


def _derived(fields: Mapping[str, Any], source: object) -> Recipe:
    changes = dict(fields)
    base = _named(str(changes.pop("base", "clip")))
    if changes.get("encoder", base.encoder) != base.encoder:
        if (
            "base" not in fields
            and changes.get("pretrained")
            and str(changes["encoder"]) not in VIDEO_NETWORKS
        ):
            base = _named(
                f"{changes['encoder']}/{changes['pretrained']}"
            )  # for that model's own preprocessing
        changes.setdefault("pretrained", None)
    if changes.get("pretrained", base.pretrained) != base.pretrained:
        changes.setdefault("weights_sha256", None)
    return _changed(base, changes, source)


def _changed(recipe: Recipe, changes: Mapping[str, Any], source: object) -> Recipe:
    fields = recipe.to_json()
    for group in _ALTERNATIVES:
        if any(changes.get(name) is not None for name in group):
            fields |= dict.fromkeys(group)
    return validated(Recipe, fields | dict(changes), source)


@contextmanager
def weights_errors() -> Iterator[None]:
    """`models` has an exception of its own; users should have to know only one."""
    try:
        yield
    except WeightsError as error:
        raise InputError(str(error)) from error
