"""Sorting normal footage by camera, and keeping a bounded summary of each camera's."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from ...data.errors import InputError
from ...data.store.shard import VideoFeatures
from .usual_motion import (
    MOMENTS_SHAPE,
    has_movement,
    layout_strangeness,
    layouts,
    moments,
    relative_distances,
)

PARTS = 4
"""Each video is cut into so many parts, so that one part can be judged by the others."""
MOST_CAMERAS = 256
MOST_EXAMPLES = 8192
MOST_EXAMPLES_OF_A_CAMERA = 2048

_MOST_CROPS = 3
_MOST_DIM = 512
_STRETCH_SNIPPETS = 16  # so many in a row are given to one camera
_ACTIVE_WEIGHT = 20.0  # how much likelier a snippet is to be kept if something happens in it
_OTHER_FEATURES = 0.13  # as 1 - cosine
_SAME_CAMERA = 0.6  # of the tolerance; a stretch that is stranger starts a camera of its own
_OWN_NOISE_MARGIN = 4.0


def learnt_motion(motion: np.ndarray | None, has_motion: bool) -> np.ndarray | None:
    """Return a video's motion if motion is learnt, and refuse a video that then has none."""
    if has_motion and motion is None:
        raise InputError(
            "what is usual was learnt with motion, but these features have none; extract them again"
        )
    return motion if has_motion else None


def appearances(features: np.ndarray) -> np.ndarray:
    """Make unit features of a bounded size from any encoder's: float16 (snippets, crops, dim)."""
    if features.shape[1] > _MOST_CROPS:
        features = features.mean(axis=1, keepdims=True)
    if features.shape[2] > _MOST_DIM:  # sums of a few values each keep distances nearly as they are
        features = np.pad(features, ((0, 0), (0, 0), (0, -features.shape[2] % _MOST_DIM)))
        features = features.reshape(*features.shape[:2], -1, _MOST_DIM).sum(axis=2)
    return (features / np.linalg.norm(features, axis=2, keepdims=True).clip(1e-12)).astype(np.float16)


def signatures(appearance: np.ndarray, motion: np.ndarray | None) -> np.ndarray:
    """Describe which camera each snippet shows, (snippets, values)."""
    if motion is not None:
        return layouts(motion)
    return appearance.reshape(len(appearance), -1).astype(np.float32)


def strangeness(seen: np.ndarray, known: np.ndarray, has_motion: bool) -> np.ndarray:
    """Compare two sets of `signatures`, giving (seen, known). From 1 up, they are of different cameras."""
    if has_motion:
        return layout_strangeness(seen, known)
    return relative_distances(seen, known, 1e-12) / _OTHER_FEATURES


@dataclass(frozen=True, eq=False)
class Examples:
    """Some snippets of one camera. Every array has a row for each."""

    appearance: np.ndarray  # (examples, crops, dim) float16
    motion: np.ndarray  # (examples, rows, columns, values) float16; (examples, 0) without motion
    is_active: np.ndarray
    """Whether something was happening."""
    videos: np.ndarray
    """The number of the video that each is from."""
    parts: np.ndarray
    """And of the part of that video."""
    counts: np.ndarray
    """How many snippets each stands for."""

    @classmethod
    def of(cls, video: VideoFeatures, number: int, has_motion: bool) -> "Examples":
        """Take all of a video's snippets."""
        appearance, count = appearances(video.features), len(video.features)
        if (motion := learnt_motion(video.motion, has_motion)) is not None:
            motion, is_active = motion.astype(np.float16, copy=False), has_movement(motion)
        else:
            steps = np.linalg.norm(np.diff(appearance.astype(np.float32), axis=0), axis=2).max(axis=1)
            steps = np.append(steps, 0)
            motion, is_active = np.empty((count, 0), np.float16), steps > 2 * np.median(steps)
        parts = np.arange(count) * PARTS // count
        return cls(appearance, motion, is_active, np.full(count, number), parts, np.ones(count))

    @classmethod
    def joined(cls, several: Sequence["Examples"]) -> "Examples":
        """Put sets of examples end to end."""
        if len(several) == 1:
            return several[0]
        return cls(
            *(np.concatenate([getattr(each, field.name) for each in several]) for field in fields(cls))
        )

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def signatures(self) -> np.ndarray:
        """(examples, values): which camera each shows."""
        return signatures(self.appearance, self.motion if self.motion.size else None)

    def thinned(self, most: int, random: np.random.Generator) -> "Examples":
        """Keep at most `most`, evenly over time. The active are preferred, as an empty scene needs few."""
        if len(self) <= most:
            return self
        weights = self.counts * np.where(self.is_active, _ACTIVE_WEIGHT, 1)
        # The heaviest are kept for sure, and the places that are left go to the others by weight.
        falling = np.sort(weights)[::-1]
        scales = (most - np.arange(most)) / falling[::-1].cumsum()[::-1][:most]
        chances = np.minimum(weights * scales[np.argmax(falling[:most] * scales <= 1)], 1)
        is_kept = np.diff(np.floor(chances.cumsum() + random.uniform(0.01, 0.99)), prepend=0) > 0
        return replace(self[is_kept], counts=(self.counts / chances)[is_kept])


