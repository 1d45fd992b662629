"""What the runner's stages hand to one another."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from ...data.datasets.area import WHOLE_FRAME, Area
from ...data.datasets.video import Video
from ...data.store.fingerprint import Fingerprint
from ...data.timeline import Timeline
from ..transforms.augmentation import Augmentation
from ..transforms.sampling import Sample, Wanted
from ..video.indexing.index import FrameIndex
from ..video.spans import Span
from .unfinished import Piece, Unfinished


@dataclass(frozen=True, eq=False)
class Source:
    """A video's content, and what is known of its frames."""

    fingerprint: Fingerprint
    index: FrameIndex


@dataclass(frozen=True, eq=False)
class Request:
    """Asks for all of a video's snippets or, with an `augmentation`, for one training sample of it."""

    video: Video
    augmentation: Augmentation | None = None
    known: Source | None = None
    """From an earlier request; it saves reading the whole file again."""
    unfinished: Unfinished | None = None

    @property
    def area(self) -> Area:
        return self.video.area or WHOLE_FRAME


@dataclass(eq=False)
class Attempt:
    """One try at decoding a video. If a span fails, the whole try is dropped for a more careful one."""

    request: Request
    source: Source
    sample: Sample
    plan: str
    """Tells this try's snippets from those of other frames, another area or another way of decoding."""
    earlier: list[Piece]
    """What an interrupted job has left."""
    snippets: np.ndarray
    """The numbers of the other snippets, which this try hands on."""
    wanted: Wanted
    """Their frames."""
    motion: np.ndarray | None
    """Their motion, which the decoders' threads fill in. It is NaN until then."""
    is_repeat: np.ndarray
    """(snippets, crops): what the gate has found unchanged, which the same threads fill in."""
    tries: int
    """How many came before this one."""
    spans_left: int = 0
    dropped: bool = False
    decoders: set[str] = field(default_factory=set)

    @property
    def clips(self) -> np.ndarray:
        """(snippets, clip_frames): the frames of the clips that this try hands on."""
        return self.wanted.clips


@dataclass(frozen=True, eq=False)
class Task:
    """One decoder's share of an attempt: a run of its clips, and the span that decodes their frames."""

    attempt: Attempt
    clip_range: slice
    span: Span
    decoders: tuple[str, ...]
    """Those that may take it. Whichever is free first does."""


@dataclass(frozen=True, eq=False)
class Crops:
    """Consecutive encoder inputs of one attempt. Crop `c` of its clip `n` has position `n * crops + c`."""

    attempt: Attempt
    position: int
    pixels: Tensor  # (inputs, clip_frames, 3, size, size)
    is_repeat: np.ndarray  # (inputs,)

    @property
    def request(self) -> Request:
        return self.attempt.request


@dataclass(frozen=True, eq=False)
class Decoded:
    """Says that every crop of the attempt has been handed on."""

    attempt: Attempt
    timeline: Timeline
    damage: str | None

    @property
    def request(self) -> Request:
        return self.attempt.request


@dataclass(frozen=True)
class Failure:
    """Says why a request cannot be met."""

    request: Request
    reason: str

    @property
    def video(self) -> Video:
        return self.request.video

    def __str__(self) -> str:
        return f"{self.video.path}: {self.reason}"
