"""From decoded frames to the clips that an encoder takes, on whichever device holds the frames."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from ..recipe import Recipe
from ..video.frame_batch import Geometry
from . import resize
from .sampling import BLACK

_FRAMES_AT_ONCE = 128


def preprocess(frames: Tensor, geometry: Geometry, recipe: Recipe) -> Tensor:
    """Turn, resize and crop stored frames: uint8 RGB (frames, 3, H, W) to uint8 (frames, crops, 3, S, S)."""
    crops = crop(_resized(geometry.upright(frames), geometry.upright_stretch, recipe), recipe)
    return crops.flip(2) if recipe.colour == "bgr" else crops


def _resized(frames: Tensor, stretch: tuple[float, float], recipe: Recipe) -> Tensor:
    """Resize upright frames, whose pixels are square once stretched (down, across) by `stretch`."""
    height, width = frames.shape[2] * stretch[0], frames.shape[3] * stretch[1]
    opencv = recipe.resize == "opencv-bilinear"
    if recipe.frame_size:
        size = recipe.frame_size[1], recipe.frame_size[0]
        steps = frames.shape[2] / size[0], frames.shape[3] / size[1]
    else:
        assert recipe.short_side
        exact = recipe.short_side * max(height, width) / min(height, width)
        squeeze = 1.0
        if recipe.max_aspect and exact > recipe.max_aspect * recipe.short_side:
            squeeze = exact / (recipe.max_aspect * recipe.short_side)
            exact = recipe.max_aspect * recipe.short_side
        long_side = round(exact) if opencv else int(exact)
        step = min(height, width) / recipe.short_side
        if height <= width:
            size = recipe.short_side, long_side
            steps = step / stretch[0], step * squeeze / stretch[1]
        else:
            size = long_side, recipe.short_side
            steps = step * squeeze / stretch[0], step / stretch[1]
    if opencv:
        return resize.opencv_bilinear(frames, size, steps)
    if recipe.resize == "bilinear":
        return resize.torch_bilinear(frames, size)
    return resize.pillow(frames, size, recipe.resize.removesuffix("-antialias"))


def crop(frames: Tensor, recipe: Recipe) -> Tensor:
    """Cut the recipe's crops: (frames, 3, H, W) to (frames, crops, 3, crop_size, crop_size).

    To the centre, three crops add both ends of the long side, and five add the corners: top left, top right,
    bottom left, bottom right. Ten add each of the five mirrored. In torchvision's order the centre comes
    after the corners, and the second five are those of the mirrored frame.
    """
    size = recipe.crop_size
    bottom, right = frames.shape[2] - size, frames.shape[3] - size
    if recipe.centring == "round":
        top, left = round(bottom / 2), round(right / 2)
    else:
        top, left = bottom // 2, right // 2
    others = []
    if recipe.crops == 3:
        others = [(top, 0), (top, right)] if right >= bottom else [(0, left), (bottom, left)]
    elif recipe.crops >= 5:
        others = [(0, 0), (0, right), (bottom, 0), (bottom, right)]
    if recipe.crop_order == "torchvision":
        origins = [*others, (top, left)]
        mirrored_origins = [(y, right - x) for y, x in origins]
    else:
        origins = [(top, left), *others]
        mirrored_origins = origins
    if recipe.crops == 10:
        origins = origins + mirrored_origins
    crops = torch.stack([frames[:, :, y : y + size, x : x + size] for y, x in origins], dim=1)
    if recipe.crops == 10:
        crops[:, 5:] = crops[:, 5:].flip(-1)
    return crops


def assemble_clips(
    chunks: Iterable[Tensor], frame_numbers: np.ndarray, clips: np.ndarray
) -> Iterator[Tensor]:
    """Yield each clip as soon as its frames are there, in runs of (clips, crops, clip_frames, 3, S, S).

    `clips` is (clips, clip_frames). `chunks` are (frames, crops, 3, S, S), and together hold the sorted
    `frame_numbers`, or the first of them. Only the frames that unfinished clips need are held.
    """
    black = clips == BLACK
    # A frame's slot is its place among the frames that arrive. A black one waits for the last of them.
    slots = np.where(black, len(frame_numbers) - 1, np.searchsorted(frame_numbers, clips))
    # For each clip: how many frames it and all before it need, and the first that it or a later one needs.
    ready_after = np.maximum.accumulate(slots.max(axis=1)) + 1
    keep_from = np.minimum.accumulate(slots.min(axis=1)[::-1])[::-1]
    keep_from = np.append(keep_from, len(frame_numbers))
    clips_at_once = max(_FRAMES_AT_ONCE // clips.shape[1], 1)
    held = None
    first_held = done = 0
    for chunk in chunks:
        held = chunk if held is None or not len(held) else torch.cat([held, chunk])
        ready = int(np.searchsorted(ready_after, first_held + len(held), side="right"))
        for start in range(done, ready, clips_at_once):
            run = slice(start, min(start + clips_at_once, ready))
            picked = _pick(held, slots[run].ravel() - first_held, black[run].ravel())
            yield picked.unflatten(0, (-1, clips.shape[1])).transpose(1, 2)
        done = ready
        dropped = min(int(keep_from[done]) - first_held, len(held))
        held = held[dropped:]
        first_held += dropped


def _pick(frames: Tensor, positions: np.ndarray, black: np.ndarray) -> Tensor:
    if not black.any() and np.all(np.diff(positions) == 1):  # the usual case needs no copy
        return frames[positions[0] : positions[-1] + 1]
    picked = frames[torch.from_numpy(positions)]
    picked[torch.from_numpy(black)] = 0
    return picked


def distinct_crops(clips: Tensor, is_repeat: np.ndarray | None = None) -> tuple[Tensor, np.ndarray]:
    """Leave out the gate's repeats, and each crop that equals an earlier one of its clip, as a square's do.

    Maps (clips, crops, clip_frames, 3, S, S) to inputs (inputs, clip_frames, 3, S, S), and to the number of
    the input that stands for each crop, (clips * crops,), which is -1 for a repeat. On a GPU equal crops
    stay, as comparing would wait for it.
    """
    crops, crop_count = clips.flatten(0, 1), clips.shape[1]
    is_new = np.ones(len(crops), bool) if is_repeat is None else ~is_repeat.ravel()
    first_equal = np.arange(len(crops))
    if crop_count > 1 and clips.device.type == "cpu":
        for number in np.flatnonzero(is_new).tolist():
            earlier = (other for other in range(number - number % crop_count, number) if is_new[other])
            equal = (other for other in earlier if torch.equal(crops[other], crops[number]))
            first_equal[number] = next(equal, number)
    input_numbers = np.full(len(crops), -1)
    kept, input_numbers[is_new] = np.unique(first_equal[is_new], return_inverse=True)
    if len(kept) < len(crops):
        crops = crops[torch.from_numpy(kept)]
    return crops, input_numbers


def without_mean_clip(runs: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield all of a video's clips at once, as floats, less their mean."""
    if waiting := list(runs):
        clips = torch.cat(waiting).float()
        yield clips.sub_(clips.mean(dim=0))


def rebatched(tensors: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    """Join and cut tensors along their first axis into batches of `size`. Only the last may be short."""
    held: list[Tensor] = []
    for tensor in filter(len, tensors):
        held.append(tensor)
        if sum(map(len, held)) >= size:
            *whole, rest = torch.cat(held).split(size)
            yield from whole
            held = [rest]
    if held:
        yield held[0] if len(held) == 1 else torch.cat(held)
