"""Scoring with a run's site model, which adds up its head, its descriptions and what else it has learnt."""

import copy
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from ....data.timeline import Timeline
from ...site.corrections import corrected
from ...site.model import Signals, SiteModel, departure
from ...site.signals import KNOWN, class_shares, read_signals, site_cues, source_shares
from ..events import EventConfig
from ..video_scores import VideoScores, named_scores
from .base import Cues, Scorer, Snippets

log = logging.getLogger(__name__)

_BOXED_DEVIATIONS = 2.0


class SiteScorer(Scorer):
    """Scores features of `dim` values with a site model, and with `head` if the run has one."""

    def __init__(
        self, model: SiteModel, head: Scorer | None, dim: int, threshold: float, event_config: EventConfig
    ) -> None:
        super().__init__(model.classes, dim, threshold, event_config)
        self.model, self.head = model, head
        self.warns_of_new_cameras = model.formula.uses_departures
        """It does so once."""
        self._warning_prefix = ""

    def cues(self, features: np.ndarray, motion: np.ndarray | None = None) -> Cues:
        cues = site_cues(self.model, features, motion)
        return cues | self.model.corrections.cues(features) if self.model.corrections else cues

    def score_cues(self, cues: Cues, timeline: Timeline) -> VideoScores:
        head = self.head.score(cues["features"], timeline) if self.head else None
        return self._score(cues, timeline, head)

    def score_videos(self, videos: Iterable[Snippets]) -> Iterator[VideoScores]:
        if self.head is None:
            yield from super().score_videos(videos)
            return
        for video, head in self.head.videos_with_scores(videos):
            yield replace(
                self._score(self.cues(video.features, video.motion), video.timeline, head), id=video.id
            )

    def _score(self, cues: Cues, timeline: Timeline, head: VideoScores | None) -> VideoScores:
        model = self.model
        if self.warns_of_new_cameras and len(timeline) > 1 and cues[KNOWN].mean() < 0.5:
            self.warns_of_new_cameras = False
            log.warning(
                "%sthe run has not seen this camera, or not in this light, and cannot tell what is unusual "
                "there; add normal footage of it with `train --init`",
                self._warning_prefix,
            )
        signals = read_signals(model, cues, timeline, head)
        logits = model.formula.logits(model.formula.evidence(signals))
        shares = source_shares(model, cues, timeline, head)
        if shares is not None:
            shares = class_shares(model, shares, signals, cues.get("naming"))
        if model.corrections:
            logits, shares = corrected(logits, shares, cues, float(special.logit(self.threshold)))
        scores = special.expit(logits)
        if shares is None:
            found = VideoScores("", timeline, scores.astype(np.float32), None)
        else:
            found = named_scores(scores, shares, timeline)
        if head is not None:
            found = replace(found, attention=head.attention, clusters=head.clusters)
        return replace(found, boxes=_boxes(cues, signals))

    def for_camera(self, name: str) -> Scorer:
        own = copy.copy(self)
        own.head = self.head.for_camera(name) if self.head else None
        own._warning_prefix = f"{name}: "
        return own

    def settings(self) -> dict[str, Any]:
        own = self.head.settings() if self.head else {"kind": "trained", **super().settings()}
        return own | {"site": self.model.record().model_dump(mode="json")}


def _boxes(cues: Cues, signals: Signals) -> np.ndarray | None:
    """Say where each snippet departs from the usual, (snippets, 4); NaN where it does not."""
    if "box" not in cues:
        return None
    return np.where(departure(signals)[:, None] > _BOXED_DEVIATIONS, cues["box"], np.nan).astype(np.float32)
