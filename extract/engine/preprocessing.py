"""Turning one task's decoded frames into encoder inputs, as they arrive."""

from collections.abc import Callable, Iterable, Iterator

from torch import Tensor

from ..recipe import Recipe
from ..transforms.preprocess import assemble_clips, preprocess, without_mean_clip
from ..transforms.watching import watched
from ..video.frame_batch import DecodedFrames, DecodeSummary
from .messages import Crops, Task


def preprocess_task(
    task: Task,
    items: Iterable[DecodedFrames[Tensor] | DecodeSummary],
    recipe: Recipe,
    hand_on: Callable[[Crops], None],
) -> DecodeSummary:
    """Hand on the crops of a task's clips. Return the decoder's summary, or else what the index says."""
    attempt = task.attempt
    summary = DecodeSummary(attempt.source.index.edge_seconds)
    augmentation = attempt.request.augmentation
    transform = augmentation.preprocess if augmentation else preprocess
    crop_count = 1 if augmentation else recipe.crops

    def cropped_frames() -> Iterator[Tensor]:
        nonlocal summary
        for item in items:
            if isinstance(item, DecodeSummary):
                summary = item
            else:
                pixels = watched(item.pixels, item.geometry, attempt.request.area)
                yield transform(pixels, item.geometry, recipe)

    runs = assemble_clips(cropped_frames(), task.span.frame_numbers, attempt.clips[task.clip_range])
    if recipe.subtract_mean_clip:
        runs = without_mean_clip(runs)
    position = task.clip_range.start * crop_count
    for run in runs:
        pixels = run.flatten(0, 1)
        hand_on(Crops(attempt, position, pixels))
        position += len(pixels)
    return summary
