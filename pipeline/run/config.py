"""Training settings, and the presets that hold the paper's. docs/train.md lists them all."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    create_model,
    field_validator,
    model_validator,
)

from ...data.errors import InputError
from ...data.files.atomic import PathLike
from ...data.files.settings import read_mapping, validated
from ...extract.finetuning.backbone import Precision
from ...models.heads.base import Head, HeadConfig
from ...models.heads.registry import HEADS
from ..detection.events import EventConfig

DEFAULT_HEAD = "lasvad"
EARLIER_BEHAVIOUR: dict[str, Any] = {
    "best_crop": False,
    "long_videos": "pooled",
    "site_model": False,
    "train_head": True,
    "patience": 0,
}
"""What a run did if it does not record these settings. New runs do otherwise."""
_NOT_OF_THE_HEAD = {"seed", "site_model", "train_head", "site", "train_on_val", "selection"}
_NOT_OF_THE_HEAD |= {"false_alarms_per_hour", "threshold", "events", "backbone"}
_PATIENCE_UPDATES = 150

Signal = Literal["descriptions", "unusual_motion", "unusual_appearance", "motion_probe", "feature_probe"]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class BackboneConfig(_Section):
    """How the backbone is finetuned. docs/finetune.md explains each setting."""

    blocks: PositiveInt | Literal["all"] = 2
    learning_rate: PositiveFloat | None = None
    """Unset: one that suits the encoder."""
    epochs: PositiveInt | None = None
    """Unset: the head's `epochs` if those are given, else `auto_epochs.finetuning`."""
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


class AutoEpochsConfig(_Section):
    """How many epochs a run takes when `epochs` is unset."""

    updates: PositiveInt = 400
    """Epochs are counted to give about this many optimiser steps, within `min` and `max`."""
    min: PositiveInt = 5
    max: PositiveInt = 200
    finetuning: PositiveInt = 5


class CalibrationConfig(_Section):
    """The first epochs of a head that has calibration parameters, in which only those train."""

    updates: NonNegativeInt = 40
    """About how many optimiser steps they take, which is never more than half of training."""
    learning_rate: PositiveFloat = 0.05


class SelectionConfig(_Section):
    """What a later epoch needs in order to replace the calibrated head. Either is enough."""

    noise_margin: NonNegativeFloat = 0.7
    """A gain of this times `sqrt(auc * (1 - auc) / videos)`: about the standard error of a gap in AUC."""
    loss_ratio: float = Field(default=0.75, ge=0, le=1)
    """A validation loss below this share of the calibrated head's, with no fall in AUC."""
    enough_videos: PositiveInt = 50
    """With fewer validation videos, a run that has a site model judges by cross-validation as well."""


class SiteConfig(_Section):
    """How a site model is chosen."""

    signals: list[Signal] = list(get_args(Signal))
    """What it may use."""
    folds: int = Field(default=5, ge=2, le=20)
    noise_margin: NonNegativeFloat = 1.65
    """A signal is added if it raises the held-out AUC by this many standard errors of that gain."""
    head_videos: PositiveInt = 200
    """From this many videos on, a head is trained unasked, even where descriptions can score the features."""
    head_folds: int = Field(default=2, ge=2, le=20)
    """So many more heads train beside the run's own, each without a part of the videos, which it scores."""


class ThresholdConfig(_Section):
    """The least that the alarm threshold can be, before `false_alarms_per_hour` raises it."""

    silent_fraction: float = Field(default=0.9, ge=0, le=1)
    """The share of normal validation videos that must score below it throughout."""
    preferred: float = Field(default=0.5, ge=0, le=1)
    """It rises as far as this where the anomalous videos' peaks leave room."""


class CommonConfig(_Section):
    """The settings that every head shares."""

    site_model: bool | None = None
    """Whether to fit a site model. Without one, a head scores alone. Unset: if `val_fraction` is not 0."""
    train_head: bool | None = None
    """Unset: if any of its settings is given, the features have no text tower, or there are many videos."""
    site: SiteConfig = SiteConfig()
    head: str = DEFAULT_HEAD
    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: PositiveInt | None = None
    """Unset: as many as suit the size of the dataset."""
    auto_epochs: AutoEpochsConfig = AutoEpochsConfig()
    patience: NonNegativeInt | None = None
    """Training stops after so many optimiser steps without a better epoch, or with 0 never. Unset: 150 in a
    run that has a site model and no given `epochs`."""
    batch_size: int = Field(default=64, ge=2)
    learning_rate: PositiveFloat | None = None
    """Unset: one that suits the head and the features."""
    decay_epochs: list[PositiveInt] = []
    """After each of these, every learning rate is multiplied by `decay_factor`."""
    decay_factor: float = Field(default=0.1, gt=0, le=1)
    weight_decay: NonNegativeFloat = 0.01
    gradient_norm_limit: PositiveFloat = 5.0
    average_weights: bool = True
    max_steps: int = Field(default=256, ge=2, le=1024)
    """The most steps that a head sees at once. Scoring reads longer videos in chunks of it."""
    long_videos: Literal["windows", "pooled"] | None = None
    """Whether a longer video trains on a window of its snippets or on all, averaged. Unset: windows."""
    searched_windows: int = Field(default=4, ge=2)
    """The most windows of a video that a step scores, to train on the highest."""
    best_crop: bool | None = None
    """Whether a snippet scores as its most anomalous crop, not their mean. Unset: if they were extracted."""
    standardise_videos: PositiveInt = 128
    """How many training videos the features' mean and spread are measured on."""
    calibration: CalibrationConfig = CalibrationConfig()
    selection: SelectionConfig = SelectionConfig()
    val_fraction: float = Field(default=0.2, ge=0, lt=1)
    """The share that is held out where no row is `val`. With 0 nothing is validated, nor selected."""
    train_on_val: bool = False
    """Whether `val` rows count as training rows."""
    false_alarms_per_hour: NonNegativeFloat = 3.0
    """The most that the alarm threshold allows on the normal videos that set it."""
    threshold: ThresholdConfig = ThresholdConfig()
    checkpoint_seconds: NonNegativeFloat | None = None
    """The time between checkpoints. Unset: as often as costs little."""
    finetune: bool = False
    backbone: BackboneConfig = BackboneConfig()
    events: EventConfig = EventConfig()


