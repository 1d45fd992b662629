"""The features of snippets that cameras have just sent. They are those that `sequential.py` gives a file."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from ..data.datasets.area import Area
from ..data.errors import InputError
from ..data.store.joining import side_by_side
from .extractor import FeatureExtractor
from .sequential import NOT_FINITE
from .threads import core_count
from .transforms.gate import Gate
from .transforms.motion import measure_motion, thumbnails
from .transforms.preprocess import distinct_crops, preprocess
from .transforms.watching import watched
from .video.frame_batch import Geometry
from .video.live.messages import Clip, Snippet


@dataclass(eq=False)
class _Encoding:
    """One clip on its way through the encoder."""

    extractor: FeatureExtractor
    inputs: Tensor  # (inputs, clip_frames, 3, S, S)
    input_numbers: np.ndarray  # (crops,): which input stands for each crop, or -1 for the gate's repeat
    earlier: "_Encoding | None"  # the clip before, whose features a repeat takes
    features: np.ndarray | None = None  # (crops, dim)

    def finish(self, encoded: np.ndarray) -> None:
        """Take the inputs' features, (inputs, dim)."""
        is_new = self.input_numbers >= 0
        earlier, self.earlier = self.earlier, None  # or the chain would hold every clip
        if earlier is None or earlier.features is None:
            self.features = encoded[self.input_numbers]
        else:
            self.features = earlier.features.copy()
            self.features[is_new] = encoded[self.input_numbers[is_new]]


class _Stream:
    """One camera's clips for one encoder."""

    def __init__(self, extractor: FeatureExtractor, area: Area) -> None:
        self._extractor, self._area = extractor, area
        self._encodings: dict[float, _Encoding] = {}  # by start; a long clip serves several snippets
        self._gate = Gate() if extractor.recipe.gate else None
        self._latest: _Encoding | None = None

    def prepare(self, clips: list[Clip], geometry: Geometry) -> list[_Encoding]:
        """Make the inputs of those of a snippet's clips that have not been encoded."""
        known = self._encodings
        self._encodings = {
            clip.start_seconds: known.get(clip.start_seconds) or self._encoding(clip, geometry)
            for clip in clips
        }
        return [encoding for encoding in self._encodings.values() if encoding.features is None]

    def _encoding(self, clip: Clip, geometry: Geometry) -> _Encoding:
        recipe, device = self._extractor.recipe, self._extractor.device
        # One by one, as a camera may change its size within a clip.
        frames = (watched(_as_tensor(frame).to(device), geometry, self._area) for frame in clip.frames)
        crops = torch.stack([preprocess(frame, geometry, recipe) for frame in frames], dim=2)
        is_repeat = self._gate.repeats(crops) if self._gate else None
        self._latest = _Encoding(self._extractor, *distinct_crops(crops, is_repeat), self._latest)
        return self._latest

    def features(self, clips: list[Clip]) -> np.ndarray:
        """Average the encoded clips of a snippet: (1, crops, dim)."""
        encoded = np.array([self._encodings[clip.start_seconds].features for clip in clips])
        weights = np.array([clip.weight for clip in clips], np.float32)
        return (weights[:, None, None] * encoded).sum(axis=0, keepdims=True)


class CameraFeatures:
    """Turns one camera's consecutive snippets into features and motion. After a gap, make a new one."""

    def __init__(self, extractors: Sequence[FeatureExtractor], area: Area) -> None:
        self._streams, self._area = [_Stream(extractor, area) for extractor in extractors], area
        self.motion: np.ndarray | None = None
        """That of the latest snippet, (1, rows, columns, values), if the recipe measures it."""

    def prepare(self, snippet: Snippet) -> list[_Encoding]:
        """Measure a snippet's motion, and return what has to be encoded of it."""
        geometry = snippet.geometry
        if snippet.later:
            later, gap_seconds = snippet.later
            first, second = (
                thumbnails(watched(_as_tensor(frame), geometry, self._area), geometry)[0]
                for frame in (snippet.first, later)
            )
            self.motion = measure_motion(first, second, gap_seconds)[None]
        own = zip(self._streams, snippet.clips, strict=True)
        return [encoding for stream, clips in own for encoding in stream.prepare(clips, geometry)]

    def features(self, snippet: Snippet) -> np.ndarray:
        """Return the features of a snippet that `Encoders.encode` has been given: (1, crops, dim)."""
        own = zip(self._streams, snippet.clips, strict=True)
        return side_by_side([stream.features(clips) for stream, clips in own])


class Encoders:
    """The networks that all cameras share, and the threads that run them until `exits` is closed."""

    def __init__(self, device: torch.device, exits: ExitStack) -> None:
        # With one thread for each batch, no core waits at a barrier for another that is decoding.
        self._thread_count = 1 if device.type == "cuda" else min(torch.get_num_threads(), core_count())
        self.threads = ThreadPoolExecutor(self._thread_count, "lasvad-encode", torch.set_num_threads, (1,))
        exits.callback(self.threads.shutdown)
        self.most_snippets = math.inf if device.type == "cuda" else 2 * self._thread_count
        """How many to give `encode` at once. More are no quicker on a CPU, and only grow old."""
        # After each small call, NumPy's and OpenCV's own threads would spin for longer than it took.
        exits.enter_context(threadpool_limits(1, "blas"))
        exits.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(1)
        self._extractors: list[FeatureExtractor] = []

    def shared(self, extractor: FeatureExtractor) -> FeatureExtractor:
        """Return the one loaded extractor of this recipe."""
        for known in self._extractors:
            if known.recipe == extractor.recipe:
                return known
        extractor.load()
        self._extractors.append(extractor)
        return extractor

    def encode(self, snippets: Sequence[tuple[CameraFeatures, Snippet]]) -> None:
        """Encode the next snippet of each of some cameras, in batches that mix the cameras."""
        prepared = self.threads.map(lambda pair: pair[0].prepare(pair[1]), snippets)
        encodings = [encoding for own in prepared for encoding in own]
        for extractor in self._extractors:
            own = [encoding for encoding in encodings if encoding.extractor is extractor]
            inputs = [encoding.inputs for encoding in own if len(encoding.inputs)]
            encoded = self._encoded(torch.cat(inputs), extractor) if inputs else np.empty((0, 1), np.float32)
            for encoding in own:
                features, encoded = np.split(encoded, [len(encoding.inputs)])
                encoding.finish(features)

    def _encoded(self, inputs: Tensor, extractor: FeatureExtractor) -> np.ndarray:
        """Share inputs (inputs, clip_frames, 3, S, S) out evenly among the threads: (inputs, dim)."""

        def encode(batch: Tensor) -> np.ndarray:
            with torch.cuda.device_of(batch):
                return extractor.encode(batch, repeatable=False).cpu().numpy()

        batches = inputs.split(math.ceil(len(inputs) / self._thread_count))
        encoded = np.concatenate(list(self.threads.map(encode, batches)))
        if not np.isfinite(encoded).all():
            raise InputError(f"{extractor.recipe.encoder}: {NOT_FINITE}")
        return encoded


def _as_tensor(frame: np.ndarray) -> Tensor:
    """View (H, W, 3) as (1, 3, H, W)."""
    return torch.from_numpy(frame)[None].permute(0, 3, 1, 2)
