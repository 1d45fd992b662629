"""How close two sets of features of one video are, and what would bring them closer."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..timeline import Timeline
from .shard import VideoFeatures

VERDICTS = ("same", "close", "explained", "different")
"""From best to worst."""
SAME_RELATIVE_L2 = 0.005
"""Leaves room for float16 files and for another device's arithmetic."""
CLOSE_COSINE = 0.99
_OFFSETS = (0, 1, -1, 2, -2, 3, -3)
_SEARCH_SNIPPETS = 512
_ROUNDING_GAP = 1e-5


@dataclass(frozen=True)
class Closeness:
    """How close one video's features are to those in the other store."""

    other_id: str
    cosine: float
    """The mean over the rows and crops that both have, in stored order; finer rows are pooled first."""
    relative_l2: float
    """The norm of the difference over the norm of the other store's features."""
    aligned_cosine: float
    """With every cause undone."""
    aligned_relative_l2: float
    causes: dict[str, str]
    """Lines under pooling, row_count, row_offset, crop_count, crop_order, normalisation, scale or tail."""
    verdict: str


def closeness(video: VideoFeatures, other: VideoFeatures) -> Closeness:
    """Measure how close two sets of features are, as stored and with the likely causes undone."""
    causes: dict[str, str] = {}
    ours, theirs = _on_one_grid(video, other, causes)
    crop_count = min(ours.shape[1], theirs.shape[1])
    as_stored = _cosine_and_relative_l2(*_shifted(ours[:, :crop_count], theirs[:, :crop_count], 0))
    ours, theirs = _paired(ours, theirs, causes)
    if _has_unit_rows(video.features) != _has_unit_rows(other.features):
        which = "the first" if _has_unit_rows(video.features) else "the other"
        causes["normalisation"] = f"only {which} store's rows have unit length"
    if "normalisation" in causes or ("pooling" in causes and _has_unit_rows(video.features)):
        ours, theirs = _unit(ours), _unit(theirs)  # a mean of unit rows is shorter than they are
    else:
        ours = _rescaled(ours, theirs, causes)
    if len(ours) > 2:
        gaps = 1 - _cosines(ours, theirs).mean(axis=1)
        if gaps[-1] > max(10 * gaps[:-1].max(), 10 * _ROUNDING_GAP):
            causes["tail"] = "the last row differs far more than the rest, as when it is padded another way"
            ours, theirs = ours[:-1], theirs[:-1]
    cosine, relative_l2 = _cosine_and_relative_l2(ours, theirs)
    if cosine < CLOSE_COSINE or relative_l2 > 2 * np.sqrt(1 - CLOSE_COSINE):
        verdict = "different"
    elif causes:
        verdict = "explained"
    elif relative_l2 <= SAME_RELATIVE_L2:
        verdict = "same"
    else:
        verdict = "close"
    return Closeness(other.id, *as_stored, cosine, relative_l2, causes, verdict)


