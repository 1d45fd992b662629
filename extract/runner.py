"""The staged runner: decode, preprocess, encode and the caller's writing all overlap.

    index -> spans -> decode -> pipe -> preprocess -> crops -> batch, encode -> results -> caller

Every queue is bounded, so memory holds a few frames per stage and the features of unfinished videos.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data.shard import VideoFeatures
from ..data.video import Video
from .decoding import Attempt, Crops, Decoded, DecodeStage, Failure, Request, require_decoder
from .encoder import Encoder
from .sampling import pool
from .stages import Channel, Stages, core_count


@dataclass(frozen=True)
class Progress:
    video: Video
    fraction: float


@dataclass(frozen=True, eq=False)
class _Encoded:
    owners: list[tuple[Attempt, int, int]]
    """Attempt, first position and count, for each run of rows."""
    features: Tensor  # (crops, dim) on the host, once `ready` has passed
    ready: torch.cuda.Event | None


@dataclass
class _Assembly:
    features: np.ndarray | None = None  # (rows * crops, dim)
    crop_count: int = 0
    decoded: Decoded | None = None


@contextmanager
def encode_videos(
    videos: Sequence[Video], encoder: Encoder, decoder: str = "auto"
) -> Iterator[Iterator[VideoFeatures | Failure | Progress]]:
    """Each video's features or failure, in the order they finish, with `Progress` in between.

    Leaving the `with` block stops every stage.
    """
    require_decoder(decoder, encoder.device)
    on_gpu = encoder.device.type == "cuda"
    # One batch per core, each on one thread, leaves no core waiting at a barrier for one that is decoding.
    encoder_count = 1 if on_gpu else min(torch.get_num_threads(), core_count())
    with Stages() as stages:
        crops, results = stages.channel(32 if on_gpu else 2), stages.channel(encoder_count + 2)
        decode = DecodeStage(stages, encoder.recipe, encoder.device, decoder, crops, results)
        decode.submit([Request(video) for video in videos], last=True)
        encoder.load()  # while the decoders start
        batches, turn = _batches(crops.take(), encoder.batch_size), threading.Lock()

        def encode() -> None:
            torch.set_num_threads(1)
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


def _batches(chunks: Iterable[Crops], batch_size: int) -> Iterator[list[Crops]]:
    """Full batches, whatever videos their crops come from; only the last may be short."""
    batch, room = [], batch_size
    for chunk in chunks:
        taken = 0
        while taken < len(chunk.pixels) and not chunk.attempt.dropped:
            piece = chunk.pixels[taken : taken + room]
            batch.append(Crops(chunk.attempt, chunk.position + taken, piece))
            taken, room = taken + len(piece), room - len(piece)
            if room == 0:
                yield batch
                batch, room = [], batch_size
    if batch:
        yield batch


def _encode(batch: list[Crops], encoder: Encoder, stream: torch.cuda.Stream | None) -> _Encoded:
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
    results: Channel[_Encoded | Decoded | Failure], video_count: int, encoder: Encoder
) -> Iterator[VideoFeatures | Failure | Progress]:
    recipe = encoder.recipe
    assemblies: dict[Attempt, _Assembly] = {}
    for result in results.take() if video_count else ():
        if isinstance(result, Failure):
            video_count -= 1
            yield result
        elif isinstance(result, Decoded):
            assemblies.setdefault(result.attempt, _Assembly()).decoded = result
        else:
            if result.ready is not None:
                result.ready.synchronize()
            rows = result.features.numpy()
            for attempt, position, count in result.owners:
                assembly = assemblies.setdefault(attempt, _Assembly())
                if assembly.features is None:
                    shape = len(attempt.sample.clips) * recipe.crops, rows.shape[1]
                    assembly.features = np.empty(shape, np.float32)
                assembly.features[position : position + count], rows = rows[:count], rows[count:]
                assembly.crop_count += count
                if not attempt.dropped:
                    yield Progress(
                        attempt.request.video,
                        assembly.crop_count / (len(attempt.sample.clips) * recipe.crops),
                    )
        for attempt, assembly in list(assemblies.items()):
            if attempt.dropped:
                del assemblies[attempt]
            elif assembly.decoded and assembly.crop_count == len(attempt.sample.clips) * recipe.crops:
                video_count -= 1
                del assemblies[attempt]
                assert assembly.features is not None
                yield _finished(assembly.features, assembly.decoded, encoder)
        if video_count == 0:
            return


def _finished(features: np.ndarray, decoded: Decoded, encoder: Encoder) -> VideoFeatures | Failure:
    attempt = decoded.attempt
    if not np.isfinite(features).all():
        return Failure(attempt.request, "its features are not finite; check the weights, or use --device cpu")
    rows = features.reshape(len(attempt.sample.clips), encoder.recipe.crops, -1)
    rows, timeline = pool(rows, decoded.timeline, encoder.recipe)
    return VideoFeatures(
        id=attempt.request.video.id,
        features=rows,
        timeline=timeline,
        decoder="+".join(sorted(attempt.decoders)),
        device=encoder.device.type,
        fingerprint=attempt.source.fingerprint,
        damage=decoded.damage,
    )
