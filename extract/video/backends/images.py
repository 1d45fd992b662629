"""Indexing and decoding a folder of numbered images."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import STRIPBYTECOUNTS, STRIPOFFSETS, TILEBYTECOUNTS, TILEOFFSETS

from ....data.datasets.frame_folders import frame_images
from ....data.errors import InputError, some_of
from ....data.timeline import folder_edge_seconds
from ..colour.stretch import LevelMeter, Stretch
from ..container import require_supported_size
from ..frame_batch import DecodedFrames, DecodeSummary, Geometry
from ..indexing.index import FrameIndex, ImageTable
from ..spans import Span

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_LAST_BYTES = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


class _BadImageError(Exception):
    """One image cannot be used. The message names it and says why."""


def index_images(folder: Path, fps: float | None, stretch: bool, pulse: Callable[[], None]) -> FrameIndex:
    """Index a folder, checking each image's header and length. To `stretch` 16-bit ones, it decodes them."""
    paths = frame_images(folder)
    problems = {}
    meter, sixteen_bit = LevelMeter(), False
    for number, path in enumerate(paths):
        pulse()
        try:
            with _pillow_errors(path), Image.open(path, formats=_FORMATS) as header:
                deep, whole = _is_deep(header), _looks_whole(header, path)
                require_supported_size(*header.size)
            if deep and stretch:
                meter.add(np.asarray(_decoded(path)))
            elif not whole:
                _decoded(path)  # which settles it: some cameras append data of their own
        except _BadImageError as error:
            problems[number] = str(error)
        else:
            sixteen_bit |= deep
    if len(problems) == len(paths):
        raise _unreadable(problems[0])
    curve = meter.stretch() if sixteen_bit and stretch else None
    table = ImageTable([path.name for path in paths], frozenset(problems), fps, curve)
    return FrameIndex(folder, folder_edge_seconds(len(paths), fps), images=table, sixteen_bit=sixteen_bit)


def read_images(
    span: Span, table: ImageTable, pulse: Callable[[], None]
) -> Iterator[DecodedFrames[np.ndarray] | DecodeSummary]:
    """Yield uint8 RGB (1, height, width, 3) for each wanted frame, then the folder's `DecodeSummary`.

    A bad image keeps its place, filled by the next good one, or at the end by the last good one.
    """
    bad_frames, frame_count = set(table.bad_frames), len(table.names)

    def nearest_good(wanted: int) -> Image.Image:
        problem = table.names[wanted]
        for number in chain(range(wanted, frame_count), reversed(range(wanted))):
            if number in bad_frames:
                continue
            pulse()
            try:
                return _decoded(span.path / table.names[number])
            except _BadImageError as error:
                problem = str(error)
                bad_frames.add(number)
        raise _unreadable(problem)

    for wanted in span.frame_numbers.tolist():
        yield DecodedFrames(_rgb(nearest_good(wanted), table.stretch)[None], Geometry())
    bad_names = [table.names[number] for number in sorted(bad_frames)]
    damage = f"corrupt frames: {len(bad_names)} ({some_of(bad_names)})" if bad_names else None
    yield DecodeSummary(folder_edge_seconds(frame_count, table.fps), damage)


def _unreadable(first_problem: str) -> InputError:
    return InputError(f"none of its images can be read ({first_problem}); replace or remove the folder")


@contextmanager
def _pillow_errors(path: Path) -> Iterator[None]:
    """Blame the image for the many kinds of exception that Pillow raises. Any other is a fault of ours."""
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise _BadImageError(f"{path.name}: not a JPEG, PNG, BMP, TIFF or WebP image") from error
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise _BadImageError(f"{path.name}: {error}") from error
    except Exception as error:
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        if isinstance(error, MemoryError) or not innermost.f_globals["__name__"].startswith("PIL."):
            raise
        raise _BadImageError(f"{path.name}: {error}") from error


def _decoded(path: Path) -> Image.Image:
    """Decode an image and turn it upright."""
    with _pillow_errors(path), Image.open(path, formats=_FORMATS) as image:
        require_supported_size(*image.size)
        return ImageOps.exif_transpose(image)


def _is_deep(image: Image.Image) -> bool:
    """Return whether it is grey with more than 8 bits: integers of 16 or 32 bits, or floats."""
    return image.mode.startswith(("I", "F"))


def _looks_whole(header: Any, path: Path) -> bool:
    """Return whether the file ends as its format demands. A WebP file that does not cannot be opened."""
    with path.open("rb") as file:
        start = file.read(6)
        size_bytes = file.seek(0, os.SEEK_END)
        file.seek(max(size_bytes - 8, 0))
        end = file.read()
    if header.format == "BMP":
        return int.from_bytes(start[2:], "little") <= size_bytes
    if header.format == "TIFF":
        offsets = header.tag_v2.get(STRIPOFFSETS) or header.tag_v2.get(TILEOFFSETS)
        lengths = header.tag_v2.get(STRIPBYTECOUNTS) or header.tag_v2.get(TILEBYTECOUNTS)
        if not (offsets and lengths and isinstance(offsets[-1], int) and isinstance(lengths[-1], int)):
            return False
        return offsets[-1] + lengths[-1] <= size_bytes
    return end.endswith(_LAST_BYTES.get(header.format, b""))


def _rgb(image: Image.Image, stretch: Stretch | None) -> np.ndarray:
    if stretch and _is_deep(image):
        image = Image.fromarray(stretch.apply(np.asarray(image)))
    elif image.mode.startswith("I;16"):  # `convert` would clip 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))
