"""From finished trials to each row's mean, spread, and paired difference from the first row."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..evaluation.bootstrap import Bootstrap, resample
from ..evaluation.cases import Case
from ..evaluation.metrics import Draws, figure, score_figures
from .result import Difference, RowResult
from .rows import Row, value_text
from .trials import Trial

COMPARED = ("auc", "ap", "within_video_auc", "anomalous_auc", "video_auc")


@dataclass(frozen=True)
class RowTrials:
    """A row, and its trials for every seed and fold."""

    row: Row
    trials: list[Trial]

    def finished_seeds(self) -> dict[int, list[Trial]]:
        """Group the trials by seed, leaving out a seed if any of its folds failed."""
        by_seed = defaultdict(list)
        for trial in self.trials:
            by_seed[trial.seed].append(trial)
        return {seed: own for seed, own in by_seed.items() if all(trial.is_finished for trial in own)}


def pooled_cases(folds: Sequence[Trial]) -> list[Case]:
    """Put the scores of one seed's folds together, in the order of the videos' ids."""
    return sorted((case for trial in folds for case in trial.read_cases()), key=lambda case: case.video.id)


def summarise(rows: Sequence[RowTrials], anomalous: Sequence[bool], resamples: int) -> list[RowResult]:
    """Sum up each row. `anomalous` says which the measured videos are, in the order of their ids."""
    bootstrap = resample(anomalous, resamples)  # the same draws for every row are what pairs them
    results: list[RowResult] = []
    first_draws: Draws = {}
    for own in rows:
        seeds = own.finished_seeds()
        figures, draws = defaultdict(list), defaultdict(list)
        for folds in seeds.values():
            pooled = score_figures(pooled_cases(folds), folds[0].protocol, bootstrap.weights)
            for name, value in _seed_figures(folds, pooled).items():
                figures[name].append(value)
            for name in COMPARED:
                draws[name].append(pooled[name])
        mean_draws = {name: np.mean(values, axis=0) for name, values in draws.items()}
        differences = _differences(mean_draws, first_draws, bootstrap)
        if not results:
            first_draws = mean_draws
        results.append(
            RowResult(
                name=own.row.name,
                keys={key: value_text(value) for key, value in own.row.keys.items()},
                seeds=list(seeds),
                mean={name: float(np.mean(values)) for name, values in figures.items()},
                std={name: float(np.std(each, ddof=1)) for name, each in figures.items() if len(each) > 1},
                differences=differences,
            )
        )
    return results


def _seed_figures(folds: Sequence[Trial], pooled: Draws) -> dict[str, float]:
    """Take the figures that the pooled scores give, and the mean over the folds for the rest."""
    by_fold = defaultdict(list)
    for trial in folds:
        for name, value in trial.read_result()["figures"].items():
            if value is not None:
                by_fold[name].append(value)
    figures = {name: float(np.mean(values)) for name, values in by_fold.items()}
    return figures | {name: float(draws[0]) for name, draws in pooled.items() if figure(draws) is not None}


def _differences(draws: Draws, first_draws: Draws, bootstrap: Bootstrap) -> dict[str, Difference]:
    differences = {}
    for name in COMPARED if draws and first_draws else ():
        gaps = draws[name] - first_draws[name]
        resampled = gaps[bootstrap.columns]
        resampled = resampled[np.isfinite(resampled)]
        if not len(resampled):
            continue
        low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
        rarer_side = min(np.sum(resampled <= 0), np.sum(resampled >= 0))
        p_value = min(1.0, 2 * (int(rarer_side) + 1) / (len(resampled) + 1))
        differences[name] = Difference(float(gaps[0]), low, high, p_value)
    return differences
