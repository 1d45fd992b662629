"""The feature spec: a typed record of what made some features. It travels with them.

A field's default here is what a record without that field means, so it never changes. A new setting gets
the default that older features had, and the recipes name the value that new features should get.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from ..errors import InputError
from ..files.settings import differences, validated

Side = Annotated[int, Field(ge=1, le=1024)]


class FeatureSpec(BaseModel):
    """What made some features. Two sets may be mixed only if their specs have no `differences`."""

    # A field that this version does not know is kept, so that it still tells two kinds of features apart.
    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)
    _not_compared: ClassVar[set[str]] = {"zero_shot"}

    encoder: str
    zero_shot: Literal[1, 2] = 1
    """Which edition of scoring without a model these features get. Stores of format 1 keep the first."""

    @property
    def specs(self) -> list["FeatureSpec"]:
        """Each stream's own spec: only this one, unless stores were joined."""
        return [self]

    def to_json(self) -> dict[str, Any]:
        """Return the record that a store or a run keeps."""
        return self.model_dump(mode="json")

    def differences(self, wanted: "FeatureSpec") -> list[str]:
        """List how these features differ from the `wanted` ones, each as `field: this, not that`."""
        if isinstance(wanted, JoinedSpec):
            return [f"one stream, not {len(wanted.streams)}"]
        if isinstance(self, ImportedSpec) != isinstance(wanted, ImportedSpec):
            imported = isinstance(self, ImportedSpec)
            return ["imported, not extracted" if imported else "extracted, not imported"]
        have, want = (spec.model_dump(mode="json", exclude=self._not_compared) for spec in (self, wanted))
        return differences(have, want)


class ExtractedSpec(FeatureSpec):
    """The spec of features that lasvad extracted. docs/recipes.md explains each field."""

    # The first changes only 16-bit images, the second only rounding, and the others no feature at all.
    _not_compared: ClassVar[set[str]] = {"sixteen_bit", "bfloat16", "zero_shot", "text_tower"}

    encoder: str = "ViT-B-16-quickgelu"
    pretrained: str | None = "openai"
    weights_sha256: str | None = None
    """Unset until the weights have been seen."""
    text_tower: bool | None = None
    """Whether the encoder has one, so that stored features need no plugin. Unset where its name tells."""

    clip_frames: int = Field(default=1, ge=1, le=128)
    frame_step: int = Field(default=1, ge=1, le=64)
    """With `stride_frames`, how far apart a clip's frames are."""
    stride_frames: int | None = Field(default=16, ge=1, le=10**9)
    stride_seconds: float | None = Field(default=None, ge=0.001)
    segments: int | None = Field(default=None, ge=1, le=1024)
    tail: Literal["keep", "loop", "black", "drop", "drop-unfollowed"] = "keep"

    sixteen_bit: Literal["stretch", "top-byte"] = "top-byte"
    """How a folder of 16-bit images becomes 8-bit: over its own range of levels, or by dropping 8 bits."""
    colour: Literal["rgb", "bgr"] = "rgb"
    resize: Literal["bicubic-antialias", "bilinear-antialias", "bilinear", "opencv-bilinear"] = (
        "bicubic-antialias"
    )
    short_side: Side | None = 224
    frame_size: tuple[Side, Side] | None = None  # width, height
    max_aspect: float | None = Field(default=None, ge=1)
    """With `short_side`, a frame that is longer than this many times its short side is squeezed to it."""
    crop_size: Side = 224
    crops: Literal[1, 3, 5, 10] = 1
    crop_order: Literal["centre-first", "torchvision"] = "centre-first"
    centring: Literal["round", "floor"] = "round"

    pixel_max: Literal[1, 255] = 1
    mean: tuple[float, float, float] = (0.48145466, 0.4578275, 0.40821073)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.26862954, 0.26130258, 0.27577711)
    subtract_mean_clip: bool = False
    pooling: Literal["none", "sultani"] = "none"
    bfloat16: bool = False
    """Whether a CPU may encode in bfloat16. Stores and runs of format 1 keep float32."""
    fast: bool = False
    gate: bool = False
    """Whether a crop that has not changed repeats its last feature, as with `--fast` since format 2."""
    motion: bool = False
    """Whether each snippet also has a grid of optical flow."""


class ImportedSnippets(BaseModel):
    """What the files of an import say about their snippets."""

    model_config = FeatureSpec.model_config

    dim: int
    stride_frames: int | None = None
    stride_seconds: float | None = None
    segments: int | None = None
    stream: str | None = None


class ImportedSpec(FeatureSpec):
    """The spec of features that another program computed. Its `encoder` may be `unknown`."""

    imported: ImportedSnippets

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class Stream(BaseModel):
    """One of the stores whose features were joined."""

    model_config = FeatureSpec.model_config

    name: str
    """That of the store's folder."""
    dim: int = Field(ge=1)
    recipe: dict[str, Any]
    checksums: dict[str, int] = {}
    """In a run, those of some training videos by id. They tell apart streams that were imported alike."""


class JoinedSpec(FeatureSpec):
    """The spec of several streams of features that lie side by side, in this order."""

    encoder: str = "joined"
    streams: list[Stream] = Field(min_length=2)
    text_stream: int | None = None
    """In a run, the number of the stream that shares a space with the class texts, counted from 0."""

    @property
    def specs(self) -> list[FeatureSpec]:
        return [read_spec(stream.recipe, f"the stream '{stream.name}'") for stream in self.streams]

    @property
    def extracted_streams(self) -> list[int]:
        """The numbers of the streams that were not imported."""
        return [number for number, stream in enumerate(self.streams) if "imported" not in stream.recipe]

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"zero_shot"})

    def differences(self, wanted: FeatureSpec) -> list[str]:
        """List the differences stream by stream. Streams of equal specs must also have the same names."""
        if not isinstance(wanted, JoinedSpec):
            return [f"{len(self.streams)} streams, not one"]
        if len(self.streams) != len(wanted.streams):
            return [f"{len(self.streams)} streams, not {len(wanted.streams)}"]
        found = []
        for number, (have, want) in enumerate(zip(self.streams, wanted.streams, strict=True)):
            own = self.specs[number]
            gaps = own.differences(wanted.specs[number])
            has_twin = sum(not own.differences(other) for other in self.specs) > 1
            if have.name != want.name and (gaps or has_twin):
                gaps = [f"'{have.name}', not '{want.name}'", *gaps]
            if gaps:
                found.append(f"stream {number + 1}: {', '.join(gaps[:3])}")
        return found


def read_spec(record: Mapping[str, Any], source: object) -> FeatureSpec:
    """Turn the `recipe` of a store or a run into its spec, with every default filled in."""
    if "streams" in record:
        return validated(JoinedSpec, record, source)
    kind: type[FeatureSpec] = ImportedSpec if "imported" in record else ExtractedSpec
    return validated(kind, record, source)


def require_spec(found: FeatureSpec, wanted: FeatureSpec, source: object, remedy: str) -> None:
    """Refuse features of another spec than the `wanted` one, naming the fields that differ."""
    if gaps := found.differences(wanted):
        raise InputError(f"{source}: holds features of another recipe ({'; '.join(gaps)}); {remedy}")