class TrainConfig(CommonConfig):
    """The training settings: the common ones, and a section named after each head that is set or chosen."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _check_head_sections(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        values = _with_chosen_section(values)
        checked = _every_setting().model_validate(values)
        return {name: getattr(checked, name) for name in values}

    @property
    def validates(self) -> bool:
        """Whether validation videos choose the epoch and set the threshold."""
        return self.val_fraction > 0

    @property
    def asks_for_head(self) -> bool:
        """Whether a head is named, or any setting is changed that only its training reads."""
        usual = CommonConfig()
        own = CommonConfig.model_fields.keys() - _NOT_OF_THE_HEAD
        is_changed = any(getattr(self, name) != getattr(usual, name) for name in own)
        return is_changed or "head" in self.model_fields_set or bool(self.head_config.model_fields_set)

    @property
    def head_class(self) -> type[Head]:
        return _find_head(self.head)

    @property
    def head_config(self) -> HeadConfig:
        return getattr(self, self.head)

    if not TYPE_CHECKING:  # to a type checker, this would excuse every misspelt setting

        def __getattr__(self, name: str) -> Any:
            """Give the defaults of a head whose section is not set."""
            try:
                return super().__getattr__(name)
            except AttributeError:
                if _is_reserved(name) or HEADS.find(name) is None:
                    raise
                return _find_head(name).Config()


ConfigLike = TrainConfig | Mapping[str, Any] | PathLike


def load_config(config: ConfigLike | None = None, preset: str | None = None, **options: Any) -> TrainConfig:
    """Lay the preset over the defaults, `config` over that, and the `options` that are not None on top."""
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
    given = {name: value for name, value in options.items() if value is not None}
    if "head" in given:  # without its plugin, its section would pass for a mistyped setting
        _find_head(given["head"])
    every_setting = _every_setting()
    validated(every_setting, values, source)
    values = _with_chosen_section(_merged(values, given))
    validated(every_setting, values, "options")
    return TrainConfig.model_validate(values)


def as_begun(config: TrainConfig, earlier: TrainConfig) -> TrainConfig:
    """Fill in the unset settings whose defaults have changed, so that a run goes on as it began."""
    unset = [name for name in EARLIER_BEHAVIOUR if getattr(config, name) is None]
    return config.model_copy(update={name: getattr(earlier, name) for name in unset})


def resolve_config(
    config: TrainConfig, sample_count: int, aligned: bool, backbone_learning_rate: float
) -> TrainConfig:
    """Return the config that a run records: with what was unset filled in, and no other head's section.

    `backbone_learning_rate` is the encoder's default.
    """
    auto, head = config.auto_epochs, config.head_class
    epochs = round(auto.updates / math.ceil(max(sample_count, 1) / config.batch_size))
    epochs = min(max(epochs, auto.min), auto.max)
    learning_rate = head.learning_rate
    if aligned and head.aligned_learning_rate:
        learning_rate = head.aligned_learning_rate
    backbone = {
        "epochs": config.backbone.epochs or config.epochs or auto.finetuning,
        "learning_rate": config.backbone.learning_rate or backbone_learning_rate,
    }
    values = {name: getattr(config, name) for name in CommonConfig.model_fields}
    values["epochs"] = config.epochs or epochs
    if config.patience is None:
        values["patience"] = _PATIENCE_UPDATES if config.site_model and not config.epochs else 0
    values["learning_rate"] = config.learning_rate or learning_rate
    values["long_videos"] = config.long_videos or "windows"
    values["backbone"] = config.backbone.model_copy(update=backbone)
    values[config.head] = config.head_config
    return TrainConfig.model_validate(values)


def _find_head(name: str) -> type[Head]:
    head = HEADS.find(name)
    if head is None:
        known = ", ".join(sorted(HEADS.classes()))
        raise InputError(
            f"unknown head '{name}'; use {known}, or pass the file that defines it with --plugin"
        )
    if _is_reserved(name):
        raise InputError(f"the head '{name}' has a name that the training settings use; rename it")
    return head


def _is_reserved(name: str) -> bool:
    return name.startswith("_") or name in CommonConfig.model_fields or hasattr(TrainConfig, name)


def _with_chosen_section(values: Mapping[str, Any]) -> dict[str, Any]:
    head = values.get("head", DEFAULT_HEAD)
    if isinstance(head, str) and not _is_reserved(head):
        return {head: {}, **values}
    return dict(values)


class _KnownHead(CommonConfig):
    @field_validator("head")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        _find_head(name)
        return name


def _every_setting() -> type[BaseModel]:
    """Make a model of the common settings and of every head's section, as they are registered now."""
    sections: dict[str, Any] = {
        name: (head.Config, head.Config.model_construct())
        for name, head in HEADS.classes().items()
        if not _is_reserved(name)
    }
    return create_model("TrainConfig", __base__=_KnownHead, **sections)


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        if isinstance(value, Mapping) and isinstance(base.get(name), Mapping):
            merged[name] = _merged(base[name], value)
        else:
            merged[name] = value
    return merged
