"""The finished rows of long videos that are still under way, so that an interruption does not cost them."""

import contextlib
import hashlib
import json
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...data.files.atomic import atomic_path
from ...data.store.fingerprint import Fingerprint

FOLDER = ".unfinished"


@dataclass(frozen=True, eq=False)
class Piece:
    rows: np.ndarray  # (rows,) their numbers in the video
    features: np.ndarray  # (rows, crops, dim)
    decoders: list[str]


class Unfinished:
    """Pieces are filed by recipe, content and plan, so they never serve other frames than their own."""

    def __init__(self, store: Path, recipe: dict[str, Any]) -> None:
        self._root, self._recipe = store / FOLDER, json.dumps(recipe, sort_keys=True)

    def _folder(self, fingerprint: Fingerprint) -> Path:
        return self._root / hashlib.sha256(f"{self._recipe}{fingerprint.sha256}".encode()).hexdigest()[:32]

    def add(self, fingerprint: Fingerprint, plan: str, piece: Piece) -> None:
        path = self._folder(fingerprint) / f"{plan}-{secrets.token_hex(4)}.npz"
        # Another job may finish the same video, and remove the folder meanwhile.
        with contextlib.suppress(FileNotFoundError), atomic_path(path) as partial, partial.open("wb") as file:
            np.savez(file, **vars(piece))

    def pieces(self, fingerprint: Fingerprint, plan: str) -> Iterator[Piece]:
        """A damaged piece, which the zip's checksum shows, is passed over, and its rows are encoded again."""
        for path in sorted(self._folder(fingerprint).glob(f"{plan}-*.npz")):
            try:
                with np.load(path, allow_pickle=False) as arrays:
                    piece = Piece(arrays["rows"], arrays["features"], arrays["decoders"].tolist())
            except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
                continue
            yield piece

    def holds(self, fingerprint: Fingerprint) -> bool:
        return self._folder(fingerprint).exists()

    def discard(self, fingerprint: Fingerprint) -> None:
        shutil.rmtree(self._folder(fingerprint), ignore_errors=True)
        with contextlib.suppress(OSError):  # unless it holds other videos
            self._root.rmdir()
