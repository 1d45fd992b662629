"""The staged runner: decode, preprocess, encode and the caller's writing all overlap.

    index -> spans -> decode -> pipe -> preprocess -> crops -> batch, encode -> results -> caller

Every queue is bounded, so memory holds a few frames per stage and the features of unfinished videos.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ...data.datasets.video import Video
from ...data.store.shard import VideoFeatures
from ..devices import make_current
from ..extractor import FeatureExtractor
from ..threads import Channel, Stages, core_count
from ..transforms.preprocess import distinct_crops
from ..video.probe import require_decoder
from .assembly import Assembly
from .decoding import DecodeStage
from .messages import Attempt, Crops, Decoded, Failure, Request
from .unfinished import Unfinished


@dataclass(frozen=True)
class Progress:
    """The share of a video that has been encoded."""

    video: Video
    fraction: float


@dataclass(frozen=True, eq=False)
class _Owner:
    """The crops of one attempt that a batch gives features to. Equal crops share an input."""

    attempt: Attempt
    positions: np.ndarray  # (crops,) in the attempt
    input_numbers: np.ndarray  # (crops,) in the batch


@dataclass(frozen=True, eq=False)
class _Batch:
    owners: list[_Owner] = field(default_factory=list)
    pieces: list[Tensor] = field(default_factory=list)  # each (inputs, clip_frames, 3, S, S)


@dataclass(frozen=True, eq=False)
class _Encoded:
    owners: list[_Owner]
    features: Tensor  # (inputs, dim) on the host, once `ready` has passed
    ready: torch.cuda.Event | None


@contextmanager
def encode_videos(
    videos: Sequence[Video],
    encoder: FeatureExtractor,
    decoder: str = "auto",
    unfinished: Unfinished | None = None,
) -> Iterator[Iterator[VideoFeatures | Failure | Progress]]:
    """Yield each video's features or failure, in the order they finish, with `Progress` in between.

    Leaving the `with` block stops every stage. Long videos keep their progress in `unfinished`.
    """
    require_decoder(decoder, encoder.device)
    on_gpu = encoder.device.type == "cuda"
    # One batch per core, each on one thread, leaves no core waiting at a barrier for one that is decoding.
    encoder_count = 1 if on_gpu else min(torch.get_num_threads(), core_count())
    with Stages() as stages:
        crops = stages.channel(32 if on_gpu else 2)
        results = stages.channel(encoder_count + 2)
        decode = DecodeStage(stages, encoder.recipe, encoder.device, decoder, crops, results)
        if encoder.recipe.subtract_mean_clip:  # that mean needs a video in one piece
            unfinished = None
        decode.submit([Request(video, unfinished=unfinished) for video in videos], last=True)
        encoder.load()  # while the decoders start
        batches = _batches(crops.take(), encoder)
        turn = threading.Lock()  # a generator serves one thread at a time

        def encode() -> None:
            torch.set_num_threads(1)
            make_current(encoder.device)
            # On its own stream, the encoder does not hold up the decoders, which use the default one.
            stream = torch.cuda.Stream(encoder.device) if on_gpu else None
            while True:
                with turn:
                    batch = next(batches, None)
                if batch is None:
                    return
                results.put(_encode(batch, encoder, stream))

        stages.start("encode", encode, encoder_count)
        yield _assemble(results, len(videos), encoder)


def _batches(chunks: Iterable[Crops], encoder: FeatureExtractor) -> Iterator[_Batch]:
    """Group crops into full batches, whatever videos they come from; only the last may be short."""
    batch, size, filled = _Batch(), encoder.batch_size, 0
    for chunk in chunks:
        clips = chunk.pixels.unflatten(0, (-1, encoder.recipe.crops))
        inputs, input_numbers = distinct_crops(clips, chunk.is_repeat)
        taken = 0
        while taken < len(inputs) and not chunk.attempt.dropped:
            piece = inputs[taken : taken + size - filled]
            served = np.flatnonzero((input_numbers >= taken) & (input_numbers < taken + len(piece)))
            in_batch = input_numbers[served] - taken + filled
            batch.owners.append(_Owner(chunk.attempt, chunk.position + served, in_batch))
            batch.pieces.append(piece)
            taken += len(piece)
            filled += len(piece)
            if filled == size:
                yield batch
                batch, size, filled = _Batch(), encoder.batch_size, 0
    if filled:
        yield batch


def _encode(batch: _Batch, encoder: FeatureExtractor, stream: torch.cuda.Stream | None) -> _Encoded:
    pixels = torch.cat(batch.pieces)
    if stream is None:
        return _Encoded(batch.owners, encoder.encode(pixels), None)
    stream.wait_stream(torch.cuda.default_stream(encoder.device))
    pixels.record_stream(stream)
    with torch.cuda.stream(stream):
        features = encoder.encode(pixels).to("cpu", non_blocking=True)
    return _Encoded(batch.owners, features, stream.record_event(torch.cuda.Event(blocking=True)))


def _assemble(
    results: Channel[_Encoded | Decoded | Failure], video_count: int, encoder: FeatureExtractor
) -> Iterator[VideoFeatures | Failure | Progress]:
    """Sort encoded batches out by video, and yield each video as soon as it is complete."""
    if video_count == 0:
        return
    assemblies: dict[Attempt, Assembly] = {}

    def assembly_of(attempt: Attempt) -> Assembly:
        if attempt not in assemblies:
            assemblies[attempt] = Assembly(attempt, encoder.recipe)
        return assemblies[attempt]

    for result in results.take():
        if isinstance(result, Failure):
            video_count -= 1
            yield result
        elif isinstance(result, Decoded):
            assembly_of(result.attempt).decoded = result
        else:
            if result.ready is not None:
                result.ready.synchronize()
            features = result.features.numpy()
            for owner in result.owners:
                if not owner.attempt.dropped:
                    assembly = assembly_of(owner.attempt)
                    assembly.add(owner.positions, features[owner.input_numbers])
                    yield Progress(owner.attempt.request.video, assembly.fraction)
        for attempt in [attempt for attempt, own in assemblies.items() if attempt.dropped or own.complete]:
            assembly = assemblies.pop(attempt)
            if not attempt.dropped:
                video_count -= 1
                yield assembly.result(encoder.device.type)
        if video_count == 0:
            return
