"""One immutable HDF5 file of a store. docs/store.md describes the format."""

import errno
import io
import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..datasets.area import WHOLE_FRAME, Area
from ..errors import InputError
from ..files.atomic import write_bytes
from ..timeline import Timeline
from .fingerprint import Fingerprint
from .spec import FeatureSpec, read_spec

FORMAT_VERSION = 2


class DamagedShardError(InputError):
    """A shard's content is wrong, as opposed to the system failing to read it."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path}: damaged shard ({cause}); extract or import its videos again")


@dataclass(frozen=True, eq=False)
class VideoFeatures:
    """One video's features, with their times and what made them."""

    id: str
    features: np.ndarray  # (snippets, crops, dim) float32
    timeline: Timeline
    decoder: str
    device: str
    fingerprint: Fingerprint
    damage: str | None = None
    """What was wrong with a video that could be decoded only in part."""
    sixteen_bit: bool = False
    """Whether the video is a folder of 16-bit images."""
    spec: FeatureSpec | None = None
    """What made the features. Those from a store or an encoder always have one."""
    area: Area = WHOLE_FRAME
    """The part of the picture that the features are of."""
    motion: np.ndarray | None = None
    """How things move on a grid over that area, (snippets, rows, columns, values) float16, if measured."""

    @property
    def nbytes(self) -> int:
        """The size of the features and the motion."""
        return self.features.nbytes + (0 if self.motion is None else self.motion.nbytes)

    def __repr__(self) -> str:
        return f"VideoFeatures({self.id!r}, shape={self.features.shape})"


@dataclass(frozen=True)
class Entry:
    """A line of a shard's table of contents."""

    id: str
    first_row: int
    snippet_count: int
    frame_count: int
    duration_seconds: float
    decoder: str
    device: str
    fingerprint: Fingerprint
    damage: str | None
    crc32: int
    sixteen_bit: bool = False
    area: Area = WHOLE_FRAME

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Entry":
        """Read one entry of a shard's table of contents."""
        area = Area.from_json(record["area"]) if "area" in record else WHOLE_FRAME
        return cls(**{**record, "fingerprint": Fingerprint(**record["fingerprint"]), "area": area})


@dataclass(frozen=True, eq=False)
class Shard:
    """The table of contents of one file of a store. The file is not kept open."""

    path: Path
    format_version: int
    recipe: dict[str, Any]
    """As it is recorded."""
    spec: FeatureSpec
    crops: int
    dim: int
    entries: list[Entry]
    offsets: dict[str, int]
    """Where each array starts in the file."""
    motion_shape: tuple[int, ...] | None
    """That of one snippet's motion, if the shard has any."""

    @classmethod
    def open(cls, path: Path) -> "Shard":
        """Read the table of contents. Only wrong content is damage; a failure to read is an `OSError`."""
        # Given a path, HDF5 would refuse a file that this process already has open in another way.
        with path.open("rb") as content:
            try:
                with h5py.File(content, "r") as file:
                    return cls._parse(path, file)
            except InputError:
                raise
            except (OSError, KeyError, TypeError, ValueError, OverflowError, RuntimeError) as error:
                # A garbled address shows as an invalid seek. Any other error number is the system's.
                if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                    error.filename = str(path)
                    raise
                raise DamagedShardError(path, error) from error

    @classmethod
    def _parse(cls, path: Path, file: h5py.File) -> "Shard":
        version = int(file.attrs["format_version"])
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: store format {version} is newer than this lasvad reads; upgrade lasvad"
            )
        contents = file["videos"][()]
        if file.attrs.get("videos_crc32") not in (None, zlib.crc32(contents)):
            raise ValueError("wrong checksum for its list of videos")
        entries = [Entry.from_json(record) for record in json.loads(contents)]
        _, crops, dim = file["features"].shape
        recipe = json.loads(file.attrs["recipe"])
        offsets = {name: file[name].id.get_offset() for name in ("features", "frames", "seconds")}
        motion_shape = None
        if "motion" in file:
            offsets["motion"], motion_shape = file["motion"].id.get_offset(), file["motion"].shape[1:]
        return cls(path, version, recipe, read_spec(recipe, path), crops, dim, entries, offsets, motion_shape)

    @property
    def snippet_bytes(self) -> int:
        """The size of one snippet's float32 features and float16 motion."""
        motion_values = math.prod(self.motion_shape) if self.motion_shape else 0
        return 4 * self.crops * self.dim + 2 * motion_values

    def read(self, entry: Entry) -> VideoFeatures:
        """Read one video's features and verify their checksum."""
        # The arrays are contiguous, and reading them directly avoids h5py's one lock for all threads.
        arrays = {
            "features": np.empty((entry.snippet_count, self.crops, self.dim), "<f4"),
            "frames": np.empty((entry.snippet_count, 2), "<i8"),
            "seconds": np.empty((entry.snippet_count, 2), "<f8"),
        }
        if self.motion_shape is not None:
            arrays["motion"] = np.empty((entry.snippet_count, *self.motion_shape), "<f2")
        with self.path.open("rb") as file:
            for name, array in arrays.items():
                file.seek(self.offsets[name] + entry.first_row * array[0].nbytes)
                file.readinto(array.data)
        if _crc32(arrays) != entry.crc32:
            raise DamagedShardError(self.path, f"wrong checksum for {entry.id}")
        timeline = Timeline(arrays["frames"], arrays["seconds"])
        return VideoFeatures(
            entry.id,
            arrays["features"],
            timeline,
            entry.decoder,
            entry.device,
            entry.fingerprint,
            entry.damage,
            entry.sixteen_bit,
            self.spec,
            entry.area,
            arrays.get("motion"),
        )


