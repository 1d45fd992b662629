"""The result of an experiment."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class RunResult:
    """One line of `results.csv`."""

    row: str
    seed: int
    fold: int | None
    run: str
    """Its folder, within the experiment's."""
    epoch: int | None = None
    figures: dict[str, float | None] = field(default_factory=dict)
    """As `evaluate` names them; those on the validation videos begin with `val_`."""
    error: str | None = None


@dataclass(frozen=True)
class Difference:
    """How far a row's mean lies above the first row's, by a paired bootstrap over the videos."""

    value: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    p_value: float


@dataclass(frozen=True)
class RowResult:
    """One row of the table. A seed counts only if all its folds finished."""

    name: str
    keys: dict[str, str]
    """The settings that set it apart."""
    seeds: list[int]
    mean: dict[str, float]
    std: dict[str, float]
    """The sample standard deviation over the seeds; empty with one seed."""
    differences: dict[str, Difference]


@dataclass(frozen=True)
class Experiment:
    """What `experiment` returns. Figures are fractions, as in `Evaluation`."""

    folder: Path
    rows: list[RowResult]
    runs: list[RunResult]
    videos: int
    """How many the figures are measured on."""
    seeds: int
    folds: int | None
    protocol: str
    resamples: int
    failed: dict[str, str]
    """One line for each video that was left out, and for each run that failed."""

    def to_json(self) -> dict[str, Any]:
        """Return what `summary.json` holds."""
        return {**asdict(self), "folder": str(self.folder)}

    def plot(self) -> Figure:
        """Draw each row's main figures, with their spread over the seeds."""
        from .figures import rows_figure

        return rows_figure(self)

    def __repr__(self) -> str:
        counts = f"{len(self.rows)} rows, {len(self.runs)} runs, {len(self.failed)} failed"
        return f"Experiment({str(self.folder)!r}, {counts})"

    def _repr_html_(self) -> str:
        from ..reports.notebook import as_html
        from .tables import as_text

        return as_html(as_text(self), self.plot())
