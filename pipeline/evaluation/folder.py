"""The output folder of `evaluate`, which may also hold the user's files and `detect`'s."""

import os
from collections.abc import Sequence
from pathlib import Path

from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.files.ownership import claim_folder, remove_stale, require_free
from ..detection.video_scores import VideoScores
from ..reports.outputs import write_arrays, write_json
from ..reports.page import PAGE_NAMES
from .result import Evaluation

RESULT_FILE = "evaluation.json"
SCORES_FILE = "scores.npz"
SPARE_SCORES_FILE = "evaluation-scores.npz"
"""Takes the scores where `SCORES_FILE` is someone else's."""


class OutputFolder:
    """Refuses a folder before any work is done, if the results would replace something in it."""

    def __init__(self, path: Path, videos: Sequence[Video], score_file: Path | None, report: bool) -> None:
        self.path = path
        self._names = [RESULT_FILE, *(PAGE_NAMES if report else ())]
        self._scores_name = self._name_of(score_file)
        if self._scores_name is None:  # a file that is being evaluated is never written over
            self._scores_name = SPARE_SCORES_FILE if self._is_taken(SCORES_FILE) else SCORES_FILE
            self._names.append(self._scores_name)
        require_free(path, "evaluate", self._names, (video.path for video in videos))

    def write(self, result: Evaluation, scores: Sequence[VideoScores]) -> None:
        """Write the figures and each frame's anomaly score, and remove what is left of an earlier result."""
        assert self._scores_name is not None
        claim_folder(self.path, "evaluate", self._names)
        remove_stale(self.path, "evaluate", [*self._names, self._scores_name, SCORES_FILE])
        if self._scores_name in self._names:
            arrays = ((video.id, video.timeline.per_frame(video.scores)) for video in scores)
            write_arrays(self.path / self._scores_name, arrays)
        result.saved_scores = self._scores_name
        write_json(self.path / RESULT_FILE, result.to_json())

    def _name_of(self, score_file: Path | None) -> str | None:
        """Return the name of `score_file`, if it lies where scores are saved."""
        for name in (SCORES_FILE, SPARE_SCORES_FILE):
            saved = self.path / name
            if score_file and score_file.exists() and saved.exists() and saved.samefile(score_file):
                return name
        return None

    def _is_taken(self, name: str) -> bool:
        # Both commands have claimed it if ours was deleted, and `detect` then wrote its own.
        return os.path.lexists(self.path / name) and (
            self._may_replace("detect", name) or not self._may_replace("evaluate", name)
        )

    def _may_replace(self, command: str, name: str) -> bool:
        try:
            require_free(self.path, command, [name])
        except InputError:
            return False
        return True
