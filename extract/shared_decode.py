"""The features of several recipes from one decode of a video."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import Queue
from typing import Literal

import numpy as np
from torch import Tensor

from ..data.datasets.area import WHOLE_FRAME, Area
from ..data.datasets.video import Video
from ..data.errors import InputError
from ..data.store.fingerprint import Fingerprint
from ..data.store.shard import VideoFeatures
from .extractor import FeatureExtractor
from .sequential import encode_frames
from .transforms.sampling import sample
from .transforms.selection import frames_where
from .video.frame_batch import DecodedFrames
from .video.reader import VideoReader
from .video.source import FrameSource

_WAITING_CHUNKS = 4  # for each recipe; the decoder then waits for the slowest


class _Branch:
    """A frame source that gives one recipe its share of the frames that another thread decodes."""

    def __init__(self, source: FrameSource, extractor: FeatureExtractor) -> None:
        self._source, self._extractor = source, extractor
        self.edge_seconds, self.sixteen_bit = source.edge_seconds, source.sixteen_bit
        self.frame_numbers = sample(extractor.recipe, self.edge_seconds).wanted.frame_numbers
        self.has_failed = False
        self._waiting: Queue[DecodedFrames[Tensor] | None] = Queue(_WAITING_CHUNKS)
        self._frames = iter(self._waiting.get, None)

    @property
    def decoder(self) -> str:
        return self._source.decoder

    @property
    def damage(self) -> str | None:
        return self._source.damage

    def decode(self, frame_numbers: np.ndarray) -> Iterator[DecodedFrames[Tensor]]:
        return self._frames

    def offer(self, frames: DecodedFrames[Tensor], frame_numbers: np.ndarray) -> None:
        """Pass on those of some frames that the recipe uses, once there is room."""
        is_used = np.isin(frame_numbers, self.frame_numbers)
        if is_used.any():
            self._waiting.put(replace(frames, pixels=frames_where(frames.pixels, is_used)))

    def end(self) -> None:
        """Say that no more frames will come."""
        self._waiting.put(None)

    def encode(self, video_id: str, area: Area) -> VideoFeatures:
        """Compute the features as the frames arrive."""
        try:
            return encode_frames(self, self._extractor, video_id, area)
        except BaseException:
            self.has_failed = True
            for _ in self._frames:  # or the decoding thread would wait for room for ever
                pass
            raise


def encode_frames_together(
    source: FrameSource, extractors: Sequence[FeatureExtractor], video_id: str, area: Area = WHOLE_FRAME
) -> list[VideoFeatures]:
    """Give what `encode_frames` would for each extractor, reading the frames once and holding only a few."""
    for extractor in extractors:
        extractor.load()
    branches = [_Branch(source, extractor) for extractor in extractors]
    frame_numbers = np.unique(np.concatenate([branch.frame_numbers for branch in branches]))
    with ThreadPoolExecutor(len(branches)) as threads:
        try:
            results = [threads.submit(branch.encode, video_id, area) for branch in branches]
            failed = _hand_out(source, frame_numbers, branches)
        finally:
            for branch in branches:
                branch.end()
    if failed is not None:
        results[failed].result()  # its error is the cause of any that the others have
    return [result.result() for result in results]


def _hand_out(source: FrameSource, frame_numbers: np.ndarray, branches: Sequence[_Branch]) -> int | None:
    """Decode the frames for the branches. If one of them fails, stop and return its number."""
    done = 0
    for frames in source.decode(frame_numbers):
        count = len(frames.pixels)
        for number, branch in enumerate(branches):
            if branch.has_failed:
                return number
            branch.offer(frames, frame_numbers[done : done + count])
        done += count
    return None


def encode_video_together(
    video: Video, extractors: Sequence[FeatureExtractor], decoder: str
) -> list[VideoFeatures] | None:
    """Compute each extractor's features of a file or a folder of images from one decode.

    Returns None where one plain decode does not serve, as with NVDEC or a video that breaks off. The engine
    then has to read it for each recipe, and salvages what it can or says what is wrong.
    """
    if decoder == "nvdec":
        return None
    backend: Literal["pyav", "decord"] = "decord" if decoder == "decord" else "pyav"
    for extractor in extractors:  # trouble with weights is no fault of this video's
        extractor.load()
    sixteen_bit = extractors[0].recipe.sixteen_bit
    try:
        fingerprint = Fingerprint.of(video.path)
        with VideoReader(video.path, fps=video.fps, decoder=backend, sixteen_bit=sixteen_bit) as reader:
            edge_seconds = reader.edge_seconds
            parts = encode_frames_together(reader, extractors, video.id, video.area or WHOLE_FRAME)
            if not np.array_equal(edge_seconds, reader.edge_seconds):
                return None
    except (InputError, OSError):
        return None
    return [replace(part, fingerprint=fingerprint) for part in parts]
