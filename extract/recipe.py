"""A recipe is everything that decides a feature's value."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from ..data.errors import InputError
from ..data.files import PathLike
from ..data.settings import read_mapping, validated

OPENAI_CLIP_SHA256 = "4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f"
_CORNER_CROP_MARGIN = 256 / 224


class Recipe(BaseModel):
    """The defaults are the `clip` recipe. docs/extract.md explains each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    encoder: str = "ViT-B-16-quickgelu"
    weights_sha256: str = OPENAI_CLIP_SHA256
    stride_frames: int = Field(16, ge=1, le=10_000)
    tail: Literal["keep"] = "keep"
    colour: Literal["rgb"] = "rgb"
    resize: Literal["bicubic-antialias"] = "bicubic-antialias"
    short_side: int = Field(224, ge=1, le=1024)
    crop_size: int = Field(224, ge=1)
    crops: Literal[1, 3, 5, 10] = 1
    mean: tuple[float, float, float] = (0.48145466, 0.4578275, 0.40821073)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.26862954, 0.26130258, 0.27577711)
    pooling: Literal["none"] = "none"

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.crop_size > self.short_side:
            raise ValueError(f"crop_size {self.crop_size} exceeds short_side {self.short_side}; lower it")
        return self

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


RECIPES = {"clip": Recipe()}
RecipeLike = Recipe | PathLike


def load_recipe(recipe: RecipeLike = "clip", *, crops: int | None = None) -> Recipe:
    """A recipe by name, or from a YAML or JSON file of the fields that differ from `clip`."""
    if not isinstance(recipe, Recipe):
        if str(recipe) in RECIPES:
            recipe = RECIPES[str(recipe)]
        elif Path(recipe).is_file():
            recipe = validated(Recipe, read_mapping(Path(recipe)), recipe)
        else:
            raise InputError(
                f"unknown recipe '{recipe}'; use {', '.join(RECIPES)} or the path of a recipe file"
            )
    if crops is None:
        return recipe
    fields = recipe.to_json() | {"crops": crops}
    if crops >= 5 and recipe.short_side == recipe.crop_size:  # else top and bottom corners would coincide
        fields["short_side"] = round(recipe.crop_size * _CORNER_CROP_MARGIN)
    return validated(Recipe, fields, "--crops")
