"""The training loop, for any head."""

import copy
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ...data.errors import InputError
from ...data.files import write_bytes
from ...data.progress import progress_bar
from ...models.checkpoints import WeightsError, read_tensors
from ...models.heads.base import Head
from ..config import TrainConfig
from ..run import CHECKPOINT_FILE, METRICS_FILE, Outcome, save_tensors
from .graphs import GraphedStep
from .samples import Samples
from .selection import chosen_epoch
from .validation import Validation

_QUICK_LEARNING_RATE = 0.05
_CALIBRATION_UPDATES = 40
_GRADIENT_NORM_LIMIT = 5.0
_WORK_PER_SAVE = 20  # seconds of training per second of checkpointing, at least


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable results inside, and the caller's random state untouched."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            yield


@contextmanager
def _tensor_cores() -> Iterator[None]:
    """TF32 products on a GPU. Only updates use them; scores are always computed in full precision."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


class Trainer:
    """Every epoch draws its randomness from the seed and its own number, so resuming changes nothing."""

    def __init__(
        self,
        head: Head,
        samples: Samples,
        validate: Callable[[Head], Validation],
        config: TrainConfig,
        run: Path,
    ) -> None:
        assert config.epochs is not None and config.learning_rate is not None
        self._head, self._samples, self._validate, self._config, self._run = (
            head,
            samples,
            validate,
            config,
            run,
        )
        self._epochs = config.epochs
        self._device = head.device
        on_gpu = self._device.type == "cuda"
        self._graphed = GraphedStep(self._step, self._device) if on_gpu else None
        quick = head.quick_parameters()
        others = [parameter for parameter in head.parameters() if all(parameter is not q for q in quick)]
        groups: list[dict[str, Any]] = [{"params": others}, {"params": quick, "lr": _QUICK_LEARNING_RATE}]
        self._optimiser = torch.optim.AdamW(
            groups, config.learning_rate, weight_decay=config.weight_decay, fused=True, capturable=on_gpu
        )
        needed = math.ceil(_CALIBRATION_UPDATES / samples.batch_count(config.batch_size))
        self._calibration_epochs = min(needed, self._epochs // 2) if quick else 0
        self._averaged = copy.deepcopy(head) if config.average_weights else head
        self._best = copy.deepcopy(head)
        self._history: list[dict[str, Any]] = []

    def fit(self, progress: bool) -> tuple[Head, Outcome]:
        """The head of the epoch that did best on validation."""
        if (self._run / CHECKPOINT_FILE).exists():
            self._resume()
        else:
            self._record({})
        batch_count = self._samples.batch_count(self._config.batch_size)
        next_save = 0.0
        with progress_bar(
            f"train on {self._device}",
            self._epochs * batch_count,
            progress,
            (len(self._history) - 1) * batch_count,
        ) as bar:
            for epoch in range(len(self._history), self._epochs + 1):
                self._record(self._train_epoch(epoch, bar.update))
                merit = self._validation(self._best_epoch()).merit
                bar.set_postfix_str(
                    f"epoch {epoch}/{self._epochs}, best validation {merit:.3f}", refresh=False
                )
                if epoch < self._epochs and (started := time.monotonic()) >= next_save:
                    self._save()
                    next_save = started + _WORK_PER_SAVE * (time.monotonic() - started)
        self._write_metrics()
        best = self._validation(self._best_epoch())
        return self._best, Outcome(
            epoch=self._best_epoch(),
            validation=best.figures,
            untrained_validation=self._validation(0).figures,
            threshold=best.threshold,
        )

    def _train_epoch(self, epoch: int, advance: Callable[[], object]) -> dict[str, float]:
        random = np.random.default_rng([self._config.seed, epoch])
        batch_count = self._samples.batch_count(self._config.batch_size)
        logged: dict[str, list[Tensor]] = defaultdict(list)
        self._head.train()
        rate = self._config.learning_rate if epoch > self._calibration_epochs else 0
        self._optimiser.param_groups[0]["lr"] = rate
        with seeded(int(random.integers(2**63)), self._device), _tensor_cores():
            for step, batch in enumerate(
                self._samples.epoch(self._config.batch_size, random), (epoch - 1) * batch_count + 1
            ):
                terms = self._graphed(rate, *batch) if self._graphed else self._step(*batch)
                self._average(step)
                for name, value in terms.items():
                    logged[name].append(value)
                advance()
        means = {name: float(torch.stack(values).mean()) for name, values in logged.items()}
        if broken := [name for name, value in means.items() if not np.isfinite(value)]:
            raise InputError(
                f"{self._run}: {', '.join(broken)} stopped being finite in epoch {epoch}; "
                f"train into another folder with a learning_rate below {self._config.learning_rate}"
            )
        return means

    def _step(self, features: Tensor, mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        self._optimiser.zero_grad()
        terms = self._head.training_step(features, mask, labels)
        terms["loss"].backward()
        torch.nn.utils.clip_grad_norm_(self._head.parameters(), _GRADIENT_NORM_LIMIT)
        self._optimiser.step()
        return {name: value.detach() for name, value in terms.items()}

    @torch.no_grad()
    def _average(self, step: int) -> None:
        """A moving average whose window grows with training, so that one setting suits every length."""
        if self._averaged is not self._head:
            averaged, latest = ([*head.parameters()] for head in (self._averaged, self._head))
            get_ema_multi_avg_fn(decay=1 - 4 / (step + 3))(averaged, latest, step)
            for averaged_buffer, buffer in zip(self._averaged.buffers(), self._head.buffers(), strict=True):
                averaged_buffer.copy_(buffer)

    def _record(self, losses: dict[str, float]) -> None:
        epoch = len(self._history)
        self._history.append({"epoch": epoch, "train": losses, "val": asdict(self._validate(self._averaged))})
        if self._best_epoch() == epoch:
            self._best.load_state_dict(self._averaged.state_dict())

    def _validation(self, epoch: int) -> Validation:
        return Validation(**self._history[epoch]["val"])

    def _best_epoch(self) -> int:
        return chosen_epoch([Validation(**row["val"]) for row in self._history], self._calibration_epochs)

    def _heads(self) -> torch.nn.ModuleDict:
        heads = {"latest": self._head, "best": self._best}
        return torch.nn.ModuleDict(
            heads | ({"averaged": self._averaged} if self._config.average_weights else {})
        )

    def _write_metrics(self) -> None:
        write_bytes(
            self._run / METRICS_FILE, "".join(f"{json.dumps(row)}\n" for row in self._history).encode()
        )

    def _save(self) -> None:
        tensors = self._heads().state_dict()
        for number, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{number}.{name}": value for name, value in moments.items()}
        tensors["history"] = torch.frombuffer(
            bytearray(json.dumps(self._history).encode()), dtype=torch.uint8
        )
        save_tensors(self._run / CHECKPOINT_FILE, tensors)
        self._write_metrics()

    def _resume(self) -> None:
        path = self._run / CHECKPOINT_FILE
        try:
            tensors = read_tensors(path)
        except WeightsError as error:
            raise InputError(f"{path}: damaged; delete it to start this run again") from error
        self._history = json.loads(tensors.pop("history").numpy().tobytes())
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key in [key for key in tensors if key.startswith("optimiser.")]:
            _, number, name = key.split(".")
            state[int(number)][name] = tensors.pop(key).clone()
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": dict(state)})
        self._heads().load_state_dict(tensors)
