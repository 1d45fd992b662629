"""Frames of a video file or an image folder, by number or by second."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self, SupportsIndex

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ...data.datasets.video import require_frame_rate
from ...data.errors import InputError
from ...data.files.atomic import PathLike
from ..transforms.resize import as_shown
from .frame_batch import DecodedFrames, FrameBatch
from .indexed import IndexedVideo, NumberedFrame, errors_naming
from .isolation.process import DecoderProcess
from .memory import as_seconds
from .probe import require_decoder

_CLOCK_STEP_SECONDS = 1e-6  # frame times are rounded to this
_READ_ON_FRAMES = 64  # passing over so many costs about as much as opening the file again and seeking
_RESTART_PIXELS = 20e6  # handing on fewer is surely quicker than starting another decoder process


class NoSuchFrameError(InputError, IndexError):
    """A frame number or a time lies outside the video."""


class VideoReader:
    """Reads any supported video file or folder of images, as a player shows it.

    `reader[number]`, `reader[start:stop:step]`, `reader[[numbers]]` and `reader.at(seconds)` each return a
    `FrameBatch`. Iterating gives every frame as a batch of one. All frames have the size of the first.

    `fps` is a folder's frame rate, 30 by default; a file has its own. `decoder` is `pyav` or `decord`.
    `sixteen_bit` is how a folder's 16-bit images become 8-bit, as in a recipe.
    Decoding runs in a child process, which ends with `close`, the `with` block or the reader itself.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        fps: float | None = None,
        decoder: Literal["pyav", "decord"] = "pyav",
        sixteen_bit: Literal["stretch", "top-byte"] = "stretch",
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"the path is {path!r:.60}; give a str or a Path")
        self.path = Path(path)
        self._closed = False
        self._make_decoders()
        try:
            with errors_naming(self.path):
                require_frame_rate(fps)
                require_decoder(decoder, torch.device("cpu"), choices=("pyav", "decord"))
                if sixteen_bit not in ("stretch", "top-byte"):
                    raise InputError(f"sixteen_bit is {sixteen_bit!r:.60}; use stretch or top-byte")
                with self._decoders.borrow() as process:
                    index = process.index(self.path, fps, stretch=sixteen_bit == "stretch")
                    self._video = IndexedVideo(index, decoder)
                    self._video.count_frames(process)
            (first,) = self.decode(np.array([0]))
        except BaseException:
            self.close()
            raise
        height, width = first.geometry.shown_size(first.pixels)
        self.height, self.width = max(round(height), 1), max(round(width), 1)
        self.sixteen_bit = sixteen_bit if index.sixteen_bit else None

    def __len__(self) -> int:
        return self._video.index.frame_count

    def __repr__(self) -> str:
        return f"<VideoReader {self.path}: {len(self)} frames of {self.width}x{self.height}>"

    @property
    def edge_seconds(self) -> np.ndarray:
        """(frames + 1,): when each frame appears, then when the last one ends."""
        edges = self._video.index.edge_seconds.view()
        edges.flags.writeable = False
        return edges

    @property
    def duration_seconds(self) -> float:
        """When the last frame ends."""
        return float(self.edge_seconds[-1])

    @property
    def fps(self) -> float:
        """The mean frame rate."""
        return len(self) / float(self.edge_seconds[-1] - self.edge_seconds[0])

    @property
    def damage(self) -> str | None:
        """What has been found wrong with the video. Some damage shows only once its frame is read."""
        return self._video.damage

    @property
    def decoder(self) -> str:
        """The decoder in use: `pyav` once decord has passed the video on."""
        return self._video.decoder

    def __getitem__(self, key: SupportsIndex | slice | Sequence[int] | np.ndarray | Tensor) -> FrameBatch:
        """Return the frames of a number, a slice, or a list of numbers in any order and with any repeats."""
        if isinstance(key, slice):
            return self._batch(np.arange(*key.indices(len(self))))
        numbers = np.atleast_1d(np.asarray(key))
        if isinstance(key, tuple) or numbers.ndim > 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            shown = " ".join(repr(key).split())
            raise InputError(
                f"{self.path}: {shown:.60} is not a frame number or a list of them; for seconds, use `at`"
            )
        self._require_frames(numbers)
        return self._batch(numbers.astype(np.int64) % len(self))

    def at(self, seconds: ArrayLike) -> FrameBatch:
        """Return the frame on the screen at a time, or at each of several.

        Where the sound starts before the picture, the first frame also stands for the time before it.
        """
        with errors_naming(self.path):
            times = as_seconds(seconds).ravel()
        outside = times[(times < 0) | (times >= self.duration_seconds)]
        if len(outside):
            raise NoSuchFrameError(
                f"{self.path}: has no frame at {outside[0]:g} s; "
                f"give a time from 0 to below {self.duration_seconds:g} s"
            )
        appeared = np.searchsorted(self.edge_seconds[:-1], times + _CLOCK_STEP_SECONDS, side="right")
        return self._batch(np.maximum(appeared - 1, 0))

    def __iter__(self) -> Iterator[FrameBatch]:
        """Yield every frame as a batch of one, in a single pass that holds only a few."""
        for number, frame in self._existing_frames(np.arange(len(self))):
            pixels = as_shown(frame, (self.height, self.width)).clone()  # a view would keep its neighbours
            yield FrameBatch(pixels, np.array([number]), self.edge_seconds[[number]])

    def decode(self, frame_numbers: np.ndarray) -> Iterator[DecodedFrames[Tensor]]:
        """Yield the frames of some rising numbers as they are stored, for `encode_frames`."""
        count = 0
        for _, frame in self._existing_frames(frame_numbers):
            count += 1
            yield frame
        if count < len(frame_numbers):
            raise self._lost(frame_numbers[count])

    def close(self) -> None:
        """End the decoder processes. The frame count, size and times can still be asked for."""
        self._closed = True
        self._decoders.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_decoders"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_decoders()

    def _make_decoders(self) -> None:
        self._decoders = _Decoders()
        weakref.finalize(self, self._decoders.close)

    def _open_decoders(self) -> "_Decoders":
        if self._closed:
            raise InputError(f"{self.path}: its reader has been closed; open another")
        if self._decoders.owner_pid != os.getpid():  # a fork, such as a DataLoader's, must not share pipes
            self._make_decoders()
        return self._decoders

    def _require_frames(self, numbers: np.ndarray) -> None:
        outside = numbers[(numbers < -len(self)) | (numbers >= len(self))]
        if len(outside):
            raise NoSuchFrameError(
                f"{self.path}: has no frame {outside[0]}; give a number from 0 to {len(self) - 1}"
            )

    def _lost(self, number: int) -> NoSuchFrameError:
        return NoSuchFrameError(
            f"{self.path}: frame {number} is listed but cannot be decoded; "
            "open the video again if it has changed, or else re-encode it"
        )

    def _existing_frames(self, frame_numbers: np.ndarray) -> Iterator[NumberedFrame]:
        with closing(self._open_decoders().frames(self._video, frame_numbers)) as frames:
            while True:
                self._open_decoders()  # the caller may have closed the reader between two frames
                with errors_naming(self.path):
                    frame = next(frames, None)
                if frame is None:
                    return
                yield frame

    def _batch(self, frame_numbers: np.ndarray) -> FrameBatch:
        decoders = self._open_decoders()
        size = self.height, self.width
        shape = len(frame_numbers), 3, *size
        pixels = torch.empty(shape, dtype=torch.uint8, memory_format=torch.channels_last)
        places: dict[int, list[int]] = {}
        for place, number in enumerate(frame_numbers.tolist()):
            places.setdefault(number, []).append(place)
        if places:
            with decoders.lock, errors_naming(self.path):
                for number, frame in decoders.requested_frames(self._video, np.unique(frame_numbers)):
                    for place in places.pop(number):
                        pixels[place] = as_shown(frame, size)[0]
        if places:
            raise self._lost(min(places))
        return FrameBatch(pixels, frame_numbers, self.edge_seconds[frame_numbers])


