"""Making sure that a folder is free for a run, or holds the very run that is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from ...data.errors import InputError, some_of
from ...data.files import remove_abandoned_partials, visible_entries
from ...data.settings import differences
from ...extract.weights import RECORD_FILE
from ..run import CHECKPOINT_FILE, FEATURES_FOLDER, FINETUNE_CHECKPOINT_FILE, WEIGHTS_FILE, RunRecord


@contextmanager
def claim_run(run: Path) -> Iterator[RunRecord | None]:
    """Locks the folder, and gives its record if there is finished or resumable work to go with it."""
    others = [entry.name for entry in visible_entries(run) if entry.name != FEATURES_FOLDER]
    if others and RECORD_FILE not in others:
        raise InputError(f"{run}: already holds {some_of(others)}; train into a new or empty folder")
    run.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(run / ".lock", timeout=0):
            remove_abandoned_partials(run, age_seconds=0)
            earlier = RunRecord.read(run) if (run / RECORD_FILE).exists() else None
            work = (
                [WEIGHTS_FILE] if earlier and earlier.outcome else [CHECKPOINT_FILE, FINETUNE_CHECKPOINT_FILE]
            )
            yield earlier if any((run / name).exists() for name in work) else None
    except filelock.Timeout:
        raise InputError(f"{run}: another process is training here; wait, or use another folder") from None


def require_same_run(run: Path, earlier: RunRecord, record: RunRecord) -> None:
    def identity(of: RunRecord) -> dict[str, Any]:
        videos = {"__all__": {"labels", "sha256"}}
        return of.model_dump(
            mode="json",
            include={"config": True, "classes": True, "train": videos, "val": videos},
            exclude={"config": {"backbone": {"chunk_size"}}},  # it changes only the rounding
        ) | {"recipe": of.frozen_recipe}

    if found := differences(identity(earlier), identity(record)):
        reuse = (
            f", with --store {run / FEATURES_FOLDER} to reuse its features" * (run / FEATURES_FOLDER).exists()
        )
        raise InputError(f"{run}: holds another run ({some_of(found, 2)}); train into another folder{reuse}")
