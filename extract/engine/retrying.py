"""Deciding how an attempt ends: decoded, failed, or to be made again from a corrected `Source`."""

from dataclasses import replace

from ..recipe import Recipe
from ..transforms.sampling import sample
from ..video.backends.pyav import PlanMismatchError
from ..video.frame_batch import DecodeSummary
from ..video.indexed import log_handover
from ..video.indexing.index import FrameIndex
from .messages import Attempt, Decoded, Failure, Source

_MAX_RETRIES = 3  # with PyAV on the CPU, then decoding every frame, then knowing the frames


def after_error(attempt: Attempt, decoder: str, error: Exception) -> Source | Failure:
    """Decide what follows an error in one of an attempt's spans."""
    index = attempt.source.index
    if decoder != "pyav":
        log_handover(index, decoder, error)
        return _again(attempt, index)
    if isinstance(error, PlanMismatchError):
        return _again(attempt, replace(index, packets=None))
    return Failure(attempt.request, str(error))


def after_last_span(attempt: Attempt, summary: DecodeSummary, recipe: Recipe) -> Decoded | Source | Failure:
    """Accept an attempt, unless a full decode has found other frames than its packets forecast."""
    index = attempt.source.index
    found = attempt.sample if index.packets else sample(recipe, summary.edge_seconds)
    # An augmentation may move a clip up to the last frame, so for it the count itself has to be right.
    miscounted = attempt.request.augmentation and len(summary.edge_seconds) != len(index.edge_seconds)
    if miscounted or not found.wanted.matches(attempt.sample.wanted):
        return _again(attempt, replace(index, edge_seconds=summary.edge_seconds))
    return Decoded(attempt, found.timeline, summary.damage)


def _again(attempt: Attempt, index: FrameIndex) -> Source | Failure:
    if attempt.tries == _MAX_RETRIES:
        return Failure(attempt.request, "it changes while being read; run again once it is complete")
    return replace(attempt.source, index=index)
