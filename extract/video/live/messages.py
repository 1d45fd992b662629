"""What a camera's process is told, and what it sends back.

`seconds` are on the camera's own clock, which starts anywhere and never jumps, except after a `Gap`.
"""

from dataclasses import dataclass

import numpy as np

from ....data.store.spec import ExtractedSpec
from ..frame_batch import Geometry
from .sources import Source


@dataclass(frozen=True)
class Recording:
    """One of a recorder's files, and how much of it has been scored."""

    name: str
    """Its path below the folder."""
    inode: str
    first_packet_crc: int
    start_time: float
    """In Unix time."""
    done_seconds: float = 0.0
    done_state: str = ""
    """Its size and the time of its last change, once it has been read to its end. Empty while it is read."""


@dataclass(frozen=True)
class Order:
    """What a camera's process is to read."""

    source: Source
    specs: list[ExtractedSpec]
    """One for each stream of features."""
    gap_seconds: float
    """A longer pause in the footage is a `Gap`."""
    timeout_seconds: float
    transport: str
    once: bool
    """Whether to stop where the footage ends, instead of waiting for more."""
    recordings: dict[str, Recording]
    wants_packets: bool
    """Whether clips are saved."""


@dataclass(frozen=True, eq=False)
class Clip:
    """The frames that go through the encoder together."""

    start_seconds: float
    frames: list[np.ndarray]
    """Each uint8 RGB (H, W, 3), as it is stored."""
    weight: float
    """The share of its snippet that this clip stands for."""


@dataclass(frozen=True, eq=False)
class Snippet:
    """What one feature vector is made from."""

    start_seconds: float
    end_seconds: float
    """A forecast, as the next snippet has not begun."""
    clips: list[list[Clip]]
    """For each stream of features, the clips that overlap the snippet: one, unless streams are joined."""
    first: np.ndarray
    """Its first frame."""
    later: tuple[np.ndarray, float] | None
    """If the recipe measures motion: the frame to measure it to, and how many seconds later that comes."""
    geometry: Geometry
    epoch: float
    """The Unix time at which the camera's clock showed zero."""
    due: float
    """When a player would have shown its last frame, by `time.monotonic`. It is infinite for a recording."""


@dataclass(frozen=True)
class Packet:
    """One frame of H.264, for the saved clips. A keyframe brings its own headers."""

    data: bytes
    seconds: float
    reorder_seconds: float
    """How long before it is shown the frame must be decoded."""
    is_keyframe: bool
    size: tuple[int, int]
    """Width and height."""


@dataclass(frozen=True)
class Gap:
    """The footage does not go on from here: it has ended, or a long stretch is missing."""


@dataclass(frozen=True)
class Crashed(Gap):
    """The camera's process has died, and another will take over."""


@dataclass(frozen=True)
class Skipped:
    """Snippets of so many seconds were left out, to catch up."""

    seconds: float


@dataclass(frozen=True)
class Offline:
    """The camera gives no frames, for this reason."""

    reason: str


@dataclass(frozen=True)
class Unreadable:
    """A recorder's file cannot be decoded, for this reason."""

    reason: str


@dataclass(frozen=True)
class Opening:
    """This file is about to be opened. Its record is the one to keep if it crashes the decoder."""

    recording: Recording


@dataclass(frozen=True)
class Reading:
    """The next snippets come from this file, whose own zero is at `origin_seconds`.

    It is sent again at the file's end, with `done_state` set.
    """

    recording: Recording
    origin_seconds: float


@dataclass(frozen=True)
class Deleted:
    """These files have long been gone from a recorder's folder."""

    names: list[str]


@dataclass(frozen=True)
class Pulse:
    """A sign of life."""


@dataclass(frozen=True)
class Finished:
    """The source has been read to its end, and nothing more will come."""


FileNews = Opening | Reading | Deleted
Message = Snippet | Packet | Gap | Skipped | Offline | Unreadable | FileNews | Pulse | Finished
