"""A run folder: a trained detector, with everything needed to use it elsewhere. See docs/store.md."""

import json
import logging
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from ...data.datasets.description_files import Descriptions
from ...data.errors import InputError
from ...data.files.atomic import write_bytes
from ...data.files.settings import validated
from ...data.store.spec import FeatureSpec, read_spec
from ...extract.weights import RECORD_FILE, read_record
from ...models.heads.base import Head
from ...models.heads.lasvad.model import LasVad
from ...models.heads.mil import Mil
from ...models.heads.tacnet import Tacnet
from ...models.weights.checkpoints import WeightsError, load_strictly, read_checkpoint
from .config import TrainConfig
from .leakage import SeenVideo

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
WEIGHTS_FILE = "weights.safetensors"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_FILE = "checkpoint.safetensors"
FINETUNE_CHECKPOINT_FILE = "checkpoint-finetune.safetensors"
FEATURES_FOLDER = "features"
TENSORBOARD_FOLDER = "tensorboard"


class Finetuning(BaseModel):
    epoch: int
    """The epoch whose weights were kept; 0 if none beat the frozen model, which was kept instead."""
    steps: int
    """Optimiser steps that changed the backbone, whether or not the result was kept."""
    frozen_validation: dict[str, float | None]
    finetuned_validation: dict[str, float | None]
    frozen_weights_sha256: str
    failed: dict[str, str]


class Outcome(BaseModel):
    epoch: int
    """The epoch on frozen features whose weights were kept or finetuned; 0 is the untrained head."""
    validation: dict[str, float | None]
    untrained_validation: dict[str, float | None]
    threshold: float
    """The anomaly score above which an event is reported."""
    false_alarms_per_hour: float
    """At that threshold, on the `normal_hours` of validation video that set it."""
    normal_hours: float
    finetuning: Finetuning | None = None

    @property
    def backbone(self) -> str:
        return "finetuned" if self.finetuning and self.finetuning.epoch else "frozen"

    def to_json(self) -> dict[str, Any]:
        steps = self.finetuning.steps if self.finetuning else 0
        return {**self.model_dump(), "backbone": self.backbone, "backbone_steps": steps}


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    config: TrainConfig
    recipe: dict[str, Any]
    dim: int
    aligned: bool
    classes: Descriptions
    outcome: Outcome | None = None
    """None until training has finished."""
    train: dict[str, SeenVideo]
    val: dict[str, SeenVideo]

    @classmethod
    def read(cls, run: Path) -> "RunRecord":
        path = run / RECORD_FILE
        if not path.is_file():
            raise InputError(
                f"{run}: no run here ({RECORD_FILE} is missing); give the folder that `train` wrote"
            )
        values = read_record(run)
        if isinstance(version := values.get("format_version"), int) and version > FORMAT_VERSION:
            raise InputError(f"{path}: run format {version} is newer than this lasvad reads; upgrade lasvad")
        if isinstance(values.get("config"), dict):
            values["config"] = _known_settings(TrainConfig, values["config"], path)
        return validated(cls, values, path)

    @property
    def frozen_spec(self) -> FeatureSpec:
        """The spec of the features that training began with."""
        spec = read_spec(self.recipe, RECORD_FILE)
        if self.outcome and self.outcome.finetuning:
            return spec.model_copy(update={"weights_sha256": self.outcome.finetuning.frozen_weights_sha256})
        return spec

    def write(self, run: Path) -> None:
        # Python's own writer escapes a file name that is not UTF-8, which pydantic's refuses.
        write_bytes(run / RECORD_FILE, json.dumps(self.model_dump(), indent=1).encode())


def _known_settings(model: type[BaseModel], values: dict[str, Any], path: Path) -> dict[str, Any]:
    """Leave out the recorded settings that no longer exist. None that decides a score is ever removed."""
    known = {}
    for name, value in values.items():
        if name not in model.model_fields:
            log.warning("%s: this version has no setting '%s', and passes over it", path, name)
        elif isinstance(value, dict) and isinstance(inner := model.model_fields[name].default, BaseModel):
            known[name] = _known_settings(type(inner), value, path)
        else:
            known[name] = value
    return known


def build_head(config: TrainConfig, dim: int, texts: Tensor | None, aligned: bool) -> Head:
    if config.head == "mil":
        return Mil(config.mil, dim)
    if config.head == "tacnet":
        return Tacnet(config.tacnet, dim)
    if texts is None:
        raise WeightsError("LAS-VAD needs class texts")
    return LasVad(config.lasvad, dim, texts, aligned)


def save_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    write_bytes(path, safetensors.torch.save({name: t.cpu().contiguous() for name, t in tensors.items()}))


def load_head(run: Path, record: RunRecord) -> Head:
    path = run / WEIGHTS_FILE
    try:
        tensors = read_checkpoint(path)
        with torch.device("meta"):
            head = build_head(record.config, record.dim, tensors.get("texts"), record.aligned)
        load_strictly(head, tensors, path, "this run's head")
    except (WeightsError, OSError) as error:
        raise InputError(
            f"{path}: missing, damaged or of another run; copy the whole run folder again"
        ) from error
    return head
