"""A run's losses and validation figures: as JSON lines, for TensorBoard, and for a callback."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...data.files.atomic import write_bytes
from ..run.record import METRICS_FILE, TENSORBOARD_FOLDER

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

EpochLog = dict[str, Any]
"""One line of the metrics file: the `epoch`, its `train` losses and its `val` figures, or null."""


@dataclass(frozen=True)
class Epoch:
    """What `train` tells `on_epoch` after each epoch."""

    stage: str
    """`train` on frozen features, then `finetune`."""
    number: int
    """From 1 in each stage. 0 is before any update."""
    losses: dict[str, float]
    """The mean over the epoch's steps of `loss`, and of whatever else the head logs."""
    validation: dict[str, float]
    """The figures that could be measured, and `loss`. Empty in a run without validation."""

    @classmethod
    def of(cls, stage: str, line: EpochLog) -> "Epoch":
        figures = {**line["val"]["figures"], "loss": line["val"]["loss"]} if line["val"] else {}
        measured = {name: value for name, value in figures.items() if value is not None}
        return cls(stage, line["epoch"], dict(line["train"]), measured)

    @property
    def metrics(self) -> dict[str, float]:
        """All the numbers, under their names in TensorBoard: `train/loss`, `train-validation/auc`."""
        losses = {f"{self.stage}/{name}": value for name, value in self.losses.items()}
        figures = {f"{self.stage}-validation/{name}": value for name, value in self.validation.items()}
        return losses | figures


class Curves:
    """Collects the epochs of every stage, and writes them into the run's folder."""

    def __init__(self, run: Path, on_epoch: Callable[[Epoch], object] | None = None) -> None:
        self._run, self._on_epoch = run, on_epoch
        self._rows: dict[str, list[EpochLog]] = {}

    @cached_property
    def _board(self) -> "SummaryWriter":
        from torch.utils.tensorboard import SummaryWriter

        folder = self._run / TENSORBOARD_FOLDER
        # An interrupted run's events may reach past its checkpoint; they are all written again from that.
        for earlier in folder.glob("events.out.tfevents.*"):
            earlier.unlink()
        return SummaryWriter(str(folder), flush_secs=10)

    def update(self, stage: str, history: list[EpochLog]) -> None:
        """Add the epochs of `history` that are new."""
        rows = self._rows.setdefault(stage, [])
        for row in history[len(rows) :]:
            rows.append({"stage": stage, **row})
            for name, value in Epoch.of(stage, row).metrics.items():
                self._board.add_scalar(name, value, row["epoch"])

    def announce(self, stage: str) -> None:
        """Give the stage's latest epoch to the callback."""
        if self._on_epoch:
            self._on_epoch(Epoch.of(stage, self._rows[stage][-1]))

    def save(self) -> None:
        """Write the metrics file."""
        lines = (f"{json.dumps(row)}\n" for rows in self._rows.values() for row in rows)
        write_bytes(self._run / METRICS_FILE, "".join(lines).encode())

    def close(self) -> None:
        """Close the TensorBoard log, if one was opened."""
        if "_board" in vars(self):  # opening it would delete the earlier events
            self._board.close()
