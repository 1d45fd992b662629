"""Setting the events that a detector reports against the incidents that are annotated."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...data.datasets.labels import class_key
from ..detection.events import EventConfig, event_ranges, usual_log_odds
from .cases import Case, is_unnamed


@dataclass(frozen=True, eq=False)
class Incidents:
    """One video's incidents, which never overlap, in order of time."""

    frames: np.ndarray
    """(incidents, 2), ends excluded."""
    class_keys: list[set[str]]
    """The right names for each; none if its label says only that it is anomalous."""


class Matched(NamedTuple):
    """One video's counts at one threshold."""

    incidents: int
    found: int
    events: int = 0
    true_events: int = 0
    nameable: int = 0
    """The found incidents that have a class, if the scorer names any."""
    rightly_named: int = 0


def annotated_incidents(case: Case) -> Incidents:
    """Merge the annotations that overlap, so that one incident under two classes counts once."""
    annotations = [(start, end, key) for key, own in case.events.items() for start, end in own.tolist()]
    frames: list[list[int]] = []
    class_keys: list[set[str]] = []
    for start, end, key in sorted(annotations):
        if not frames or start >= frames[-1][1]:
            frames.append([start, end])
            class_keys.append(set())
        frames[-1][1] = max(frames[-1][1], end)
        if not is_unnamed(key):
            class_keys[-1].add(key)
    return Incidents(np.array(frames, int).reshape(-1, 2), class_keys)


def whole_video_incident(case: Case) -> Incidents:
    """Take an anomalous video for one incident that fills it."""
    class_keys = {class_key(name) for name in case.video.labels or () if not is_unnamed(name)}
    return Incidents(np.array([[0, case.scores.timeline.frame_count]]), [class_keys])


def match_incidents(
    case: Case,
    incidents: Incidents,
    config: EventConfig,
    thresholds: Sequence[float],
    class_names: Sequence[str] | None,
    named_at: Collection[float],
) -> list[Matched]:
    """Count what is found at each of `thresholds`, and what is named rightly at those in `named_at`.

    `class_names` are those that the scorer gives to events, if it names them.
    """
    scores, timeline = case.scores.scores, case.scores.timeline
    total, peak_score = len(incidents.frames), scores.max()
    usual = usual_log_odds(scores, timeline, config)
    class_scores = None if class_names is None else case.scores.anomaly_class_scores
    matches = []
    for threshold in thresholds:
        if not peak_score > threshold:
            matches.append(Matched(total, 0))
            continue
        ranges = event_ranges(scores, timeline, config, threshold, usual=usual)
        frames = np.column_stack([timeline.frames[ranges[:, 0], 0], timeline.frames[ranges[:, 1] - 1, 1]])
        first_events, past_events = _overlapping(frames, incidents.frames)
        found = np.flatnonzero(first_events < past_events)
        true_events = np.count_nonzero(np.less(*_overlapping(incidents.frames, frames)))

        verdicts = []
        if class_names is not None and class_scores is not None and threshold in named_at:
            peak_scores = np.array([scores[start:end].max() for start, end in ranges])
            columns = [class_scores[start:end].sum(axis=0, dtype=float).argmax() for start, end in ranges]
            for number in found:
                if right_keys := incidents.class_keys[number]:
                    first, past = first_events[number], past_events[number]
                    strongest = first + peak_scores[first:past].argmax()
                    verdicts.append(class_key(class_names[columns[strongest]]) in right_keys)
        matches.append(
            Matched(total, len(found), len(ranges), int(true_events), len(verdicts), sum(verdicts))
        )
    return matches


def _overlapping(ranges: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the first of `ranges` that overlaps each query, and the one past the last, both (queries,).

    `ranges`, (ranges, 2), are in order and apart.
    """
    firsts = np.searchsorted(ranges[:, 1], queries[:, 0], side="right")
    return firsts, np.searchsorted(ranges[:, 0], queries[:, 1])
