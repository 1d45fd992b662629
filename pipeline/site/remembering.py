"""Choosing the snippets that a finished site model must remember, to agree with its labels."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ...data.datasets.reviews import Review, by_video
from ..detection.scorers.site import SiteScorer
from ..run.record import Honoured
from .bags import Bag, LabelledFootage, is_marked, rows_of
from .corrections import (
    MOST_REMEMBERED,
    UNNAMED_COLUMN,
    Corrections,
    remember_incident,
    remember_ordinary,
    usual_distance,
)
from .judging import Candidate
from .probes import top_rows
from .usual_footage import appearances

_MARGIN_SECONDS = 2.0  # an alarm that was cut out exactly would come back as two, one at each end
_DOUBT_LOGITS = 1.0
_MOST_UNREVIEWED = 1024


def corrections_for(
    scorer: SiteScorer, footage: LabelledFootage, chosen: Candidate, earlier: Corrections | None
) -> Corrections | None:
    """Remember every review, and whatever still alarms in the normal training videos.

    `scorer` has no corrections yet. Beyond `MOST_REMEMBERED` snippets, the oldest are forgotten.
    """
    memory = _Memory(scorer, footage, chosen)
    reviewed = [part for reviews in by_video(footage.reviews).values() for part in memory.of_reviews(reviews)]
    parts = []
    if reviewed:
        reviewed = [part.without_doubles() for part in reviewed]
        # Each mark's strongest snippets come first, so that only long marks lose any if room runs out.
        ranks = np.concatenate([np.arange(len(part)) for part in reviewed])
        parts.append(Corrections.joined(reviewed)[np.argsort(ranks, kind="stable")])
    if earlier:
        parts.append(earlier.overruled_by(parts[0]) if parts else earlier)
    if alarms := memory.of_normal_videos():
        unreviewed = Corrections.joined(alarms)
        parts.append(unreviewed[np.argsort(unreviewed.limits, kind="stable")[:_MOST_UNREVIEWED]])
    return Corrections.joined(parts)[:MOST_REMEMBERED] if sum(map(len, parts)) else None


def count_honoured(scorer: SiteScorer, footage: LabelledFootage) -> Honoured:
    """Score the reviewed videos as `detect` will, and count the marks that then hold."""
    alarmed: dict[bool, list[bool]] = {False: [], True: []}
    for reviews in by_video(footage.reviews).values():
        stored = footage.features[reviews[0].video_id]
        is_alarm = scorer.score(stored.features, stored.timeline, stored.motion).scores > scorer.threshold
        is_incident = is_marked([review for review in reviews if review.is_incident], stored.timeline)
        for review in reviews:
            counted = is_alarm & (is_incident == review.is_incident)
            alarmed[review.is_incident].append(bool(counted[rows_of(review, stored.timeline)].any()))
    return Honoured(
        false_alarms=len(alarmed[False]),
        false_alarms_gone=alarmed[False].count(False),
        incidents=len(alarmed[True]),
        incidents_found=sum(alarmed[True]),
    )


class _Memory:
    """Makes corrections that keep clear of the footage of the other kind."""

    def __init__(self, scorer: SiteScorer, footage: LabelledFootage, chosen: Candidate) -> None:
        self._scorer, self._footage, self._chosen = scorer, footage, chosen
        self._threshold_logit = float(special.logit(scorer.threshold))
        bags = list(chosen.signals)
        none = appearances(bags[0].features.astype(np.float32))[:0]
        ordinary = [bag.features for bag in bags if not bag.is_anomalous]
        incidents = [
            bag.features[top_rows(chosen.evidence[bag][bag.kept], 1 if bag.review else 8)]
            for bag in bags
            if bag.is_anomalous
        ]
        self._ordinary, self._incidents = (
            np.concatenate([none, *(appearances(part.astype(np.float32)) for part in parts)])
            for parts in (ordinary, incidents)
        )

    def _scored(self, video_id: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a video's appearance, (snippets, crops, dim), and its log odds, (snippets,)."""
        stored = self._footage.features[video_id]
        scores = self._scorer.score(stored.features, stored.timeline, stored.motion).scores
        return appearances(stored.features), special.logit(scores.astype(float).clip(1e-9, 1 - 1e-9))

    def of_reviews(self, reviews: Sequence[Review]) -> list[Corrections]:
        """Remember each of one video's marks. Where they overlap, an incident holds."""
        video_id = reviews[0].video_id
        timeline = self._footage.features[video_id].timeline
        appearance, logits = self._scored(video_id)
        spread, level = usual_distance(appearance), self._threshold_logit
        is_incident = is_marked([review for review in reviews if review.is_incident], timeline)
        parts = []
        for review in reviews:
            if review.is_incident:
                rows = np.arange(len(timeline))[rows_of(review, timeline)]
                column = self._scorer.model.column_of(review.label) if review.label else None
                column = UNNAMED_COLUMN if column is None else column
                parts.append(
                    remember_incident(
                        appearance[rows],
                        logits[rows],
                        spread,
                        self._ordinary,
                        appearance[~is_incident],
                        level,
                        column,
                    )
                )
                continue
            rows = np.arange(len(timeline))[rows_of(review, timeline, _MARGIN_SECONDS)]
            if len(rows := rows[~is_incident[rows]]):
                parts.append(
                    remember_ordinary(appearance[rows], logits[rows], spread, self._incidents, level)
                )
        return parts

    def of_normal_videos(self) -> list[Corrections]:
        """Remember what is above the threshold, or above 0.5, in the videos that were given as normal."""
        level = min(self._threshold_logit, 0)
        doubtful = [bag.video.id for bag in self._chosen.signals if self._may_alarm(bag, level)]
        parts = []
        for video_id in dict.fromkeys(doubtful):
            appearance, logits = self._scored(video_id)
            if len(rows := np.flatnonzero(logits > level)):
                spread = usual_distance(appearance)
                parts.append(
                    remember_ordinary(appearance[rows], logits[rows], spread, self._incidents, level)
                )
        return parts

    def _may_alarm(self, bag: Bag, level: float) -> bool:
        """Say by its held-out scores whether a bag is worth scoring again."""
        if bag.is_anomalous or bag.review or bag.fold is None:
            return False
        return self._scorer.model.formula.logits(self._chosen.evidence[bag]).max() > level - _DOUBT_LOGITS
