"""What is usual for each of a site's cameras, learnt from normal footage alone, and departures from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from ...data.datasets.area import WHOLE_BOX
from ...data.store.shard import VideoFeatures
from .usual_footage import (
    PARTS,
    Examples,
    Footage,
    appearances,
    learnt_motion,
    signatures,
    sorted_by_camera,
    strangeness,
    tolerance,
)
from .usual_motion import Background, boxes_around_peaks, excess, usual_amounts

_SNIPPETS_AT_ONCE = 1024
_SURELY_KNOWN = 0.7  # of a camera's tolerance; beyond it, departures fade out
_DRIFT_DEVIATIONS = (2.0, 4.0)  # of the whole picture's light; between them, appearance fades out
_LINEAR_DEVIATIONS = 3.0

# These set the scale of a camera's departures, from its own held-out footage.
_HIGH_QUANTILE, _HIGH_DEVIATIONS = 0.95, 1.645  # as in a normal distribution
_LEAST_APPEARANCE_SPREAD = 0.002  # a few times the rounding of float16
_LEAST_MOTION_SPREAD = 0.3
_FEW_SNIPPETS = 20.0  # with only so many, the spread is doubled
_MOST_SHARE_OF_A_VIDEO = 0.75  # of the examples, or too little is left when that video is held out
_OTHER_VIDEO_FACTOR = 1.3  # how much further another video is than another part of the same


@dataclass(frozen=True, eq=False)
class _Camera:
    """One camera's footage, and how far its own snippets depart when they are held out."""

    footage: Footage
    tolerance: float
    """The strangeness at which another camera begins."""
    appearance_scale: np.ndarray  # (2,): centre and spread
    motion_scale: np.ndarray

    @classmethod
    def calibrated(cls, footage: Footage, has_motion: bool) -> "_Camera":
        """Measure a camera's footage against itself."""
        examples = footage.examples
        own_strangeness = strangeness(examples.signatures, footage.signature[None], has_motion)
        return cls(
            footage,
            tolerance(own_strangeness, has_motion),
            _scale(_held_out_distances(examples), examples, _LEAST_APPEARANCE_SPREAD),
            _scale(_held_out_excess(footage), examples, _LEAST_MOTION_SPREAD) if has_motion else np.zeros(2),
        )

    @cached_property
    def _neighbours(self) -> "_Neighbours":
        return _Neighbours(self.footage.examples.appearance)

    @cached_property
    def _usual_amounts(self) -> np.ndarray:
        return usual_amounts(self.footage.moments.sum(axis=0))

    @cached_property
    def _background(self) -> Background:
        return Background(self.footage.examples.motion)

    def departures(self, appearance: np.ndarray, motion: np.ndarray | None) -> dict[str, np.ndarray]:
        """Judge snippets that show this camera."""
        found = {"appearance": _standardised(self._neighbours.distances(appearance), self.appearance_scale)}
        if motion is not None:
            # An event changes a part of the picture. Where all of it has changed, every snippet looks new.
            found["appearance"] *= np.interp(self._background.drift(motion), _DRIFT_DEVIATIONS, [1, 0])
            cells = excess(motion, self._usual_amounts)
            found["motion"] = _standardised(cells.max(axis=(1, 2)), self.motion_scale)
            # What looks odd but does not move oddly is where the picture differs most.
            is_still = found["appearance"] > found["motion"] + 1
            if is_still.any():
                cells[is_still] = self._background.oddness(motion[is_still])
            found["box"] = boxes_around_peaks(cells)
        return found


