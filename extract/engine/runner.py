"""The staged runner: decode, preprocess, encode and the caller's writing all overlap.

    index -> spans -> decode -> pipe -> preprocess -> crops -> batch, encode -> results -> caller

Every queue is bounded, so memory holds a few frames per stage and the features of unfinished videos.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from ...data.datasets.video import Video
from ...data.store.shard import VideoFeatures
from ..devices import make_current
from ..extractor import FeatureExtractor
from ..threads import Channel, Stages, core_count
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
class _Encoded:
    owners: list[tuple[Attempt, int, int]]
    """Attempt, first position and count, for each run of crops."""
    features: Tensor  # (crops, dim) on the host, once `ready` has passed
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


def _batches(chunks: Iterable[Crops], encoder: FeatureExtractor) -> Iterator[list[Crops]]:
    """Group crops into full batches, whatever videos they come from; only the last may be short."""
    batch, room = [], encoder.batch_size
    for chunk in chunks:
        taken = 0
        while taken < len(chunk.pixels) and not chunk.attempt.dropped:
            piece = chunk.pixels[taken : taken + room]
            batch.append(Crops(chunk.attempt, chunk.position + taken, piece))
            taken, room = taken + len(piece), room - len(piece)
            if room == 0:
                yield batch
                batch, room = [], encoder.batch_size
    if batch:
        yield batch


def _encode(batch: list[Crops], encoder: FeatureExtractor, stream: torch.cuda.Stream | None) -> _Encoded:
    owners = [(piece.attempt, piece.position, len(piece.pixels)) for piece in batch]
    pixels = torch.cat([piece.pixels for piece in batch])
    if stream is None:
        return _Encoded(owners, encoder.encode(pixels), None)
    stream.wait_stream(torch.cuda.default_stream(encoder.device))
    pixels.record_stream(stream)
    with torch.cuda.stream(stream):
        features = encoder.encode(pixels).to("cpu", non_blocking=True)
    return _Encoded(owners, features, stream.record_event(torch.cuda.Event(blocking=True)))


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
            for attempt, position, count in result.owners:
                if not attempt.dropped:
                    assembly_of(attempt).add(position, features[:count])
                    yield Progress(attempt.request.video, assemblies[attempt].fraction)
                features = features[count:]
        for attempt in [attempt for attempt, own in assemblies.items() if attempt.dropped or own.complete]:
            assembly = assemblies.pop(attempt)
            if not attempt.dropped:
                video_count -= 1
                yield assembly.result(encoder.device.type)
        if video_count == 0:
            return
