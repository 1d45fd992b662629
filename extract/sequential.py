"""The whole path from frames to features, one step after another.

`engine/` gives the same features for many files at once, with its stages overlapped.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data.datasets.area import WHOLE_FRAME, Area
from ..data.errors import InputError
from ..data.store.fingerprint import Fingerprint
from ..data.store.shard import VideoFeatures
from .extractor import FeatureExtractor
from .transforms.gate import Gate, fill_repeats
from .transforms.inputs import clip_runs
from .transforms.preprocess import distinct_crops, rebatched
from .transforms.sampling import pool, pool_motion, sample
from .video.source import FrameSource

NOT_FINITE = "its features are not finite; check the weights, or use --device cpu"
_NO_FILE = Fingerprint(size_bytes=0, modified_ns=0, sha256="")


def encode_frames(
    source: FrameSource, extractor: FeatureExtractor, video_id: str, area: Area = WHOLE_FRAME
) -> VideoFeatures:
    """Compute the features of an area of a source's frames, by the extractor's recipe."""
    recipe = extractor.recipe
    if source.sixteen_bit not in (None, recipe.sixteen_bit):
        raise InputError(f"{video_id}: has 16-bit frames; read them with sixteen_bit='{recipe.sixteen_bit}'")

    # Choose the frames of each snippet.
    sampled = sample(recipe, source.edge_seconds)

    # Decode those frames. Only a few are held at a time.
    decoded = source.decode(sampled.wanted.frame_numbers)
    chunks = (replace(chunk, pixels=chunk.pixels.to(extractor.device)) for chunk in decoded)

    # Keep their watched area, measure its motion, resize and crop it, and group the crops into clips.
    motion = sampled.wanted.unmeasured_motion()
    clips = clip_runs(chunks, sampled.wanted, area, recipe, motion)  # (snippets, crops, clip_frames, 3, S, S)

    # Encode each crop of each clip, unless the recipe has a gate and that finds it unchanged.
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
        motion=pool_motion(motion, recipe),
    )


def _encode_crops(clips: Iterable[Tensor], extractor: FeatureExtractor) -> np.ndarray:
    """Encode runs of clips in full batches, and equal crops of a clip once: (snippets, crops, dim)."""
    gate = Gate() if extractor.recipe.gate else None
    input_numbers = []  # for each run, the input that stands for each of its crops, or -1 for a repeat

    def inputs() -> Iterator[Tensor]:
        input_count = 0
        for run in clips:
            pixels, numbers = distinct_crops(run, gate.repeats(run) if gate else None)
            input_numbers.append(np.where(numbers < 0, -1, input_count + numbers).reshape(len(run), -1))
            input_count += len(pixels)
            yield pixels

    encoded = []
    for batch in rebatched(inputs(), extractor.batch_size):
        with torch.cuda.device_of(batch):
            encoded.append(extractor.encode(batch).cpu())
    all_numbers = np.concatenate(input_numbers)
    return torch.cat(encoded).numpy()[fill_repeats(all_numbers, all_numbers < 0)]
