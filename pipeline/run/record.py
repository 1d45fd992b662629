"""A run folder: a trained detector, with everything needed to use it elsewhere. See docs/store.md."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ...data.datasets.area import WHOLE_FRAME, Area
from ...data.datasets.description_files import Descriptions
from ...data.datasets.reviews import Review
from ...data.errors import InputError
from ...data.files.atomic import write_bytes
from ...data.files.settings import validated
from ...data.store.spec import FeatureSpec, JoinedSpec, read_spec
from ...extract.recipe import weights_errors
from ...models.encoders.base import CLIP_TEXT_TEMPERATURE
from ...models.heads.base import Head, HeadInputs
from ...models.heads.registry import HEADS
from ...models.weights.checkpoints import WeightsError, load_strictly, read_checkpoint
from ...models.weights.runs import RECORD_FILE, read_record
from ..site.model import SiteModel, SiteRecord
from .config import DEFAULT_HEAD, EARLIER_BEHAVIOUR, CommonConfig, TrainConfig
from .leakage import SeenVideo

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
WEIGHTS_FILE = "weights.safetensors"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_FILE = "checkpoint.safetensors"
FINETUNE_CHECKPOINT_FILE = "checkpoint-finetune.safetensors"
FEATURES_FOLDER = "features"
TENSORBOARD_FOLDER = "tensorboard"

_INPUT_TEXTS = "inputs.texts"
_SITE_PREFIX = "site/"


class Finetuning(BaseModel):
    """How finetuning went."""

    epoch: int
    """The epoch whose weights were kept; 0 if none beat the frozen model, which was kept instead."""
    steps: int
    """Optimiser steps that changed the backbone, whether or not the result was kept."""
    frozen_validation: dict[str, float | None]
    finetuned_validation: dict[str, float | None]
    frozen_weights_sha256: str
    failed: dict[str, str]


class Honoured(BaseModel):
    """How many stretches the reviews mark, and how many of them the run now gets right."""

    false_alarms: int
    false_alarms_gone: int
    incidents: int
    incidents_found: int


class SiteOutcome(BaseModel):
    """What a run's site model uses, and what it gained on held-out videos."""

    signals: list[str]
    folds: int
    judged_videos: int
    """How many videos the figures rest on."""
    trained_head: bool
    goes_on: bool
    """Whether it adds to the model of an earlier run."""
    learnt_from_incidents: bool
    """False if they were too few to cross-validate."""
    gain: float | None
    """The rise in the mean of the AUCs, over the descriptions alone or over the run given as `init`."""
    gain_interval: list[float] | None
    incidents: int
    incidents_found: int
    """At the threshold."""
    promised_per_hour: float
    more_normal_hours: float | None
    """How much more normal footage it would take to vouch for that rate. None for a rate of 0."""
    cameras: int
    """Of how many it knows what is usual."""
    reviews: Honoured | None


class Outcome(BaseModel):
    """What a finished run kept, and how that did on validation."""

    epoch: int
    """The epoch on frozen features whose weights were kept or finetuned; 0 is the untrained head.

    In a run that trains no head, it is the last trial of the site model that was kept.
    """
    validation: dict[str, float | None]
    untrained_validation: dict[str, float | None]
    threshold: float
    """The anomaly score above which an event is reported."""
    false_alarms_per_hour: float
    """At that threshold, on the `normal_hours` of video that set it."""
    normal_hours: float
    threshold_set_on: Literal["cross-validation", "validation", "training"] = "validation"
    """A run that has no validation videos sets it on its training videos, and has no figures."""
    finetuning: Finetuning | None = None
    site: SiteOutcome | None = None

    @property
    def backbone(self) -> str:
        return "finetuned" if self.finetuning and self.finetuning.epoch else "frozen"

    def to_json(self) -> dict[str, Any]:
        """Return the outcome as plain values, ready for JSON."""
        steps = self.finetuning.steps if self.finetuning else 0
        return {**self.model_dump(), "backbone": self.backbone, "backbone_steps": steps}