@dataclass(eq=False)
class Footage:
    """What is kept of one camera's footage in one kind of light."""

    signature: np.ndarray
    moments: np.ndarray
    """(PARTS, *MOMENTS_SHAPE): the motion of all its snippets, summed for each part. Empty without motion."""
    pieces: list[Examples]

    @property
    def examples(self) -> Examples:
        """All its examples."""
        return Examples.joined(self.pieces)

    @property
    def snippet_count(self) -> float:
        """How many snippets it has been given."""
        return sum(piece.counts.sum() for piece in self.pieces)

    def add(self, examples: Examples) -> None:
        """Take in more snippets."""
        self.pieces.append(examples)
        if self.moments.size:
            for part in np.unique(examples.parts):
                self.moments[part] += moments(examples.motion[examples.parts == part])


def sorted_by_camera(
    videos: Sequence[VideoFeatures], earlier: Sequence[Footage], has_motion: bool
) -> list[Footage]:
    """Add videos to copies of the `earlier` cameras' footage, and start a camera for what fits none.

    Each video is read once, and memory does not grow with their number.
    """
    cameras = [Footage(each.signature, each.moments.copy(), list(each.pieces)) for each in earlier]
    numbers = [int(camera.examples.videos.max()) for camera in cameras]
    random = np.random.default_rng(0)
    added_count = 0
    for number, video in enumerate(videos, max(numbers, default=-1) + 1):
        examples = Examples.of(video, number, has_motion)
        for rows in np.array_split(np.arange(len(examples)), -(-len(examples) // _STRETCH_SNIPPETS)):
            _add_stretch(examples[rows], cameras, has_motion)
            added_count += len(rows)
            if added_count > MOST_EXAMPLES or len(cameras) > 2 * MOST_CAMERAS:
                cameras, added_count = _bounded(cameras, random), 0
    return _bounded(cameras, random)


def tolerance(own_strangeness: np.ndarray, has_motion: bool) -> float:
    """Return the strangeness at which another camera begins. Some encoders vary more than CLIP."""
    return 1.0 if has_motion else max(_OWN_NOISE_MARGIN * float(np.median(own_strangeness)), 1.0)


def _add_stretch(stretch: Examples, cameras: list[Footage], has_motion: bool) -> None:
    """Give a few seconds to the camera that they show. Passers-by do not change a median."""
    own = stretch.signatures
    signature = np.median(own, axis=0, keepdims=True)
    own_strangeness = strangeness(own, signature, has_motion)[:, 0]
    limit = tolerance(own_strangeness, has_motion)
    is_alike = own_strangeness < limit  # the others lie beyond a cut
    if not is_alike.any():
        return
    known = np.reshape([camera.signature for camera in cameras], (-1, signature.shape[1]))
    gaps = strangeness(signature, known, has_motion)[0]
    if gaps.min(initial=np.inf) < _SAME_CAMERA * limit:
        camera = cameras[np.argmin(gaps)]
    else:
        camera = Footage(signature[0], np.zeros((PARTS, *MOMENTS_SHAPE) if has_motion else 0), [])
        cameras.append(camera)
    camera.add(stretch[is_alike])


def _bounded(cameras: list[Footage], random: np.random.Generator) -> list[Footage]:
    """Keep the cameras that have the most footage, and share the room for examples out among them."""
    cameras = sorted(cameras, key=lambda camera: -camera.snippet_count)[:MOST_CAMERAS]
    joined = [camera.examples for camera in cameras]
    room = MOST_EXAMPLES
    for done, number in enumerate(np.argsort([len(examples) for examples in joined], kind="stable")):
        kept = joined[number].thinned(min(room // (len(cameras) - done), MOST_EXAMPLES_OF_A_CAMERA), random)
        cameras[number].pieces = [kept]
        cameras[number].signature = np.median(kept.signatures, axis=0)
        room -= len(kept)
    return cameras
