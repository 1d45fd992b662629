"""Finding the backbone and the recipe in a run's folder. Nothing else below `pipeline` knows that folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .checkpoints import WeightsError, file_sha256

RECORD_FILE = "run.json"
FINETUNED_FILE = "backbone.safetensors"
ORIGINAL_FILE = "backbone.original"
"""A copy of the user's own checkpoint, in a run that finetuned it and then kept the frozen model."""


@dataclass(frozen=True)
class RunBackbone:
    """What a finished run records about its encoder."""

    run: Path
    recipe: dict[str, Any]
    is_finetuned: bool

    def weights_file(self) -> Path | None:
        """Return the run's own weights, checked against its recipe, or None if it used published ones."""
        path = carried_backbone(self.run)
        is_missing = path is None and self.is_finetuned
        is_damaged = path is not None and file_sha256(path) != self.recipe.get("weights_sha256")
        if is_missing or is_damaged:
            raise WeightsError(
                f"{path or self.run / FINETUNED_FILE}: missing or damaged; copy the whole run folder again"
            )
        return path


def read_backbone(run: Path) -> RunBackbone:
    """Read the folder that `--weights` names, and refuse one that has no backbone to give."""
    if not (run / RECORD_FILE).is_file():
        raise WeightsError(f"{run}: a folder but not a run; --weights needs a checkpoint file or a run")
    record = read_record(run)
    outcome, recipe = record.get("outcome"), record.get("recipe")
    if not outcome:
        raise WeightsError(f"{run}: training has not finished; run the same `train` command to resume")
    if not isinstance(outcome, dict) or not isinstance(recipe, dict):
        raise _damaged(run)
    if "imported" in recipe:
        raise WeightsError(
            f"{run}: was trained on imported features and has no backbone; give other --weights"
        )
    finetuning = outcome.get("finetuning") or {}
    return RunBackbone(run, recipe, is_finetuned=bool(finetuning.get("epoch")))


def carried_backbone(run: Path) -> Path | None:
    """Return the file of encoder weights that a run holds, if it holds one."""
    for name in (FINETUNED_FILE, ORIGINAL_FILE):
        if (run / name).is_file():
            return run / name
    return None


def read_record(run: Path) -> dict[str, Any]:
    """Parse a run's record."""
    try:
        return dict(json.loads((run / RECORD_FILE).read_bytes()))
    except (ValueError, TypeError) as error:
        raise _damaged(run) from error


def _damaged(run: Path) -> WeightsError:
    return WeightsError(f"{run / RECORD_FILE}: damaged; copy the whole run folder again")