def _on_one_grid(
    video: VideoFeatures, other: VideoFeatures, causes: dict[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Both, (rows, crops, dim), such that equal row numbers stand for about the same frames."""
    ours, theirs = video.timeline, other.timeline
    if len(ours) == len(theirs):
        return video.features, other.features
    shared = min(len(ours), len(theirs))
    counts = f"{len(ours)} rows against {len(theirs)}"
    if np.array_equal(ours.frames[:shared, 0], theirs.frames[:shared, 0]):
        by_one = abs(len(ours) - len(theirs)) == 1
        why = "only one keeps the partial last snippet" if by_one else "the videos differ in length"
        causes["row_count"] = f"{counts}, as when {why}"
        return video.features, other.features
    causes["pooling"] = f"{counts} that span other frames: snippets against segments, or another stride"
    if len(ours) > len(theirs):
        return _pooled(video, theirs), other.features
    return video.features, _pooled(other, ours)


def _pooled(video: VideoFeatures, target: Timeline) -> np.ndarray:
    """For each of `target`'s rows, the mean over its frames of the video's rows."""
    frame_count = video.timeline.frame_count
    row_of_frame = video.timeline.per_frame(np.arange(len(video.timeline)))
    means = []
    for start, end in (target.frames * frame_count // target.frame_count).tolist():
        start = min(start, frame_count - 1)
        rows, weights = np.unique(row_of_frame[start : max(end, start + 1)], return_counts=True)
        means.append(np.average(video.features[rows], axis=0, weights=weights))
    return np.array(means, np.float32)


def _paired(ours: np.ndarray, theirs: np.ndarray, causes: dict[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and crops that correspond. Offset and order are sought at once: each hides the other."""
    # Each crop's rows lie together in memory, so that every offset is tried without a copy.
    heads = [_unit(each[:_SEARCH_SNIPPETS].swapaxes(0, 1).copy()).swapaxes(0, 1) for each in (ours, theirs)]
    gaps = {}  # by offset, (our crops, their crops)
    for offset in _OFFSETS:
        left, right = _shifted(heads[0], heads[1], offset)
        if offset == 0 or len(left) > abs(offset):  # a row or two can agree by chance
            our_rows, their_rows = (each.swapaxes(0, 1).reshape(each.shape[1], -1) for each in (left, right))
            gaps[offset] = 1 - np.vecdot(our_rows[:, None], their_rows) / len(left)
    least = {offset: gap[linear_sum_assignment(gap)].mean() for offset, gap in gaps.items()}
    offset = min(least, key=lambda each: least[each])
    if _clearly_less(least[offset], least[0]):
        causes["row_offset"] = f"row i is the other store's row i{offset:+d}"
    else:
        offset = 0
    ours, theirs = _shifted(ours, theirs, offset)
    our_crops, their_crops = linear_sum_assignment(gaps[offset])
    pairing = f"crops {our_crops.tolist()} are the other store's {their_crops.tolist()}"
    if ours.shape[1] != theirs.shape[1]:
        causes["crop_count"] = f"{ours.shape[1]} crops against {theirs.shape[1]}; at best, {pairing}"
    elif _clearly_less(least[offset], np.diagonal(gaps[offset]).mean()):
        causes["crop_order"] = pairing
    else:
        return ours, theirs
    return ours[:, our_crops], theirs[:, their_crops]


def _rescaled(ours: np.ndarray, theirs: np.ndarray, causes: dict[str, str]) -> np.ndarray:
    our_norm, their_norm = _norm(ours), _norm(theirs)
    if not (our_norm and their_norm) or abs(our_norm / their_norm - 1) <= SAME_RELATIVE_L2:
        return ours
    scaled = ours * (their_norm / our_norm)
    if not _clearly_less(_norm(scaled - theirs) / their_norm, _norm(ours - theirs) / their_norm):
        return ours
    causes["scale"] = f"values are {our_norm / their_norm:.3g} times the other store's"
    return scaled


def _clearly_less(gap: float, before: float) -> bool:
    """Whether a cause accounts for half of the gap. The best of several guesses always helps a little."""
    return before > _ROUNDING_GAP and gap < before / 2


def _shifted(ours: np.ndarray, theirs: np.ndarray, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """Our row `i` beside their row `i + offset`, wherever both exist."""
    ours, theirs = ours[max(-offset, 0) :], theirs[max(offset, 0) :]
    return ours[: len(theirs)], theirs[: len(ours)]


def _cosine_and_relative_l2(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    reference_norm = _norm(theirs) or _norm(ours) or 1
    return float(_cosines(ours, theirs).mean()), _norm(ours - theirs) / reference_norm


def _cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """(rows, crops). Two rows of zeros agree."""
    cosines = np.vecdot(_unit(ours), _unit(theirs)).clip(-1, 1)
    return np.where(ours.any(axis=2) | theirs.any(axis=2), cosines, 1)


def _norm(features: np.ndarray) -> float:
    return float(np.sqrt(np.vecdot(features, features).sum(dtype=np.float64)))


def _unit(features: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.vecdot(features, features))[..., None]
    return features / np.where(norms > 0, norms, 1)


def _has_unit_rows(features: np.ndarray) -> bool:
    norms = np.sqrt(np.vecdot(features, features))
    return bool(norms.any() and np.allclose(norms[norms > 0], 1, atol=SAME_RELATIVE_L2))
