"""What each of a site model's sources says of a video. Training and scoring both read it here."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ...data.timeline import Timeline
from ..detection.context import smoothed
from ..detection.scorers.base import Cues
from ..detection.video_scores import VideoScores
from .model import DESCRIPTIONS, HEAD, LEARNT, UNUSUAL_APPEARANCE, UNUSUAL_MOTION, Signals, SiteModel
from .naming import renamed, whole_pictures
from .probes import Probe, probe_inputs
from .usual import Usual

KNOWN = "known"
"""The cue that says, from 0 to 1, whether a snippet is of a camera that has been learnt."""
SMOOTHING_SECONDS = 1.0
_LEAST_SCORE = 1e-7  # a head's float32 scores tell no more apart near 1


def site_cues(model: SiteModel, features: np.ndarray, motion: np.ndarray | None) -> Cues:
    """Look at each snippet of (snippets, crops, dim) alone."""
    cues = {"features": features, LEARNT: probe_cue(model.probes, features, motion)}
    if described := model.described:
        start, end = described.settings.feature_columns
        cues = described.scorer.cues(features[..., start:end]) | cues
    if model.usual:
        cues |= departure_cues(model.usual, features, motion)
    if model.namer:
        cues["naming"] = model.namer.logits(whole_pictures(features))
    return cues


def probe_cue(probes: Sequence[Probe], features: np.ndarray, motion: np.ndarray | None) -> np.ndarray:
    """Add up what the probes say of each snippet, (snippets,)."""
    inputs = {kind: probe_inputs(kind, features, motion) for kind in {probe.kind for probe in probes}}
    return sum((probe(inputs[probe.kind]) for probe in probes), np.zeros(len(features)))


def departure_cues(usual: Usual, features: np.ndarray, motion: np.ndarray | None) -> Cues:
    """Say how far each snippet is from what is usual, and where, if motion tells."""
    found = usual.departures(features, motion)
    cues = {UNUSUAL_APPEARANCE: found["appearance"], KNOWN: found["known"]}
    return cues | {UNUSUAL_MOTION: found["motion"], "box": found["box"]} if "motion" in found else cues


def smoothed_signals(cues: Cues, timeline: Timeline) -> Signals:
    """Make signals of the cues that need no more context than a moment on either side."""
    names = [name for name in (LEARNT, UNUSUAL_APPEARANCE, UNUSUAL_MOTION) if name in cues]
    return {name: smoothed(cues[name], timeline.seconds[:, 0], SMOOTHING_SECONDS) for name in names}


def read_signals(model: SiteModel, cues: Cues, timeline: Timeline, head: VideoScores | None) -> Signals:
    """Compute every signal of a video from its cues, and from its scores by the run's head."""
    signals = smoothed_signals(cues, timeline)
    if described := model.described:
        start, end = described.settings.feature_columns
        own_cues = cues | {"features": cues["features"][..., start:end]}
        signals[DESCRIPTIONS] = described.scorer.logits(own_cues, timeline)
    if head is not None:
        signals[HEAD] = special.logit(head.scores.astype(float).clip(_LEAST_SCORE, 1 - _LEAST_SCORE))
    return signals


def source_shares(
    model: SiteModel, cues: Cues, timeline: Timeline, head: VideoScores | None
) -> np.ndarray | None:
    """Share each snippet among the anomaly classes as its head does, or else as the descriptions do.

    The result is (snippets, anomalies), or None under a head that does not name anomalies.
    """
    snippet_count, anomaly_count = len(cues[LEARNT]), len(model.classes) - 1
    shares = np.zeros((snippet_count, anomaly_count))
    if head is not None:
        if head.class_scores is None:
            return None
        # Classes that a later run added come last, and the head knows none of them.
        shares[:, : head.class_scores.shape[1] - 1] = head.class_scores[:, 1:]
    elif model.described:
        described = model.described.scorer
        for name, own in zip(described.classes[1:], described.shares(cues, timeline).T, strict=True):
            shares[:, model.column_of(name) or 0] += own
    shares += np.finfo(np.float32).tiny
    return shares / shares.sum(axis=1, keepdims=True)


def class_shares(
    model: SiteModel, shares: np.ndarray, signals: Signals, naming: np.ndarray | None
) -> np.ndarray:
    """Finish `source_shares`: departures that nothing describes are unnamed, and a namer has its say."""
    if model.unnamed_column is not None:
        departed = model.formula.departure_shares(signals)
        shares = shares * (1 - departed[:, None])
        shares[:, model.unnamed_column] += departed
    return shares if naming is None else renamed(shares, naming)
