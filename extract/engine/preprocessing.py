"""Turning one task's decoded frames into encoder inputs, as they arrive."""

from collections.abc import Callable, Iterable, Iterator

from torch import Tensor

from ..recipe import Recipe
from ..transforms.inputs import clip_runs
from ..transforms.preprocess import preprocess
from ..video.frame_batch import DecodedFrames, DecodeSummary
from .messages import Crops, Task


def preprocess_task(
    task: Task,
    items: Iterable[DecodedFrames[Tensor] | DecodeSummary],
    recipe: Recipe,
    hand_on: Callable[[Crops], None],
) -> DecodeSummary:
    """Hand on the crops of a task's clips, and measure their motion.

    Returns the decoder's summary, or else what the index says.
    """
    attempt = task.attempt
    summary = DecodeSummary(attempt.source.index.edge_seconds)
    augmentation = attempt.request.augmentation
    transform = augmentation.preprocess if augmentation else preprocess
    crop_count = 1 if augmentation else recipe.crops

    def chunks() -> Iterator[DecodedFrames[Tensor]]:
        nonlocal summary
        for item in items:
            if isinstance(item, DecodeSummary):
                summary = item
            else:
                yield item

    motion = None if attempt.motion is None else attempt.motion[task.clip_range]
    runs = clip_runs(
        chunks(), attempt.wanted[task.clip_range], attempt.request.area, recipe, motion, transform
    )
    position = task.clip_range.start * crop_count
    for run in runs:
        pixels = run.flatten(0, 1)
        hand_on(Crops(attempt, position, pixels))
        position += len(pixels)
    return summary
