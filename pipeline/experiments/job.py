"""`experiment`: from a dataset and the settings to compare, to a paper's tables and figures."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ...data.datasets.boxes import IgnoreLike, RegionLike
from ...data.datasets.reading import DatasetLike, dataset_name, read_dataset
from ...data.datasets.splits import (
    cross_validation_folds,
    evaluation_split,
    require_labels,
    require_normal,
)
from ...data.datasets.video import Video, class_names
from ...data.errors import InputError, closest, some_of
from ...data.files.atomic import PathLike, atomic_path, write_bytes
from ...data.files.ownership import claim_only, locked
from ...data.progress import progress_bar
from ...extract.recipe import RecipeLike
from ...extract.runtime import Runtime
from ..evaluation.protocols import load_protocol
from ..reports.notebook import save_figure
from ..reports.outputs import write_json
from ..run.config import ConfigLike
from ..run.overrides import Overrides, read_overrides
from . import figures, tables
from .folder import ExperimentFolder
from .result import Experiment, RunResult
from .rows import NamedRows, plan_rows
from .statistics import RowTrials, summarise
from .stores import Stores, require_stores
from .trials import Trial
from .workers import run_trials

log = logging.getLogger(__name__)

MAX_SEEDS = 1000


@dataclass(frozen=True)
class _Division:
    """The videos that one seed and fold learns from, and those that it is measured on."""

    seed: int
    fold: int | None
    train: list[Video]
    test: list[Video]

    @property
    def name(self) -> str:
        return f"seed-{self.seed}" if self.fold is None else f"seed-{self.seed}-fold-{self.fold}"


def experiment(
    dataset: DatasetLike,
    output: PathLike,
    *,
    store: PathLike | Sequence[PathLike] | None = None,
    vary: Overrides = (),
    rows: NamedRows = (),
    set: Overrides = (),
    seeds: int = 3,
    folds: int | None = None,
    normal: str | Sequence[str] = (),
    fps: float | None = None,
    region: RegionLike | None = None,
    ignore: IgnoreLike | None = None,
    recipe: RecipeLike | None = None,
    crops: int | None = None,
    stride_seconds: float | None = None,
    fast: bool | None = None,
    head: str | None = None,
    finetune: bool | None = None,
    epochs: int | None = None,
    preset: str | None = None,
    config: ConfigLike | None = None,
    descriptions: PathLike | None = None,
    protocol: str = "lasvad",
    resamples: int = 1000,
    plot_video: str | Sequence[str] = (),
    workers: int | None = None,
    cache_gb: float | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    progress: bool = True,
) -> Experiment:
    """Train and evaluate every row with every seed, and write tables and figures into the folder `output`.

    The rows are every combination of the values in `vary`, for each of the named `rows`. All share `set`.
    They are measured on the test rows or, with `folds`, cross-validated on the others.
    The same call again resumes, and one with more seeds or rows makes only the new runs.
    A run that fails is listed in the result's `failed` and does not stop the others.
    """
    path, name, rules = Path(output), dataset_name(dataset), load_protocol(protocol)
    _check_counts(seeds, folds, resamples, workers)
    options: dict[str, Any] = {"store": store or None, "descriptions": descriptions}
    options |= {"head": head, "finetune": finetune, "epochs": epochs, "preset": preset}
    options |= {"recipe": recipe, "crops": crops, "stride_seconds": stride_seconds, "fast": fast}
    planned = plan_rows(_shared_keys(set, options), vary, rows, config)
    require_stores(planned)
    videos = read_dataset(dataset, normal=normal, fps=fps, region=region, ignore=ignore)
    videos = sorted(videos, key=lambda video: video.id)
    if folds:
        videos = _without_test_rows(videos, name)
    plotted = [plot_video] if isinstance(plot_video, str) else list(plot_video)
    _require_measured(plotted, _divide(videos, name, 1, folds))  # refuses a bad split before any extraction
    runtime = Runtime(weights, device, decoder, progress)

    with locked(path):
        folder = ExperimentFolder(path, videos, folds, rules.name)
        stores = Stores(videos, path, runtime)
        planned = [stores.fill(row) for row in planned]
        videos = [video for video in videos if video.id not in stores.failed]
        divisions, classes = _divide(videos, name, seeds, folds), class_names(videos)
        places = folder.place(planned, [stores.identity(row) for row in planned], stores.failed)
        table = []
        for row, place in zip(planned, places, strict=True):
            common = (classes, rules, runtime, cache_gb)
            trials = [
                Trial(row, part.seed, part.fold, place / part.name, part.train, part.test, *common)
                for part in divisions
            ]
            table.append(RowTrials(row, trials))
        errors = _run(table, device, workers, progress)

        measured = videos if folds else divisions[0].test
        result = Experiment(
            folder=path,
            rows=summarise(table, [bool(video.labels) for video in measured], resamples),
            runs=_run_results(table, errors, path),
            videos=len(measured),
            seeds=seeds,
            folds=folds,
            protocol=rules.name,
            resamples=resamples,
            failed=stores.failed | {str(run): f"{run}: {reason}" for run, reason in errors.items()},
        )
        _warn_of_leaks(table)
        _write(result, table, [video_id for video_id in plotted if video_id not in stores.failed])
    return result


def _check_counts(seeds: int, folds: int | None, resamples: int, workers: int | None) -> None:
    counts = {"seeds": (seeds, 1), "folds": (folds, 2), "resamples": (resamples, 0), "workers": (workers, 1)}
    for name, (count, least) in counts.items():
        if count is not None and not (isinstance(count, int) and count >= least):
            raise InputError(f"{name} is {count!r:.40}; give how many, as a whole number of at least {least}")
    if seeds > MAX_SEEDS:
        raise InputError(f"seeds is {seeds}; give how many seeds to use, up to {MAX_SEEDS:,}")


def _shared_keys(overrides: Overrides, options: Mapping[str, Any]) -> dict[str, Any]:
    keys = read_overrides(overrides, "--set")
    for name, value in options.items():
        if value is None:
            continue
        if name in keys:
            raise InputError(f"--set: {name} is also given as --{name.replace('_', '-')}; give it once")
        keys[name] = value
    return keys


def _without_test_rows(videos: Sequence[Video], source: str) -> list[Video]:
    """Keep the videos that folds are drawn from. Each fold holds out its own validation videos."""
    others = [replace(video, split=None) for video in videos if video.split != "test"]
    if not others:
        raise InputError(f"{source}: has only test rows, which --folds never reads; clear the split column")
    if len(others) < len(videos):
        log.info("%s: its %d test rows stay out of the folds", source, len(videos) - len(others))
    return others


def _divide(videos: list[Video], source: str, seeds: int, folds: int | None) -> list[_Division]:
    if folds is None:
        if not any(video.split == "test" for video in videos):
            raise InputError(f"{source}: no row is in the test split; mark some, or give --folds 5")
        test = evaluation_split(videos, source, "test")
        train = [video for video in videos if video.split != "test"]
        require_labels(train, source)
        require_normal(train, source, "training")
        return [_Division(seed, None, train, test) for seed in range(seeds)]
    divisions = []
    for seed in range(seeds):
        for fold, held in enumerate(cross_validation_folds(videos, source, folds, seed)):
            held_ids = {video.id for video in held}
            kept = [video for video in videos if video.id not in held_ids]
            divisions.append(_Division(seed, fold, kept, held))
    return divisions


def _require_measured(video_ids: Sequence[str], divisions: Sequence[_Division]) -> None:
    measured = [video.id for part in divisions for video in part.test]
    for video_id in video_ids:
        if video_id not in measured:
            similar = [own for own in measured if video_id in own]
            meant = similar[0] if similar else closest(video_id, measured)
            remedy = f"did you mean '{meant}'?" if meant else f"choose from {some_of(measured)}"
            raise InputError(f"--plot-video: '{video_id}' is not among the measured videos; {remedy}")


def _run(table: Sequence[RowTrials], device: str, workers: int | None, progress: bool) -> dict[Path, str]:
    """Make the runs that are missing, a seed of every row first, and return why any failed."""
    trials = {trial.run: trial for own in table for trial in own.trials}
    waiting = [trial for trial in trials.values() if not trial.is_finished]
    waiting.sort(key=lambda trial: trial.seed)
    log.info("%d runs, of which %d are to do", len(trials), len(waiting))
    errors = {}
    with (
        progress_bar("runs", len(trials), progress, len(trials) - len(waiting)) as bar,
        closing(run_trials(waiting, device, workers)) as ended,
    ):
        for trial, reason in ended:
            if reason:
                errors[trial.run] = reason
                bar.set_postfix_str(f"{len(errors)} failed")
            bar.update()
    if len(errors) == len(trials):
        raise InputError(f"every run failed: {errors[waiting[0].run]}")
    return errors


def _run_results(table: Sequence[RowTrials], errors: Mapping[Path, str], folder: Path) -> list[RunResult]:
    results = []
    for own in table:
        for trial in own.trials:
            result = RunResult(own.row.name, trial.seed, trial.fold, trial.run.relative_to(folder).as_posix())
            if trial.run in errors:
                results.append(replace(result, error=errors[trial.run]))
            else:
                saved = trial.read_result()
                results.append(replace(result, epoch=saved["epoch"], figures=saved["figures"]))
    return results


def _warn_of_leaks(table: Sequence[RowTrials]) -> None:
    """Say once what the runs warned of, and which measured videos they have as good as seen."""
    warnings: dict[str, None] = {}
    copies: set[str] = set()
    related: set[str] = set()
    for trial in (trial for own in table for trial in own.trials if trial.is_finished):
        saved = trial.read_result()
        warnings |= dict.fromkeys(saved["warnings"])
        copies.update(saved["evaluation"]["shared_with_training"])
        groups = {video.group for video in trial.train_videos if video.group}
        related.update(video.id for video in trial.test_videos if video.group in groups)
    for warning in warnings:
        log.warning("%s", warning)
    for video_ids, leak in ((copies, "are near copies of"), (related, "share a group with")):
        if video_ids:
            message = "%d measured videos %s training videos, which flatters the figures: %s"
            log.warning(message, len(video_ids), leak, some_of(sorted(video_ids)))


def _write(result: Experiment, table: Sequence[RowTrials], video_ids: Sequence[str]) -> None:
    """Write the tables and figures, and remove those of an earlier call that no longer apply."""
    folder = result.folder
    texts = {}
    for stem, own in zip(("table", "differences"), tables.tables(result), strict=False):
        texts[folder / f"{stem}.md"] = tables.as_markdown(own)
        texts[folder / f"{stem}.tex"] = tables.as_latex(own)
    drawings: dict[Path, Figure] = {}
    for stem, figure in figures.paper_figures(table, video_ids):
        drawings |= {folder / "figures" / f"{stem}.{suffix}": figure for suffix in figures.FORMATS}
    results_file, summary_file = folder / "results.csv", folder / "summary.json"
    claim_only(folder, "experiment", [results_file, summary_file, *texts, *drawings])

    tables.write_results(results_file, result)
    write_json(summary_file, result.to_json())
    for path, text in texts.items():
        write_bytes(path, text.encode())
    for path, figure in drawings.items():
        with atomic_path(path) as partial:
            save_figure(figure, partial, path.suffix[1:])