def write_shard(path: Path, recipe: dict[str, Any], videos: Sequence[VideoFeatures]) -> None:
    """Write videos of one recipe as a shard, whole or not at all."""
    snippet_count = sum(len(video.timeline) for video in videos)
    # Built in memory: HDF5 does not recover from a failed write, as on a full disk, and plain Python does.
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:  # this version checksums its metadata
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["recipe"] = np.bytes_(json.dumps(recipe))
        datasets = {
            name: file.create_dataset(name, (snippet_count, *array.shape[1:]), array.dtype)
            for name, array in _arrays(videos[0]).items()
        }
        entries = []
        first_row = 0
        for video in videos:
            arrays = _arrays(video)
            assert arrays.keys() == datasets.keys()
            assert video.features.shape[1:] == datasets["features"].shape[1:]  # h5py would broadcast
            entries.append(_entry(video, first_row, _crc32(arrays)))
            for name, array in arrays.items():
                datasets[name][first_row : first_row + len(array)] = array
            first_row += len(video.timeline)
        contents = json.dumps([asdict(entry) for entry in entries]).encode()
        file["videos"], file.attrs["videos_crc32"] = np.bytes_(contents), zlib.crc32(contents)
    write_bytes(path, image.getbuffer())


def _arrays(video: VideoFeatures) -> dict[str, np.ndarray]:
    arrays = {
        "features": np.ascontiguousarray(video.features, "<f4"),
        "frames": np.ascontiguousarray(video.timeline.frames, "<i8"),
        "seconds": np.ascontiguousarray(video.timeline.seconds, "<f8"),
    }
    if video.motion is not None:
        arrays["motion"] = np.ascontiguousarray(video.motion, "<f2")
    return arrays


def _entry(video: VideoFeatures, first_row: int, crc32: int) -> Entry:
    return Entry(
        id=video.id,
        first_row=first_row,
        snippet_count=len(video.timeline),
        frame_count=video.timeline.frame_count,
        duration_seconds=float(video.timeline.seconds[-1, 1]),
        decoder=video.decoder,
        device=video.device,
        fingerprint=video.fingerprint,
        damage=video.damage,
        crc32=crc32,
        sixteen_bit=video.sixteen_bit,
        area=video.area,
    )


def _crc32(arrays: dict[str, np.ndarray]) -> int:
    crc32 = 0
    for array in arrays.values():
        crc32 = zlib.crc32(array.data, crc32)
    return crc32