class Usual:
    """How each camera usually looks, and how fast things go in each part of its picture, and which way.

    Cameras are told apart by their pictures, so one by day and by night may count as two.
    """

    def __init__(self, cameras: Sequence[_Camera], has_motion: bool) -> None:
        self._cameras, self.has_motion = list(cameras), has_motion

    @classmethod
    def fit(cls, normal: Sequence[VideoFeatures]) -> "Usual":
        """Learn from normal videos, which are read one at a time. The same videos give the same result."""
        return cls([], has_motion=False).extended(normal)

    def extended(self, normal: Sequence[VideoFeatures]) -> "Usual":
        """Return what is usual by this and by more normal videos. This object stays as it is."""
        has_motion = self.has_motion
        if not self._cameras and len(normal):  # the first video decides
            has_motion = normal[0].motion is not None
        footage = sorted_by_camera(normal, [camera.footage for camera in self._cameras], has_motion)
        return Usual([_Camera.calibrated(each, has_motion) for each in footage], has_motion)

    @property
    def camera_count(self) -> int:
        """How many cameras, or kinds of light on one, have been told apart."""
        return len(self._cameras)

    def departures(self, features: np.ndarray, motion: np.ndarray | None) -> dict[str, np.ndarray]:
        """Judge each snippet of features (snippets, crops, dim) and their motion, on its own.

        `appearance` and, if motion was learnt, `motion` are (snippets,) in standard deviations of ordinary
        footage. `known` is (snippets,), from 0 for a camera that was never seen to 1; both have already been
        multiplied by it. `box` is (snippets, 4): left, top, right and bottom of the strongest departure, as
        fractions of the watched area, and all of it where no place can be told.
        """
        motion = learnt_motion(motion, self.has_motion)
        signals = ("appearance", "motion") if self.has_motion else ("appearance",)
        found = {name: np.zeros(len(features), np.float32) for name in (*signals, "known")}
        found["box"] = np.tile(np.array(WHOLE_BOX, np.float32), (len(features), 1))
        for start in range(0, len(features) if self._cameras else 0, _SNIPPETS_AT_ONCE):
            part = slice(start, start + _SNIPPETS_AT_ONCE)
            own_motion = None if motion is None else motion[part]
            self._judge(appearances(features[part]), own_motion, {name: found[name][part] for name in found})
        for name in signals:
            found[name] *= found["known"]
        return found

    def _judge(self, appearance: np.ndarray, motion: np.ndarray | None, found: dict[str, np.ndarray]) -> None:
        """Fill in `found` for some snippets, each by the camera that it is most like."""
        known_signatures = np.stack([camera.footage.signature for camera in self._cameras])
        gaps = strangeness(signatures(appearance, motion), known_signatures, self.has_motion)
        gaps /= [camera.tolerance for camera in self._cameras]
        found["known"][:] = np.interp(gaps.min(axis=1), [_SURELY_KNOWN, 1], [1, 0])
        nearest, is_known = gaps.argmin(axis=1), found["known"] > 0
        for number in np.unique(nearest[is_known]):
            rows = is_known & (nearest == number)
            own = self._cameras[number].departures(appearance[rows], None if motion is None else motion[rows])
            for name, values in own.items():
                found[name][rows] = values

    def tensors(self) -> dict[str, np.ndarray]:
        """Return everything that has been learnt, as named arrays."""
        tensors = {"has_motion": np.array([self.has_motion])}
        for number, camera in enumerate(self._cameras):
            own = vars(camera.footage.examples) | {
                "signature": camera.footage.signature,
                "moments": camera.footage.moments,
                "tolerance": np.array([camera.tolerance]),
                "appearance_scale": camera.appearance_scale,
                "motion_scale": camera.motion_scale,
            }
            tensors |= {f"{number}.{name}": np.ascontiguousarray(array) for name, array in own.items()}
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray]) -> "Usual":
        """Read what `tensors` gave."""

        def camera(number: int) -> _Camera:
            def own(name: str) -> np.ndarray:
                return tensors[f"{number}.{name}"]

            examples = Examples(*(own(field.name) for field in fields(Examples)))
            footage = Footage(own("signature"), own("moments"), [examples])
            return _Camera(footage, float(own("tolerance")[0]), own("appearance_scale"), own("motion_scale"))

        camera_count = sum(name.endswith(".signature") for name in tensors)
        return cls([camera(number) for number in range(camera_count)], bool(tensors["has_motion"][0]))


class _Neighbours:
    """Finds how far appearances (snippets, crops, dim) are from the nearest of some known ones."""

    def __init__(self, known: np.ndarray) -> None:
        # Without their mean, features that are nearly alike keep their precision in the products below.
        self._mean = known.mean(axis=0, dtype=np.float32)
        self._known = (known - self._mean).swapaxes(0, 1).copy()  # (crops, examples, dim)
        self._squares = np.vecdot(self._known, self._known)

    def distances(self, appearance: np.ndarray, is_barred: np.ndarray | None = None) -> np.ndarray:
        """Return that of each snippet's farthest crop. `is_barred` (snippets, examples) rules pairs out."""
        by_crop = []
        for seen, known, squares in zip(
            (appearance - self._mean).swapaxes(0, 1), self._known, self._squares, strict=True
        ):
            pairs = squares - 2 * seen @ known.T
            if is_barred is not None:
                pairs[is_barred] = np.inf
            by_crop.append(pairs.min(axis=1) + np.vecdot(seen, seen))
        return np.sqrt(np.max(by_crop, axis=0).clip(0))


def _held_out_distances(examples: Examples) -> np.ndarray:
    """Measure each example's distance to those of other videos, or with too few of them, of other parts."""
    groups, factor = examples.videos, 1.0
    if np.unique(groups, return_counts=True)[1].max() > _MOST_SHARE_OF_A_VIDEO * len(examples):
        groups, factor = groups * PARTS + examples.parts, _OTHER_VIDEO_FACTOR
    return factor * _Neighbours(examples.appearance).distances(examples.appearance, groups[:, None] == groups)


def _held_out_excess(footage: Footage) -> np.ndarray:
    """Measure each example's motion against that of the other parts of the camera's videos."""
    examples = footage.examples
    found = np.empty(len(examples))
    for part in np.unique(examples.parts):
        usual = usual_amounts(np.delete(footage.moments, part, axis=0).sum(axis=0))
        rows = examples.parts == part
        found[rows] = excess(examples.motion[rows], usual).max(axis=(1, 2))
    return found


def _scale(held_out: np.ndarray, examples: Examples, least_spread: float) -> np.ndarray:
    """Return the centre and the spread of a camera's held-out departures.

    The spread is taken from the high ones while something happens, so that at a quiet camera an ordinary
    passer-by is not far out. It is wider where there has been little to learn from.
    """
    if not np.isfinite(held_out).all():  # nothing could be held out, so nothing can be called unusual
        return np.array([0, np.inf])

    def quantile(share: float, rows: slice | np.ndarray = slice(None)) -> float:
        return np.quantile(held_out[rows], share, weights=examples.counts[rows], method="inverted_cdf")

    centre, high = quantile(0.5), quantile(_HIGH_QUANTILE)
    if examples.is_active.any():
        high = max(high, quantile(_HIGH_QUANTILE, examples.is_active))
    spread = max((high - centre) / _HIGH_DEVIATIONS, least_spread)
    return np.array([centre, spread * (1 + _FEW_SNIPPETS / examples.counts.sum())])


def _standardised(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Count spreads from the centre. Far out they count ever less, so that one glitch cannot outweigh all."""
    deviations = (values - scale[0]) / scale[1]
    return _LINEAR_DEVIATIONS * np.arcsinh(deviations / _LINEAR_DEVIATIONS)