class _Decoders:
    """A reader's decoder processes: one for each read that is under way, so that reads may interleave.

    Requests that move forward through the video share one open read. Otherwise a loop over frame numbers
    would decode from the last keyframe, or from the start of the file, again for each.
    """

    def __init__(self) -> None:
        self.owner_pid = os.getpid()
        self.lock = threading.Lock()
        """To be held for `requested_frames`."""
        self._all: list[DecoderProcess] = []
        self._idle: list[DecoderProcess] = []
        self._open_read: Generator[NumberedFrame, None, None] | None = None
        self._latest: NumberedFrame | None = None

    @contextmanager
    def borrow(self) -> Iterator[DecoderProcess]:
        try:
            process = self._idle.pop()
        except IndexError:
            process = DecoderProcess()
            self._all.append(process)
        try:
            yield process
        finally:
            self._idle.append(process)

    def frames(self, video: IndexedVideo, frame_numbers: np.ndarray) -> Generator[NumberedFrame, None, None]:
        with self.borrow() as process:
            yield from video.frames(process, frame_numbers)

    def requested_frames(self, video: IndexedVideo, frame_numbers: np.ndarray) -> Iterator[NumberedFrame]:
        """Yield those frames of some rising numbers that the video has."""
        if not self._reads_on(video, frame_numbers):
            self._end_open_read(video)
            for frame in self.frames(video, frame_numbers):
                self._latest = frame
                yield frame
            return
        for number in frame_numbers.tolist():
            while self._latest and self._latest[0] < number:
                if self._open_read is None:
                    self._open_read = self.frames(video, np.arange(number, video.index.frame_count))
                self._latest = None  # so that after an error the next request starts afresh
                self._latest = next(self._open_read, None)
            if self._latest:
                yield self._latest

    def _reads_on(self, video: IndexedVideo, frame_numbers: np.ndarray) -> bool:
        if self._latest is None or frame_numbers[0] < self._latest[0]:
            return False
        if self._open_read and not video.index.can_seek:
            return True
        passed_over = frame_numbers[-1] - self._latest[0] - len(frame_numbers)
        return bool(passed_over <= _READ_ON_FRAMES)

    def _end_open_read(self, video: IndexedVideo) -> None:
        """Stop the open read, which ends its process, unless it is nearly through."""
        read, latest = self._open_read, self._latest
        self._open_read = self._latest = None
        if read is None:
            return
        with closing(read), suppress(InputError):  # nobody has asked for these frames
            if latest:
                number, frame = latest
                pixels_left = (video.index.frame_count - number) * frame.pixels[0, 0].numel()
                if pixels_left < _RESTART_PIXELS:
                    deque(read, maxlen=0)

    def close(self) -> None:
        self._open_read = self._latest = None
        for process in self._all:
            process.close()
