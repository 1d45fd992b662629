"""A run's losses and validation figures, as JSON lines and for TensorBoard."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...data.files.atomic import write_bytes
from ..run.record import METRICS_FILE, TENSORBOARD_FOLDER

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

EpochLog = dict[str, Any]
"""One line of the metrics file: the `epoch`, its `train` losses and its `val` figures."""


class Curves:
    """Collects the epochs of every stage, and writes them into the run's folder."""

    def __init__(self, run: Path) -> None:
        self._run = run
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
            validation = {**row["val"]["figures"], "loss": row["val"]["loss"]}
            for group, values in ((stage, row["train"]), (f"{stage}-validation", validation)):
                for name, value in values.items():
                    if value is not None:
                        self._board.add_scalar(f"{group}/{name}", value, row["epoch"])

    def save(self) -> None:
        """Write the metrics file."""
        lines = (f"{json.dumps(row)}\n" for rows in self._rows.values() for row in rows)
        write_bytes(self._run / METRICS_FILE, "".join(lines).encode())

    def close(self) -> None:
        """Close the TensorBoard log, if one was opened."""
        if self._rows:
            self._board.close()
