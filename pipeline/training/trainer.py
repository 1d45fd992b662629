"""The training loop, for any head, frozen or finetuned, on one process or several."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ...data.errors import InputError, some_of
from ...data.progress import progress_bar
from ...models.heads.sharing import sharing
from ..run.config import TrainConfig
from .checkpoint import load_checkpoint, save_checkpoint
from .curves import Curves, EpochLog
from .graphs import GraphedStep
from .stage import Batch, Stage
from .validation import Validation

# Unless `checkpoint_seconds` is set:
_WORK_PER_SAVE = 20  # seconds of training per second of checkpointing, at least
_SAVE_SECONDS = 30.0  # within an epoch, at least


def _generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Make the results inside repeatable, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        _generator(device).manual_seed(seed)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            yield


@contextmanager
def _tensor_cores() -> Iterator[None]:
    """Allow TF32 products on a GPU. Only updates use them; scores are always computed in full precision."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


@dataclass(frozen=True)
class Fit:
    """The result of a stage of training."""

    model: nn.ModuleDict
    """With the weights of the chosen epoch."""
    epoch: int
    validation: Validation
    """The chosen epoch's. In a run without validation videos, it holds a threshold but no figures."""
    history: list[Validation]
    """Every epoch's, from 0; empty in such a run."""
    updates: int
    """Optimiser steps that changed the last group of parameters."""

    @property
    def figures_before(self) -> dict[str, float | None]:
        """The validation figures before the stage's first update."""
        return self.history[0].figures if self.history else {}


