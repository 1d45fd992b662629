"""Turning one task's decoded frames into encoder inputs, as they arrive."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from torch import Tensor

from ..recipe import Recipe
from ..transforms.gate import Gate
from ..transforms.inputs import Resizers, clip_runs
from ..video.frame_batch import DecodedFrames, DecodeSummary
from .messages import Crops, Task


def preprocess_task(
    task: Task,
    items: Iterable[DecodedFrames[Tensor] | DecodeSummary],
    recipe: Recipe,
    resizers: Resizers,
    hand_on: Callable[[Crops], None],
) -> DecodeSummary:
    """Hand on the crops of a task's clips, measure their motion, and mark the gate's repeats.

    Returns the decoder's summary, or else what the index says.
    """
    attempt = task.attempt
    summary = DecodeSummary(attempt.source.index.edge_seconds)
    if augmentation := attempt.request.augmentation:
        resizers = replace(resizers, crops=augmentation.preprocess)

    def chunks() -> Iterator[DecodedFrames[Tensor]]:
        nonlocal summary
        for item in items:
            if isinstance(item, DecodeSummary):
                summary = item
            else:
                yield item

    motion = None if attempt.motion is None else attempt.motion[task.clip_range]
    runs = clip_runs(
        chunks(), attempt.wanted[task.clip_range], attempt.request.area, recipe, motion, resizers
    )
    gate = Gate() if recipe.gate else None
    first = task.clip_range.start
    for run in runs:
        is_repeat = attempt.is_repeat[first : first + len(run)]
        if gate:
            is_repeat[:] = gate.repeats(run)
        if not is_repeat.all():
            hand_on(Crops(attempt, first * run.shape[1], run.flatten(0, 1), is_repeat.ravel()))
        first += len(run)
    return summary
