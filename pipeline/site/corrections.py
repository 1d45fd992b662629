"""Remembering reviewed snippets, so that they and their near doubles get the verdict that they were given.

Probes generalise, but a few marks rarely outweigh the rest of the footage. These make sure of each mark.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from .probes import top_rows
from .usual_footage import appearances

MOST_REMEMBERED = 8192
UNNAMED_COLUMN = -1

_MOST_OF_A_STRETCH = 4096
_LEAST_RADIUS = 0.04  # another device's rounding moves a unit feature by less
_RADIUS_SHARE = 0.5
_REACH = 1.5  # in radii
_SLACK_LOGITS = 2.0  # for the same scene on another day, or under a model that has since learnt more
_BELOW_LOGITS, _ABOVE_LOGITS = 3.0, 1.0
_SURE_LOGITS = 0.1
_INCIDENT_FRACTION = 4
_SNIPPETS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Corrections:
    """Remembered snippets. Every array has a row for each."""

    appearance: np.ndarray  # (remembered, crops, dim) float16
    radii: np.ndarray
    """A snippet this near is taken for the same, and one that is half as far again for another."""
    limits: np.ndarray
    """The most that the log odds of such a snippet are moved: down if negative, up if positive."""
    columns: np.ndarray
    """The class that it is given, among the anomalies, or `UNNAMED_COLUMN`."""

    def __len__(self) -> int:
        return len(self.radii)

    def __getitem__(self, rows: slice | np.ndarray) -> "Corrections":
        return Corrections(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def joined(cls, several: Sequence["Corrections"]) -> "Corrections":
        """Put sets end to end."""
        return cls(
            *(np.concatenate([getattr(each, field.name) for each in several]) for field in fields(cls))
        )

    def cues(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """Compare (snippets, crops, dim) with the remembered snippets. Each cue is (snippets,)."""
        starts = range(0, len(features), _SNIPPETS_AT_ONCE)
        parts = [self._cues(appearances(features[start : start + _SNIPPETS_AT_ONCE])) for start in starts]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _cues(self, appearance: np.ndarray) -> dict[str, np.ndarray]:
        likeness = self.likeness(appearance)
        moves = likeness * self.limits
        naming = likeness * (self.columns != UNNAMED_COLUMN)
        return {
            "most_lowered": -moves.min(axis=1).clip(max=0),
            "most_raised": moves.max(axis=1).clip(min=0),
            "marked_column": self.columns[naming.argmax(axis=1)],
            "marked_share": naming.max(axis=1),
        }

    def likeness(self, appearance: np.ndarray) -> np.ndarray:
        """Say from 0 to 1 how surely each snippet is each remembered one, (snippets, remembered)."""
        return ((_REACH - distances(appearance, self.appearance) / self.radii) / (_REACH - 1)).clip(0, 1)

    def without_doubles(self) -> "Corrections":
        """Forget each snippet that an earlier one stands for, so that a still stretch takes little room."""
        covers = distances(self.appearance, self.appearance) <= self.radii[:, None] / 2
        covers &= np.abs(self.limits[:, None]) >= np.abs(self.limits)
        is_kept = np.ones(len(self), bool)
        for row in range(len(self)):
            if is_kept[row]:
                is_kept[row + 1 :] &= ~covers[row, row + 1 :]
        return self[is_kept]

    def overruled_by(self, newer: "Corrections") -> "Corrections":
        """Forget the snippets that have been marked again."""
        gaps = _gaps(self.appearance, newer.appearance)
        return self[gaps > _LEAST_RADIUS]


def corrected(
    logits: np.ndarray, shares: np.ndarray | None, cues: dict[str, np.ndarray], threshold_logit: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Move log odds, (snippets,), to the right side of the threshold, and name marked incidents."""
    low, high = target_logits(threshold_logit)
    # What is like both counts as a false alarm. No incident is remembered that is so near one.
    raised = np.where(cues["most_lowered"] > 0, 0, np.clip(high - logits, 0, cues["most_raised"]))
    logits = logits + raised - np.clip(logits - low, 0, cues["most_lowered"])
    if shares is not None:
        marked_share = cues["marked_share"][:, None]
        is_marked = np.arange(shares.shape[1]) == cues["marked_column"][:, None]
        shares = (1 - marked_share) * shares + marked_share * is_marked
    return logits, shares


