"""An experiment's folder: which experiment it holds, and where each row's runs are."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...data.datasets.video import Video
from ...data.errors import InputError, some_of
from ...data.files.atomic import read_text, visible_entries
from ...data.files.settings import read_mapping, validated
from ...models.weights.runs import RECORD_FILE
from ..reports.outputs import write_json
from ..run.config import CommonConfig
from .rows import Row

PLAN_FILE = "experiment.json"
RUNS_FOLDER = "runs"
FEATURES_FOLDER = "features"
_NAME_CHARACTERS = 60


class _Plan(BaseModel):
    """The content of `experiment.json`."""

    videos: dict[str, str]
    """A digest of each video's labels, split, group and events."""
    folds: int | None
    protocol: str
    left_out: list[str] = []
    """The videos that had no features."""
    rows: dict[str, str] = {}
    """Each row's folder, by a digest of everything that decides its results."""


class ExperimentFolder:
    """Refuses a folder that holds anything but this experiment, with other seeds or rows at most."""

    def __init__(self, path: Path, videos: Sequence[Video], folds: int | None, protocol: str) -> None:
        self.path = path
        digests = {
            video.id: digest(
                [video.labels, video.split, video.group, [vars(event) for event in video.events]]
            )
            for video in videos
        }
        self._plan = _Plan(videos=digests, folds=folds, protocol=protocol)
        self._earlier = self._read_earlier()
        if self._earlier is None:
            write_json(path / PLAN_FILE, self._plan.model_dump())
            return
        before = self._earlier.videos
        if changed := sorted(name for name in before | digests if before.get(name) != digests.get(name)):
            raise self._refusal(f"the dataset differs in {some_of(changed)}")
        if self._earlier.folds != folds:
            raise self._refusal(f"it has {self._earlier.folds or 'no'} folds")
        if self._earlier.protocol != protocol:
            raise self._refusal(f"its protocol is {self._earlier.protocol}")

    def place(self, rows: Sequence[Row], features: Sequence[Any], left_out: Mapping[str, str]) -> list[Path]:
        """Record the rows, each with what identifies its `features`, and return their folders.

        Rows that come to the same thing share a folder, so their runs are made once.
        """
        digests = [_row_digest(row, own) for row, own in zip(rows, features, strict=True)]
        names = self._plan.rows
        if self._earlier:
            if changed := sorted(set(self._earlier.left_out).symmetric_difference(left_out)):
                raise self._refusal(f"features were lost or gained for {some_of(changed)}")
            if self._has_results() and self._earlier.rows.keys().isdisjoint(digests):
                raise self._refusal("none of its rows has these settings and features")
            names.update(self._earlier.rows)
        for row, own in zip(rows, digests, strict=True):
            names.setdefault(own, f"{file_name(row.name)}-{own[:6]}")
        self._plan.left_out = sorted(left_out)
        write_json(self.path / PLAN_FILE, self._plan.model_dump())
        # The record may come from anywhere, so its names must not lead out of the folder.
        return [self.path / RUNS_FOLDER / file_name(names[own], 2 * _NAME_CHARACTERS) for own in digests]

    def _read_earlier(self) -> _Plan | None:
        """Read the folder's plan, unless no run has begun, in which case anything may still change."""
        file = self.path / PLAN_FILE
        if not file.exists():
            if others := [entry.name for entry in visible_entries(self.path)]:
                raise InputError(f"{self.path}: already holds {some_of(others)}; use a new or empty folder")
            return None
        plan = validated(_Plan, read_mapping(file), file)
        has_begun = self._has_results() or any(self.path.glob(f"{RUNS_FOLDER}/*/*/{RECORD_FILE}"))
        return plan if has_begun else None

    def _has_results(self) -> bool:
        return any(self.path.glob(f"{RUNS_FOLDER}/*/*.json"))

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"{self.path}: holds another experiment ({reason}); use another folder")


def digest(content: Any) -> str:
    """Hash JSON values."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_name(name: str, length: int = _NAME_CHARACTERS) -> str:
    """Keep the end of a name, in characters that any file system, shell and LaTeX take as they are."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name)[-length:].strip("-") or "unnamed"


def _row_digest(row: Row, features: Any) -> str:
    settings = None
    if row.config:
        settings = row.config.model_dump(mode="json", include={*CommonConfig.model_fields, row.config.head})
        del settings["seed"], settings["checkpoint_seconds"]
    descriptions = read_text(row.descriptions) if row.descriptions else None
    return digest([settings, descriptions, features, row.recipe_options])
