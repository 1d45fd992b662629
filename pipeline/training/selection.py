"""Which epoch's weights a run keeps."""

import math
from collections.abc import Sequence

from ..run.config import SelectionConfig
from .validation import Validation


def chosen_epoch(history: Sequence[Validation], calibration_epochs: int, config: SelectionConfig) -> int:
    """Choose the best epoch on validation. `history[0]` is the untrained head, so nothing worse is kept.

    A head that starts from CLIP's scores first only calibrates them, which cannot overfit; among those epochs
    the loss decides, being steadier than an AUC. Its later epochs can memorise a small training set, and one
    of many will look best by luck, so they must win by more than the noise, or clearly cut the loss.
    """
    untrained = history[0]
    early = range(min(calibration_epochs + 1, len(history)))
    no_worse = [epoch for epoch in early if history[epoch].selection_score >= untrained.selection_score]
    calibrated_epoch = min(no_worse, key=lambda epoch: history[epoch].loss)
    calibrated = history[calibrated_epoch]

    score, noise = calibrated.selection_score, 0.0
    if calibration_epochs:
        noise = config.noise_margin * math.sqrt(abs(score * (1 - score) / untrained.video_count))
    candidates = [calibrated_epoch]
    for epoch in range(calibration_epochs + 1, len(history)):
        cuts_loss = history[epoch].loss < config.loss_ratio * calibrated.loss
        needed_score = score if cuts_loss else score + noise
        if history[epoch].selection_score >= needed_score:
            candidates.append(epoch)
    return max(candidates, key=lambda epoch: history[epoch].sort_key)


def chosen_finetuning_epoch(history: Sequence[Validation], always_finetuned: bool) -> int:
    """Choose the epoch that beats the frozen model, `history[0]`, by most. The loss breaks a tie."""

    def gain(epoch: int) -> tuple[float, float]:
        found = history[epoch]
        if found.frozen is None:
            return 0, 0
        frozen_score, frozen_loss = found.frozen
        return found.selection_score - frozen_score, frozen_loss - found.loss

    first = 1 if always_finetuned and len(history) > 1 else 0
    return max(range(first, len(history)), key=gain)