def target_logits(threshold_logit: float) -> tuple[float, float]:
    """Return the log odds that a false alarm is lowered to, and those that an incident is raised to."""
    return min(threshold_logit, 0) - _BELOW_LOGITS, threshold_logit + _ABOVE_LOGITS


def distances(appearance: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compare two sets of unit (snippets, crops, dim), giving (snippets, others). Every crop must match."""
    farthest = np.zeros((len(appearance), len(others)), np.float32)
    for crop in range(appearance.shape[1]):
        own, theirs = (each[:, crop].astype(np.float32) for each in (appearance, others))
        squares = np.vecdot(own, own)[:, None] + np.vecdot(theirs, theirs) - 2 * own @ theirs.T
        np.maximum(farthest, squares, out=farthest)
    return np.sqrt(farthest)


def usual_distance(appearance: np.ndarray) -> float:
    """Measure how far apart two snippets of a video usually are."""
    return float(np.median(distances(_some(appearance), _some(appearance))))


def _some(appearance: np.ndarray) -> np.ndarray:
    return appearance[:: max(len(appearance) // 64, 1)]


def remember_ordinary(
    appearance: np.ndarray, logits: np.ndarray, spread: float, incidents: np.ndarray, threshold_logit: float
) -> Corrections:
    """Remember the snippets of a false alarm. `spread` is its video's `usual_distance`."""
    low, _ = target_logits(threshold_logit)
    rows = top_rows(logits, 1)[:_MOST_OF_A_STRETCH]
    rows = rows[: max(np.count_nonzero(logits > low), 1)]
    limit = max(logits.max() - low, 0) + _SLACK_LOGITS
    radii = _radii(_gaps(appearance[rows], incidents), spread)
    return Corrections(
        appearance[rows], radii, np.full(len(rows), -limit), np.full(len(rows), UNNAMED_COLUMN)
    )


def remember_incident(
    appearance: np.ndarray,
    logits: np.ndarray,
    spread: float,
    ordinary: np.ndarray,
    unmarked: np.ndarray,
    threshold_logit: float,
    column: int,
) -> Corrections:
    """Remember the snippets of an incident that differ from `ordinary` ones. Only the likeliest are raised.

    A mark often takes in some of the empty scene, and raising that would raise every night that follows.
    So a snippet must also differ from most of those that are `unmarked` in its own video.
    """
    rows = top_rows(logits, 1)[:_MOST_OF_A_STRETCH]
    gaps = _gaps(appearance[rows], ordinary)
    if len(unmarked):
        gaps = np.minimum(gaps, np.median(distances(appearance[rows], _some(unmarked)), axis=1))
    radii = _radii(gaps, spread)
    is_distinct = gaps > _REACH * _LEAST_RADIUS
    rows, radii, gaps = rows[is_distinct], radii[is_distinct], gaps[is_distinct]
    limits = np.zeros(len(rows))
    if logits.max() < threshold_logit + _SURE_LOGITS:  # one that is found already needs only its name
        raised = top_rows(gaps, _INCIDENT_FRACTION)
        limits[raised] = target_logits(threshold_logit)[1] - logits[rows[raised]] + _SLACK_LOGITS
    return Corrections(appearance[rows], radii, limits, np.full(len(rows), column))


def _gaps(appearance: np.ndarray, opposites: np.ndarray) -> np.ndarray:
    return distances(appearance, opposites).min(axis=1, initial=np.inf)


def _radii(gaps: np.ndarray, spread: float) -> np.ndarray:
    """Choose radii that stop short of the snippets of the other kind, which are `gaps` away."""
    return (_RADIUS_SHARE * gaps.clip(max=spread)).clip(min=_LEAST_RADIUS)
