"""Which epoch's weights a run keeps."""

from collections.abc import Sequence

from .validation import Validation

# Times `sqrt(auc * (1 - auc) / videos)`: about the standard error of the gap between two heads' AUCs.
_NOISE = 0.7
_CLEARLY_LOWER = 0.75


def chosen_epoch(history: Sequence[Validation], calibration_epochs: int) -> int:
    """The best on validation; `history[0]` is the untrained head, so nothing worse than that is kept.

    A head that starts from CLIP's scores first only calibrates them, which cannot overfit; among those epochs
    the loss decides, being steadier than an AUC. Its later epochs can memorise a small training set, and one
    of many will look best by luck, so they must win by more than the noise, or clearly cut the loss.
    """
    untrained = history[0]
    cautious = min(
        (
            epoch
            for epoch, found in enumerate(history[: calibration_epochs + 1])
            if found.selection_score >= untrained.selection_score
        ),
        key=lambda epoch: history[epoch].loss,
    )
    selection_score, loss = history[cautious].selection_score, history[cautious].loss
    noise = (
        _NOISE * abs(selection_score * (1 - selection_score) / untrained.video_count) ** 0.5
        if calibration_epochs
        else 0
    )
    later = [
        epoch
        for epoch, found in enumerate(history)
        if epoch > calibration_epochs
        and found.selection_score >= selection_score + (0 if found.loss < _CLEARLY_LOWER * loss else noise)
    ]
    return max([cautious, *later], key=lambda epoch: (history[epoch].selection_score, -history[epoch].loss))


def chosen_finetuning_epoch(history: Sequence[Validation], always_finetuned: bool) -> int:
    """The epoch that beats the frozen model, `history[0]`, by most; the loss breaks a tie."""

    def gain(epoch: int) -> tuple[float, float]:
        found = history[epoch]
        return (
            (found.selection_score - found.frozen[0], found.frozen[1] - found.loss)
            if found.frozen
            else (0, 0)
        )

    return max(range(always_finetuned and len(history) > 1, len(history)), key=gain)
