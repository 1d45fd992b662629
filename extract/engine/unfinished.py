"""The finished snippets of long videos that are under way, so that an interruption does not cost them."""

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
    """Some finished snippets of one video."""

    snippets: np.ndarray  # (snippets,) their numbers in the video
    features: np.ndarray  # (snippets, crops, dim)
    decoders: list[str]
    motion: np.ndarray | None = None  # (snippets, rows, columns, values)


class Unfinished:
    """A store's pieces. They are filed by recipe, content and plan, so they serve only their own frames."""

    def __init__(self, store: Path, recipe: dict[str, Any]) -> None:
        self._root, self._recipe = store / FOLDER, json.dumps(recipe, sort_keys=True)

    def _folder(self, fingerprint: Fingerprint) -> Path:
        return self._root / hashlib.sha256(f"{self._recipe}{fingerprint.sha256}".encode()).hexdigest()[:32]

    def add(self, fingerprint: Fingerprint, plan: str, piece: Piece) -> None:
        """Save a piece of the video that has this fingerprint."""
        path = self._folder(fingerprint) / f"{plan}-{secrets.token_hex(4)}.npz"
        arrays: dict[str, Any] = {
            "rows": piece.snippets,
            "features": piece.features,
            "decoders": piece.decoders,
        }
        if piece.motion is not None:
            arrays["motion"] = piece.motion
        # Another job may finish the same video, and remove the folder meanwhile.
        with contextlib.suppress(FileNotFoundError), atomic_path(path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)

    def pieces(self, fingerprint: Fingerprint, plan: str) -> Iterator[Piece]:
        """Yield a video's saved pieces. A damaged one, which the zip's checksum shows, is passed over."""
        for path in sorted(self._folder(fingerprint).glob(f"{plan}-*.npz")):
            try:
                with np.load(path, allow_pickle=False) as arrays:
                    decoders = arrays["decoders"].tolist()
                    piece = Piece(arrays["rows"], arrays["features"], decoders, arrays.get("motion"))
            except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
                continue
            yield piece

    def holds(self, fingerprint: Fingerprint) -> bool:
        """Return whether any piece of a video has been saved."""
        return self._folder(fingerprint).exists()

    def discard(self, fingerprint: Fingerprint) -> None:
        """Delete a video's pieces."""
        shutil.rmtree(self._folder(fingerprint), ignore_errors=True)
        with contextlib.suppress(OSError):  # unless it holds other videos
            self._root.rmdir()