class RunRecord(BaseModel):
    """The content of `run.json`."""

    format_version: int = FORMAT_VERSION
    config: TrainConfig
    recipe: dict[str, Any]
    dim: int
    aligned: bool
    text_temperature: float = CLIP_TEXT_TEMPERATURE
    """The encoder's, where the head uses texts that the features are aligned with."""
    classes: Descriptions
    has_head: bool = True
    head_class_count: int | None = None
    """How many of the classes, from the first, a head knows that an earlier run trained."""
    site: SiteRecord | None = None
    outcome: Outcome | None = None
    """None until training has finished."""
    train: dict[str, SeenVideo]
    val: dict[str, SeenVideo]
    reviews: list[Review] = []
    reviewed: dict[str, SeenVideo] = {}
    """The other videos that reviews have marked, for this run or an earlier one."""
    init_sha256: str | None = None
    """That of the weights of the run that this one went on from."""
    inherited: dict[str, SeenVideo] = {}
    """The other videos that such earlier runs trained or validated on."""
    earlier_review_count: int = 0
    """How many marks they learnt from."""

    @classmethod
    def read(cls, run: Path) -> "RunRecord":
        """Read the record in a run's folder, and refuse one that is missing, damaged or too new."""
        path = run / RECORD_FILE
        if not path.is_file():
            raise InputError(
                f"{run}: no run here ({RECORD_FILE} is missing); give the folder that `train` wrote"
            )
        with weights_errors():
            values = read_record(run)
        version = values.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{path}: run format {version} is newer than this lasvad reads; upgrade lasvad")
        if isinstance(values.get("config"), dict):
            values["config"] = _recorded_config(values["config"], path)
        return validated(cls, values, path)

    @property
    def frozen_spec(self) -> FeatureSpec:
        """The spec of the features that training began with."""
        spec = read_spec(self.recipe, RECORD_FILE)
        if self.outcome and self.outcome.finetuning:
            return spec.model_copy(update={"weights_sha256": self.outcome.finetuning.frozen_weights_sha256})
        return spec

    @property
    def learnt_from(self) -> dict[str, SeenVideo]:
        """Every video that has shaped the run."""
        return self.inherited | self.reviewed | self.train | self.val

    @property
    def areas(self) -> list[Area]:
        """The area of each video that has shaped the run."""
        return [video.area for video in self.learnt_from.values()]

    @property
    def shared_area(self) -> Area | None:
        """The area that all of the run's videos had, unless that is the whole frame."""
        areas = set(self.areas)
        if len(areas) != 1 or WHOLE_FRAME in areas:
            return None
        return areas.pop()

    @property
    def head_classes(self) -> list[str]:
        """The classes that the head knows. Those that a later run added come after them."""
        return list(self.classes)[: self.head_class_count]

    def head_inputs(self, texts: Tensor | None) -> HeadInputs:
        """Return what the run's head is built from, besides its config."""
        inputs = HeadInputs(self.dim, len(self.head_classes), texts, self.aligned, self.text_temperature)
        spec = self.frozen_spec
        if not isinstance(spec, JoinedSpec):
            return inputs
        dims = tuple(stream.dim for stream in spec.streams)
        return replace(inputs, aligned=False, stream_dims=dims, text_stream=spec.text_stream)

    def write(self, run: Path) -> None:
        """Write the record into a run's folder."""
        values = self.model_dump() | {"config": self.config.model_dump(mode="json")}
        # Python's own writer escapes a file name that is not UTF-8, which pydantic's refuses.
        write_bytes(run / RECORD_FILE, json.dumps(values, indent=1).encode())


def _recorded_config(values: dict[str, Any], path: Path) -> TrainConfig:
    """Read a run's settings. The section of a head that is not registered stays as it was written."""
    head = str(values.get("head", DEFAULT_HEAD))
    common: dict[str, Any] = dict(EARLIER_BEHAVIOUR)
    sections: dict[str, Any] = {}
    for name, value in values.items():
        if name in CommonConfig.model_fields or not isinstance(value, dict):
            common[name] = value
        elif registered := HEADS.find(name):
            known = _known_settings(registered.Config, value, path)
            sections[name] = validated(registered.Config, known, f"{path}, {name}")
        elif name == head:
            sections[name] = value
        else:
            common[name] = value  # to be reported and passed over
    checked = validated(CommonConfig, _known_settings(CommonConfig, common, path), path)
    return TrainConfig.model_construct(**dict(checked), **sections)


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


def build_head(config: TrainConfig, inputs: HeadInputs) -> Head:
    """Build the untrained head from the config's seed, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        return config.head_class(config.head_config, inputs)


def save_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """Write tensors from any device as a safetensors file."""
    # They are copied because safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(copies))


def save_weights(run: Path, head: Head | None, site: SiteModel | None) -> None:
    """Write a site model's arrays, and a head's state dict with the texts that it was built from."""
    tensors: dict[str, Tensor] = {}
    if head is not None:
        tensors = head.state_dict()
        texts, kept = head.inputs.texts, tensors.get("texts")
        if texts is not None and (kept is None or not torch.equal(kept.cpu(), texts.cpu())):
            tensors[_INPUT_TEXTS] = texts
    if site is not None:
        tensors |= {_SITE_PREFIX + name: torch.tensor(array) for name, array in site.arrays().items()}
    save_tensors(run / WEIGHTS_FILE, tensors)


def load_site(run: Path, record: RunRecord) -> SiteModel | None:
    """Return a run's site model, if it has one."""
    if record.site is None:
        return None
    path = run / WEIGHTS_FILE
    try:
        with safe_open(path, "numpy") as file:
            names = [name for name in file.keys() if name.startswith(_SITE_PREFIX)]  # noqa: SIM118
            arrays = {name.removeprefix(_SITE_PREFIX): file.get_tensor(name) for name in names}
        return SiteModel.restored(list(record.classes), record.site, arrays)
    except (SafetensorError, OSError, KeyError) as error:
        raise InputError(
            f"{path}: missing, damaged or of another run; copy the whole run folder again"
        ) from error


def load_head(run: Path, record: RunRecord) -> Head:
    """Return a run's trained head, on the CPU."""
    config, path = record.config, run / WEIGHTS_FILE
    if HEADS.find(config.head) is None:
        raise InputError(
            f"{run}: its head '{config.head}' is not built in; pass the file that defines it with --plugin"
        )
    try:
        tensors = read_checkpoint(path)
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(_SITE_PREFIX)}
        texts = None
        if config.head_class.needs_texts:
            texts = tensors.pop(_INPUT_TEXTS, tensors.get("texts"))
            if texts is None:
                raise WeightsError(f"{path}: holds no texts")
        head = build_head(config, record.head_inputs(texts))
        load_strictly(head, tensors, path, "this run's head")
    except (WeightsError, OSError) as error:
        raise InputError(
            f"{path}: missing, damaged or of another run; copy the whole run folder again, "
            "and if its head is a plugin, pass the version that trained it"
        ) from error
    return head