class Trainer:
    """Trains a stage, with checkpoints, and keeps its best epoch, or without validation its last.

    Every epoch draws its randomness from the seed and its own number, so resuming changes nothing.
    """

    def __init__(self, stage: Stage, config: TrainConfig, run: Path, curves: Curves) -> None:
        self._stage, self._config, self._curves = stage, config, curves
        self._path, self._ranks, self._device = run / stage.checkpoint_file, stage.ranks, stage.head.device
        graphed = self._device.type == "cuda" and stage.graphable and self._ranks.count == 1
        self._graphed = GraphedStep(partial(self._step, 1), self._device) if graphed else None
        groups = [{"params": parameters} for parameters in stage.parameter_groups()]
        self._optimiser = torch.optim.AdamW(
            groups, weight_decay=config.weight_decay, fused=True, capturable=graphed
        )
        # A run has few steps, so it starts from a scale that is unlikely to overflow and cost some.
        self._scaler = torch.amp.GradScaler(
            self._device.type, init_scale=2.0**10, growth_interval=200, enabled=stage.scales_loss
        )
        self._models = nn.ModuleDict({"latest": stage.model, "best": copy.deepcopy(stage.model)})
        if config.average_weights:
            self._models["averaged"] = copy.deepcopy(stage.model)
        self._candidate: Any = self._models["averaged" if config.average_weights else "latest"]
        self._history: list[EpochLog] = []
        self._best_epoch = 0
        self._steps: list[dict[str, Any]] = []
        """What each finished step of the present epoch logged."""
        self._random_state = _generator(self._device).get_state()
        self._saved_at = self._save_seconds = 0.0

    def fit(self, progress: bool) -> Fit:
        """Train to the last epoch, from the stage's checkpoint if there is one."""
        stage = self._stage
        if self._ranks.from_lead(self._path.exists):
            self._resume()
        else:
            self._end_epoch({})
            self._save()
        done = (len(self._history) - 1) * stage.batch_count + len(self._steps)
        title = f"{stage.name} on {self._device}"
        with progress_bar(title, stage.epochs * stage.batch_count, progress, done) as bar:
            for epoch in range(len(self._history), stage.epochs + 1):
                if stage.is_done(self._validations()):
                    self._save()
                    break
                self._end_epoch(self._train_epoch(epoch, bar.update))
                bar.set_postfix_str(self._status(), refresh=False)
                if epoch == stage.epochs or self._save_is_due(0):
                    self._save()
                if self._ranks.leads:
                    self._curves.announce(stage.name)
        self._graphed = None  # it refers back to this, which would keep the stage's features on the GPU
        last_group = self._optimiser.param_groups[-1]["params"]
        updates = max((int(self._optimiser.state[p].get("step", 0)) for p in last_group), default=0)
        best, history = cast(nn.ModuleDict, self._models["best"]), self._validations()
        if history:
            validation = history[self._best_epoch]
        else:  # the stage judges on its training videos, whose figures would pass for validation
            validation = replace(self._validate(best, self._best_epoch), figures={})
        return Fit(best, self._best_epoch, validation, history, updates)

    def _status(self) -> str:
        status = f"epoch {len(self._history) - 1}/{self._stage.epochs}"
        if history := self._validations():
            status += f", best validation {history[self._best_epoch].selection_score:.3f}"
        return status

    def _train_epoch(self, epoch: int, advance: Callable[[], object]) -> dict[str, float]:
        stage, random = self._stage, np.random.default_rng([self._config.seed, epoch])
        decay = self._config.decay_factor ** sum(epoch > last for last in self._config.decay_epochs)
        rates = tuple(rate * decay for rate in stage.learning_rates(epoch))
        for group, rate in zip(self._optimiser.param_groups, rates, strict=True):
            group["lr"] = rate
        with (
            seeded(int(random.integers(2**63)), self._device),
            _tensor_cores(),
            closing(stage.batches(random, len(self._steps))) as batches,
        ):
            if self._steps:
                _generator(self._device).set_state(self._random_state)
            for batch in batches:
                self._steps.append(self._update(batch, rates) if batch else {})
                self._average((epoch - 1) * stage.batch_count + len(self._steps))
                advance()
                if self._save_is_due(_SAVE_SECONDS):
                    self._random_state = _generator(self._device).get_state()
                    self._save()
        self._require_finite()
        logged, self._steps = [terms for terms in self._steps if terms], []
        if not logged:
            raise InputError(
                f"{self._path.parent}: no batch of epoch {epoch} could be read; restore the videos"
            )
        return _means(logged)

    def _update(self, batch: Batch, rates: tuple[float, ...]) -> dict[str, Any]:
        self._stage.begin_step(batch)
        if self._graphed:  # reading a value would stall the GPU, so these are checked later
            return self._graphed((rates, batch.head_number), *batch.inputs)
        with sharing(batch.share if self._ranks.count > 1 else None):
            # Processes average their gradients, but their shares of the batch may differ.
            terms = self._step(batch.share.fraction * self._ranks.count, *batch.inputs)
        values = _numbers(self._ranks.mean(terms, batch.share))
        if broken := _broken(values):
            self._diverged(f"{broken} stopped being finite on {some_of(batch.video_ids)},")
        return values

    def _step(self, weight: float, *inputs: Any) -> dict[str, Tensor]:
        self._optimiser.zero_grad()
        terms = self._stage.backward(lambda loss: self._scaler.scale(loss * weight), *inputs)
        self._scaler.unscale_(self._optimiser)
        torch.nn.utils.clip_grad_norm_(self._stage.model.parameters(), self._config.gradient_norm_limit)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return {name: value.detach() for name, value in terms.items()}

    @torch.no_grad()
    def _average(self, step: int) -> None:
        """Update the weights' moving average. Its window grows with training, so it suits every length."""
        averaged, latest = self._candidate, self._stage.model
        if averaged is not latest:
            update = get_ema_multi_avg_fn(decay=1 - 4 / (step + 3))
            update([*averaged.parameters()], [*latest.parameters()], step)
            for averaged_buffer, buffer in zip(averaged.buffers(), latest.buffers(), strict=True):
                averaged_buffer.copy_(buffer)

    def _require_finite(self) -> None:
        self._steps = [_numbers(terms) for terms in self._steps]
        for terms in self._steps:
            if broken := _broken(terms):
                self._diverged(f"{broken} stopped being finite")
        if not all(parameter.isfinite().all() for parameter in self._stage.model.parameters()):
            self._diverged("the weights stopped being finite")

    def _diverged(self, cause: str) -> NoReturn:
        raise InputError(
            f"{self._path.parent}: {cause} in epoch {len(self._history)}; {self._path.name} holds the last "
            f"good state; train into another folder with {self._stage.remedy}"
        )

    def _validate(self, model: nn.ModuleDict, epoch: int) -> Validation:
        validation = self._stage.validate(model, epoch)
        if not math.isfinite(validation.loss):
            self._diverged("the scores stopped being finite")
        return validation

    def _end_epoch(self, losses: dict[str, float]) -> None:
        """Validate and log the epoch, and keep its weights if it is the one to choose so far."""
        epoch, validates = len(self._history), self._config.validates
        validation = asdict(self._validate(self._candidate, epoch)) if validates else None
        self._history.append({"epoch": epoch, "train": losses, "val": validation})
        if not validates or self._stage.chosen_epoch(self._validations()) == epoch:
            self._best_epoch = epoch
            self._models["best"].load_state_dict(self._candidate.state_dict())
        if self._ranks.leads:
            self._curves.update(self._stage.name, self._history)

    def _validations(self) -> list[Validation]:
        return [Validation(**epoch["val"]) for epoch in self._history if epoch["val"]]

    def _save_is_due(self, least_seconds: float) -> bool:
        wait_seconds = self._config.checkpoint_seconds
        if wait_seconds is None:
            wait_seconds = max(least_seconds, _WORK_PER_SAVE * self._save_seconds)
        return self._ranks.leads and time.monotonic() >= self._saved_at + wait_seconds

    def _save(self) -> None:
        if not self._ranks.leads:
            return
        started = time.monotonic()
        self._require_finite()
        notes = {
            "history": self._history,
            "best_epoch": self._best_epoch,
            "steps": self._steps,
            "failed": self._stage.failed,
            "stage": self._stage.notes,
            "scaler": self._scaler.state_dict(),
            "device": self._device.type,
        }
        save_checkpoint(self._path, self._models, self._optimiser, self._random_state, notes)
        self._curves.save()
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - started

    def _resume(self) -> None:
        random_state, notes = load_checkpoint(self._path, self._models, self._optimiser)
        self._history, self._best_epoch, self._steps = notes["history"], notes["best_epoch"], notes["steps"]
        self._stage.failed |= notes["failed"]
        self._stage.notes.update(notes.get("stage", {}))  # a released run's checkpoint has none
        if notes["device"] == self._device.type:  # another kind of device has other random numbers anyway
            self._random_state = random_state
        else:
            self._random_state = torch.Generator(self._device).manual_seed(self._config.seed).get_state()
        if notes["scaler"]:
            self._scaler.load_state_dict(notes["scaler"])
        if self._ranks.leads:
            self._curves.update(self._stage.name, self._history)
            self._curves.save()
        self._saved_at = time.monotonic()


def _numbers(terms: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in terms.items()}


def _means(steps: list[dict[str, float]]) -> dict[str, float]:
    """Average each logged value over the steps that logged it."""
    logged = defaultdict(list)
    for terms in steps:
        for name, value in terms.items():
            logged[name].append(value)
    return {name: math.fsum(values) / len(values) for name, values in logged.items()}


def _broken(values: dict[str, float]) -> str:
    """Name the values that are not finite."""
    return ", ".join(name for name, value in values.items() if not math.isfinite(value))
