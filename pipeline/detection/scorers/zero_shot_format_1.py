"""Scoring without a model as stores of format 1 record it, so that they keep their scores.

An untrained LAS-VAD head matches the descriptions; change and the camera's usual view then correct that.
Its constants count snippets, and must never change.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import ndimage, special
from torch import Tensor

from ....data.timeline import Timeline, runs
from ....models.heads.base import HeadInputs
from ....models.heads.lasvad.config import LasVadConfig
from ....models.heads.lasvad.model import LasVad
from ..events import EventConfig
from ..video_scores import VideoScores
from .base import Cues, Scorer
from .trained import HeadScorer
from .zero_shot import THRESHOLD

_CHUNK_SNIPPETS = 256
_CHANGE_WEIGHT = 8.0
_TYPICAL_CHANGE = 0.2  # the distance between unit CLIP features half a second apart, in a scene with people
_NOISE_CHANGE = 0.1  # about what compression alone gives, so less than this says little
_SMOOTHING_SNIPPETS = 1.5
_USUAL_SHARE = 0.5  # all of it would hide an event that fills its video
_USUAL_SNIPPETS = 600  # about five minutes: light and crowds drift over a day
_CONTEXT_SNIPPETS = 16  # a shorter clip shows too little of what is usual, so both corrections fade
_STILL_HANDICAP = 1.0
_EPISODE_SCORE = 0.2
_ALARM_EVIDENCE = 4.0
_EVIDENCE_PER_LOGIT = 2.0


class Format1Scorer(Scorer):
    """Scores CLIP features against `texts`, which are laid out as for a head."""

    def __init__(self, classes: list[str], texts: Tensor) -> None:
        super().__init__(classes, texts.shape[-1], THRESHOLD, EventConfig())
        with torch.random.fork_rng(devices=[]):  # its random layers feed only layers that are zero
            head = LasVad(LasVadConfig(), HeadInputs(self.dim, len(classes), texts, aligned=True))
        self._described = HeadScorer(head, classes, _CHUNK_SNIPPETS, THRESHOLD, self.event_config)

    def score_cues(self, cues: Cues, timeline: Timeline) -> VideoScores:
        return _in_context(self._described.score_cues(cues, timeline), cues["features"])

    def settings(self) -> dict[str, Any]:
        return {"kind": "zero-shot, format 1", **super().settings()}


def _in_context(described: VideoScores, features: np.ndarray) -> VideoScores:
    """`features` is (snippets, crops, dim)."""
    assert described.class_scores is not None
    classes = described.class_scores.astype(np.float64).clip(1e-30)
    anomalous = classes[:, 1:].sum(axis=1)
    odds = np.log(anomalous / classes[:, 0])
    context = min(len(odds) / _CONTEXT_SNIPPETS, 1)
    moving = odds + context * _CHANGE_WEIGHT * _change(features)
    still = odds - _usual(odds) - _STILL_HANDICAP
    evidence = np.maximum(moving - context * _USUAL_SHARE * _usual(moving), still)
    scores = special.expit((evidence - _ALARM_EVIDENCE) / _EVIDENCE_PER_LOGIT)
    shares = classes[:, 1:] / anomalous[:, None]
    # From snippet to snippet the likeliest class flickers, which would cut one incident into many events.
    for start, end in runs(scores > _EPISODE_SCORE):
        shares[start:end] = np.arange(shares.shape[1]) == (scores[start:end] @ shares[start:end]).argmax()
    classes = np.column_stack([1 - scores, shares * scores[:, None]])
    return replace(described, scores=scores.astype(np.float32), class_scores=classes.astype(np.float32))


def _change(features: np.ndarray) -> np.ndarray:
    """(snippets,): the log of how fast the picture changes, zero for a typical scene."""
    if len(features) == 1:
        return np.zeros(1)
    lengths = np.sqrt(np.vecdot(features, features)).clip(1e-12)
    cosines = np.vecdot(features[1:], features[:-1]) / (lengths[1:] * lengths[:-1])
    steps = np.pad(np.sqrt((2 - 2 * cosines).clip(0)).mean(axis=1), 1, "edge")
    # The lesser of the steps into and out of a snippet, since a cut makes only one of them large.
    change = np.log((np.minimum(steps[:-1], steps[1:]) + _NOISE_CHANGE) / (_TYPICAL_CHANGE + _NOISE_CHANGE))
    return ndimage.gaussian_filter1d(change, min(_SMOOTHING_SNIPPETS, len(change) / 20), mode="nearest")


def _usual(values: np.ndarray) -> np.ndarray:
    """(snippets,): a median that follows slow drift."""
    numbers = np.arange(len(values))
    blocks = np.array_split(numbers, max(len(values) // _USUAL_SNIPPETS, 1))
    return np.interp(
        numbers, [block.mean() for block in blocks], [np.median(values[block]) for block in blocks]
    )
