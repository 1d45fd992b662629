"""The whole path from frames to features, one step after another.

`engine/` gives the same features for many files at once, with its stages overlapped.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from ..data.datasets.area import WHOLE_FRAME, Area
from ..data.errors import InputError
from ..data.store.fingerprint import Fingerprint
from ..data.store.shard import VideoFeatures
from .extractor import FeatureExtractor
from .transforms.preprocess import assemble_clips, distinct_crops, preprocess, rebatched, without_mean_clip
from .transforms.sampling import pool, sample
from .transforms.watching import watched
from .video.source import FrameSource
from .video.spans import frames_in

NOT_FINITE = "its features are not finite; check the weights, or use --device cpu"
_NO_FILE = Fingerprint(size_bytes=0, modified_ns=0, sha256="")


def encode_frames(
    source: FrameSource, extractor: FeatureExtractor, video_id: str, area: Area = WHOLE_FRAME
) -> VideoFeatures:
    """Compute the features of an area of a source's frames, by the extractor's recipe."""
    recipe = extractor.recipe
    if source.sixteen_bit not in (None, recipe.sixteen_bit):
        raise InputError(f"{video_id}: has 16-bit frames; read them with sixteen_bit='{recipe.sixteen_bit}'")

    # Choose the frames of each snippet's clip.
    sampled = sample(recipe, source.edge_seconds)
    frame_numbers = frames_in(sampled.clips)

    # Decode those frames, keep their watched area, and resize and crop it. Only a few are held at a time.
    def crops() -> Iterator[Tensor]:
        for frames in source.decode(frame_numbers):
            pixels = watched(frames.pixels.to(extractor.device), frames.geometry, area)
            yield preprocess(pixels, frames.geometry, recipe)

    # Group the frames into clips.
    clips = assemble_clips(crops(), frame_numbers, sampled.clips)  # (snippets, crops, clip_frames, 3, S, S)
    if recipe.subtract_mean_clip:
        clips = without_mean_clip(clips)

    # Encode each crop of each clip.
    features = _encode_crops(clips, extractor)  # (snippets, crops, dim)
    if not np.isfinite(features).all():
        raise InputError(f"{video_id}: {NOT_FINITE}")

    features, timeline = pool(features, sampled.timeline, recipe)
    return VideoFeatures(
        id=video_id,
        features=features,
        timeline=timeline,
        decoder=source.decoder,
        device=extractor.device.type,
        fingerprint=_NO_FILE,
        damage=source.damage,
        sixteen_bit=source.sixteen_bit is not None,
        spec=recipe,
        area=area,
    )


def _encode_crops(clips: Iterable[Tensor], extractor: FeatureExtractor) -> np.ndarray:
    """Encode runs of clips in full batches, and equal crops of a clip once: (snippets, crops, dim)."""
    input_numbers = []  # for each run, the input that stands for each of its crops

    def inputs() -> Iterator[Tensor]:
        input_count = 0
        for run in clips:
            pixels, numbers = distinct_crops(run)
            input_numbers.append(input_count + numbers.reshape(len(run), -1))
            input_count += len(pixels)
            yield pixels

    encoded = []
    for batch in rebatched(inputs(), extractor.batch_size):
        with torch.cuda.device_of(batch):
            encoded.append(extractor.encode(batch).cpu())
    return torch.cat(encoded).numpy()[np.concatenate(input_numbers)]
