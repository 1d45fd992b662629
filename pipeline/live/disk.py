"""Keeping snapshots and clips within a budget, by deleting the oldest."""

import logging
import re
import shutil
from contextlib import suppress
from pathlib import Path

from ...data.errors import InputError
from ...data.files.atomic import read_text, remove_abandoned_partials
from .event import ID_PATTERN

log = logging.getLogger(__name__)

SNAPSHOTS, CLIPS = MEDIA_FOLDERS = "snapshots", "clips"
REVIEWS_FILE = "reviews.csv"
_LEAST_FREE_BYTES = 200e6  # left for the log and the outbox, which matter more


class DiskBudget:
    """Accounts for the files that `watch` has written below `folder`. It never touches any other."""

    def __init__(self, folder: Path, budget_bytes: float) -> None:
        self.folder, self.budget_bytes = folder, budget_bytes
        self.in_use: set[Path] = set()
        """The files of open events, which stay."""
        found = []
        for name in MEDIA_FOLDERS:
            remove_abandoned_partials(folder / name, age_seconds=0)
            own = (path for path in folder.glob(f"{name}/*") if re.fullmatch(ID_PATTERN, path.stem))
            found += [
                (path.stat(), path) for path in own if path.suffix in (".jpg", ".mp4") and path.is_file()
            ]
        found.sort(key=lambda each: each[0].st_mtime_ns)
        self._sizes = {path: status.st_size for status, path in found}  # the oldest first
        self._total_bytes = sum(self._sizes.values())
        self._complaint: str | None = None

    def allow(self, path: Path, size_bytes: int) -> bool:
        """Make room for `path` to have this size, or say that there is none."""
        more_bytes = size_bytes - self._sizes.get(path, 0)
        if more_bytes > 0:
            if size_bytes > self.budget_bytes / 2:  # one event must not push out all the others
                return self.refuse("--disk-gb is too small")
            if not self._free(self._total_bytes + more_bytes - self.budget_bytes, path):
                return self.refuse("open events fill --disk-gb")
            # The disk may be smaller than the budget. If something else has filled it, the files stay.
            lacking_bytes = _LEAST_FREE_BYTES + more_bytes - shutil.disk_usage(self.folder).free
            if lacking_bytes > self._total_bytes / 2 or not self._free(lacking_bytes, path):
                return self.refuse("the disk is nearly full")
        self._sizes[path] = size_bytes
        self._total_bytes += more_bytes
        return True

    def refuse(self, reason: str) -> bool:
        """Say, once, why a file is not saved."""
        if reason != self._complaint and self.budget_bytes:
            log.warning("%s: snapshots or clips are left out or cut short, as %s", self.folder, reason)
        self._complaint = reason
        return False

    def _free(self, lacking_bytes: float, growing: Path) -> bool:
        """Delete the oldest files. Clips that someone has reviewed can be trained on, so they go last."""
        if lacking_bytes <= 0:
            return True
        most_bytes = self._total_bytes - lacking_bytes
        reviewed: set[str] = set()
        with suppress(InputError):
            reviewed = set(re.findall(ID_PATTERN, read_text(self.folder / REVIEWS_FILE)))
        for path in sorted(self._sizes, key=lambda path: path.stem in reviewed):
            if path != growing and path not in self.in_use:
                path.unlink(missing_ok=True)
                self._total_bytes -= self._sizes.pop(path)
                if self._total_bytes <= most_bytes:
                    return True
        return False
