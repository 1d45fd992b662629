"""The staged runner: decode, preprocess, encode and the caller's writing all overlap.

    plan -> spans -> decode -> pictures -> preprocess -> crops -> batch, encode -> results -> caller

Every queue is bounded, so memory holds a few frames per stage and the features of unfinished videos.
"""

import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..data.shard import VideoFeatures
from ..data.video import Video
from .decoding import Attempt, Decoded, DecodeStage, Failure, require_decoder
from .encoder import Encoder
from .hardware import core_count
from .preprocess import preprocess
from .stages import Channel, Stages


@dataclass(frozen=True)
class Progress:
    video: Video
    fraction: float


@dataclass(frozen=True, eq=False)
class _Crops:
    """Consecutive crops of one video. Crop `c` of snippet `s` has position `s * crops + c`."""

    attempt: Attempt
    position: int
    pixels: Tensor  # (crops, 3, size, size) uint8


@dataclass(frozen=True, eq=False)
class _Encoded:
    owners: list[tuple[Attempt, int, int]]
    """Attempt, first position and count, for each run of rows."""
    features: Tensor  # (crops, dim) on the host, once `ready` has passed
    ready: torch.cuda.Event | None


@dataclass
class _Assembly:
    parts: dict[int, np.ndarray] = field(default_factory=dict)
    crop_count: int = 0
    decoded: Decoded | None = None


def encode_videos(
    videos: Sequence[Video], encoder: Encoder, decoder: str = "auto"
) -> Generator[VideoFeatures | Failure | Progress, None, None]:
    """Each video's features or failure, in the order they finish, with `Progress` in between."""
    require_decoder(decoder, encoder.device)
    if not videos:
        return
    on_gpu = encoder.device.type == "cuda"
    torch_threads = torch.get_num_threads()
    # One batch per core, each on one thread, leaves no core waiting at a barrier for one that is decoding.
    encoder_count = 1 if on_gpu else min(torch_threads, core_count())
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch_threads)
        stages = stack.enter_context(Stages())
        results = stages.channel(encoder_count + 2)
        crops = stages.channel(16 if on_gpu else 2)
        decode = DecodeStage(stages, videos, encoder.recipe.stride_frames, encoder.device, decoder, results)
        encoder.load()  # while the decoders start

        def prepare() -> None:
            torch.set_num_threads(1)
            for attempt, pictures in decode.pictures.take():
                pixels = preprocess(pictures.pixels, pictures.geometry, encoder.recipe)
                crops.put(_Crops(attempt, pictures.first_snippet * pixels.shape[1], pixels.flatten(0, 1)))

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

        stages.start("preprocess", prepare, 1 + encoder_count // 8, then=crops.close)
        stages.start("encode", encode, encoder_count)
        yield from _assemble(results, len(videos), encoder)


def _batches(chunks: Iterable[_Crops], batch_size: int) -> Iterator[list[_Crops]]:
    """Full batches, whatever videos their crops come from; only the last may be short."""
    batch, room = [], batch_size
    for chunk in chunks:
        taken = 0
        while taken < len(chunk.pixels) and not chunk.attempt.dropped:
            piece = chunk.pixels[taken : taken + room]
            batch.append(_Crops(chunk.attempt, chunk.position + taken, piece))
            taken, room = taken + len(piece), room - len(piece)
            if room == 0:
                yield batch
                batch, room = [], batch_size
    if batch:
        yield batch


def _encode(batch: list[_Crops], encoder: Encoder, stream: torch.cuda.Stream | None) -> _Encoded:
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
    for result in results.take():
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
                assembly.parts[position], rows = rows[:count].copy(), rows[count:]
                assembly.crop_count += count
                frames_done = assembly.crop_count / recipe.crops * recipe.stride_frames
                if not attempt.dropped:
                    yield Progress(attempt.video, min(frames_done / max(attempt.plan.packet_count, 1), 1))
        for attempt, assembly in list(assemblies.items()):
            if attempt.dropped:
                del assemblies[attempt]
            elif assembly.decoded and assembly.crop_count == len(assembly.decoded.timeline) * recipe.crops:
                video_count -= 1
                yield _joined(assemblies.pop(attempt).parts, assembly.decoded, encoder)
        if video_count == 0:
            return


def _joined(parts: dict[int, np.ndarray], decoded: Decoded, encoder: Encoder) -> VideoFeatures | Failure:
    attempt = decoded.attempt
    features = np.concatenate([parts.pop(position) for position in sorted(parts)])
    if not np.isfinite(features).all():
        return Failure(attempt.video, "its features are not finite; check the weights, or use --device cpu")
    return VideoFeatures(
        id=attempt.video.id,
        features=features.reshape(len(decoded.timeline), encoder.recipe.crops, -1),
        timeline=decoded.timeline,
        decoder="+".join(sorted(attempt.decoders)),
        device=encoder.device.type,
        fingerprint=attempt.fingerprint,
        damage=decoded.damage,
    )
