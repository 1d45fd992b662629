"""Training settings, and the presets that hold the paper's. docs/train.md lists them all."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ...data.errors import InputError
from ...data.files.atomic import PathLike
from ...data.files.settings import read_mapping, validated
from ...extract.finetuning.backbone import Precision
from ...models.heads.lasvad.config import LasVadConfig
from ...models.heads.mil import MilConfig
from ...models.heads.tacnet import TacnetConfig
from ..detection.events import EventConfig


class BackboneConfig(BaseModel):
    """For `finetune`. docs/finetune.md explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    blocks: PositiveInt | Literal["all"] = 2
    learning_rate: PositiveFloat | None = None
    """Unset: one that suits the encoder."""
    epochs: PositiveInt | None = None
    """Unset: the head's `epochs` if those are given, else 5."""
    batch_size: int = Field(default=8, ge=2)
    segments: int = Field(default=32, ge=1, le=1024)
    jitter: float = Field(default=1.0, ge=0, le=1)
    min_zoom: float = Field(default=0.8, ge=0.1, le=1)
    lighting: float = Field(default=0.2, ge=0, lt=1)
    mirror: bool = False
    """Off, because going the wrong way is an anomaly on many cameras."""
    precision: Precision = "auto"
    chunk_size: PositiveInt | None = None
    always_keep: bool = False


class TrainConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    head: Literal["lasvad", "tacnet", "mil"] = "lasvad"
    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: PositiveInt | None = None
    """Unset: as many as suit the size of the dataset."""
    batch_size: int = Field(default=64, ge=2)
    learning_rate: PositiveFloat | None = None
    """Unset: one that suits the head and the features."""
    decay_epochs: list[PositiveInt] = []
    """After each of these, every learning rate falls to a tenth."""
    weight_decay: NonNegativeFloat = 0.01
    average_weights: bool = True
    max_steps: int = Field(default=256, ge=2, le=1024)
    """Training pools longer videos to this many steps; scoring reads them in chunks of it."""
    val_fraction: float = Field(default=0.2, gt=0, lt=1)
    false_alarms_per_hour: NonNegativeFloat = 3.0
    """The most that the alarm threshold allows on normal validation video."""
    finetune: bool = False
    backbone: BackboneConfig = BackboneConfig()
    lasvad: LasVadConfig = LasVadConfig()
    tacnet: TacnetConfig = TacnetConfig()
    mil: MilConfig = MilConfig()
    events: EventConfig = EventConfig()


ConfigLike = TrainConfig | Mapping[str, Any] | PathLike


def load_config(config: ConfigLike | None = None, preset: str | None = None, **options: Any) -> TrainConfig:
    """The defaults, under the preset, under `config`, under those `options` that are not None."""
    presets = read_mapping(Path(__file__).with_name("presets.yaml"))
    if preset is not None and preset not in presets:
        raise InputError(f"unknown preset '{preset}'; use {', '.join(presets)}")
    source: object = "the config"
    if isinstance(config, TrainConfig):
        values: Mapping[str, Any] = config.model_dump(exclude_unset=True)
    elif config is None or isinstance(config, Mapping):
        values = config or {}
    else:
        source, values = config, read_mapping(Path(config))
    values = _merged(presets[preset] if preset else {}, values)
    validated(TrainConfig, values, source)
    given = {name: value for name, value in options.items() if value is not None}
    return validated(TrainConfig, _merged(values, given), "options")


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merged(base[name], value) if nested else value
    return merged
