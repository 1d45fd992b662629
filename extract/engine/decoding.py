"""The stages before the encoder: index each video, share its spans among decoders, retry what fails."""

import logging
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.store.fingerprint import Fingerprint
from ...data.timeline import Timeline
from ..devices import make_current
from ..recipe import Recipe
from ..threads import Channel, Stages, core_count
from ..transforms.augmentation import Augmentation
from ..transforms.preprocess import assemble_clips, preprocess, without_mean_clip
from ..transforms.sampling import Sample, sample
from ..video.backends.nvdec import read_on_nvdec
from ..video.backends.pyav import PlanMismatchError
from ..video.frame_batch import DeclinedError, DecodedFrames, DecodeSummary
from ..video.indexing.index import NO_SUCH_FILE, FrameIndex
from ..video.isolation.process import DecoderProcess
from ..video.isolation.watchdog import Watchdog
from ..video.probe import missing_prerequisite
from ..video.spans import Span, plan_spans
from .unfinished import Piece, Unfinished

log = logging.getLogger(__name__)

DECODERS = ("auto", "pyav", "decord", "nvdec")
_NVDEC_THREADS = 7  # an H100's engines
# Below these, NVDEC's cost per frame and per opened file makes the CPU the faster (docs/speed.md).
_NVDEC_MIN_FRAME_PIXELS = 800_000
_NVDEC_MIN_FRAMES = 32
_MAX_RETRIES = 3  # with PyAV on the CPU, then decoding every frame, then knowing the frames


@dataclass(frozen=True, eq=False)
class Source:
    """A video's content, and what is known of its frames."""

    fingerprint: Fingerprint
    index: FrameIndex


@dataclass(frozen=True, eq=False)
class Request:
    """All of a video's rows, or with an `augmentation`, one training sample of it."""

    video: Video
    augmentation: Augmentation | None = None
    known: Source | None = None
    """From an earlier request; it saves reading the whole file again."""
    unfinished: Unfinished | None = None


@dataclass(eq=False)
class Attempt:
    """One try at decoding a video. If a span fails, the whole try is dropped for a more careful one."""

    request: Request
    source: Source
    sample: Sample
    plan: str
    """Tells this try's rows from those of one that expects other frames, or decodes them another way."""
    earlier: list[Piece]
    """What an interrupted job has left."""
    rows: np.ndarray
    """The numbers of the other rows, which this try hands on."""
    clips: np.ndarray
    """(rows, clip_frames): their frames."""
    tries: int
    spans_left: int
    dropped: bool = False
    decoders: set[str] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class _Task:
    attempt: Attempt
    rows: slice
    span: Span
    on_nvdec: bool
    cpu_decoder: str | None


@dataclass(frozen=True, eq=False)
class Crops:
    """Consecutive encoder inputs of one video. Crop `c` of its row `r` has position `r * crops + c`."""

    attempt: Attempt
    position: int
    pixels: Tensor  # (inputs, clip_frames, 3, size, size)

    @property
    def request(self) -> Request:
        return self.attempt.request


@dataclass(frozen=True, eq=False)
class Decoded:
    """Every crop of the attempt has been handed on."""

    attempt: Attempt
    timeline: Timeline
    damage: str | None

    @property
    def request(self) -> Request:
        return self.attempt.request


@dataclass(frozen=True)
class Failure:
    request: Request
    reason: str

    @property
    def video(self) -> Video:
        return self.request.video

    def __str__(self) -> str:
        return f"{self.video.path}: {self.reason}"


def require_decoder(decoder: str, device: torch.device) -> None:
    if decoder not in DECODERS:
        raise InputError(f"unknown decoder '{decoder}'; use {', '.join(DECODERS)}")
    if reason := missing_prerequisite(decoder, device):
        raise InputError(f"--decoder {decoder} {reason}; use --decoder auto")


class DecodeStage:
    """Fills `crops`, and then puts one `Decoded` or `Failure` per request in `outcomes`.

    Each decoder has a thread that preprocesses its frames while it decodes the next ones.
    """

    def __init__(
        self,
        stages: Stages,
        recipe: Recipe,
        device: torch.device,
        decoder: str,
        crops: Channel,
        outcomes: Channel,
    ) -> None:
        self._stages, self._recipe, self._device, self._decoder = stages, recipe, device, decoder
        self._crops, self._outcomes = crops, outcomes
        self._waiting: Channel[Request] = stages.channel(sys.maxsize)
        self._unfinished, self._ending = 0, False
        self._lock = threading.Lock()
        self._watchdog = Watchdog(stages)
        cores = core_count()
        # A core takes several times as long over a span as NVDEC, or as the average.
        self._span_share = 1 / (4 * cores)
        self._tasks: Channel[_Task] = stages.channel(2 * cores + _NVDEC_THREADS)
        # Each thread that sets its own number of threads also sets that of every thread started later.
        stages.on_exit(torch.set_num_threads, torch.get_num_threads())
        stages.start("index", self._index, 1 + cores // 4)
        stages.start("pyav", self._decode_on_cpu, cores)
        if device.type == "cuda" and decoder in ("auto", "nvdec"):
            stages.start("nvdec", self._decode_on_nvdec, _NVDEC_THREADS)

    def submit(self, requests: Sequence[Request], *, last: bool = False) -> None:
        """Once the `last` requests are done, `crops` is closed."""
        with self._lock:
            self._unfinished += len(requests)
            self._ending = last
        self._waiting.extend(requests)
        if last:
            self._waiting.close()

    def _index(self) -> None:
        with DecoderProcess(self._stages) as process:
            for request in self._waiting.take():
                try:
                    source = _source(request, process, self._recipe)
                except OSError as error:
                    self._finish(Failure(request, f"{error.strerror}; make it readable and run again"))
                except InputError as error:
                    self._finish(Failure(request, str(error)))
                else:
                    self._attempt(request, source, tries=0)

    def _first_choice(self, index: FrameIndex) -> tuple[bool, str | None]:
        """Whether NVDEC may take the video's spans, and which CPU decoder may."""
        if self._decoder == "decord":
            if index.decord_obstacle is None:
                return False, "decord"
            _log_handover(index, "decord", index.decord_obstacle)
        if not index.suits_nvdec or self._watchdog.tripped:
            return False, "pyav"
        if self._decoder == "nvdec":
            return True, None
        pays = index.frame_pixels >= _NVDEC_MIN_FRAME_PIXELS and len(index.edge_seconds) > _NVDEC_MIN_FRAMES
        return pays, "pyav"

    def _attempt(self, request: Request, source: Source, tries: int) -> None:
        recipe = self._recipe
        planned = sample(recipe, source.index.edge_seconds)
        clips = request.augmentation.clips(planned, recipe) if request.augmentation else planned.clips
        plan = f"{zlib.crc32(clips.tobytes()):08x}{'s' if source.index.packets else 'w'}"
        earlier = list(request.unfinished.pieces(source.fingerprint, plan)) if request.unfinished else []
        wanted = np.ones(len(clips), bool)
        for piece in earlier:
            wanted[piece.rows] = False
        wanted[-1] = True  # a try has at least one span
        clips = clips[wanted]
        share = 1 if recipe.subtract_mean_clip else self._span_share  # that mean needs a video in one piece
        spans = plan_spans(source.index, clips, share, len(self._waiting))
        attempt = Attempt(
            request,
            source,
            planned,
            plan,
            earlier,
            np.flatnonzero(wanted),
            clips,
            tries,
            spans_left=len(spans),
        )
        on_nvdec, cpu_decoder = (False, "pyav") if tries else self._first_choice(source.index)
        for rows, span in spans:
            if self._device.type == "cuda" and recipe.clip_frames > 1 and recipe.crops == 1:
                # Every frame is wanted, and launching kernels is the cost.
                span = replace(span, chunk_frames=128)
            self._tasks.put(_Task(attempt, rows, span, on_nvdec, cpu_decoder), wait=not tries)

    def _decode_on_cpu(self) -> None:
        torch.set_num_threads(1)
        make_current(self._device)
        with DecoderProcess(self._stages, str(self._device)) as process:
            if self._device.type == "cuda":  # a GPU would be kept waiting; a CPU has the network to load
                process.start()
            for task in self._tasks.take(lambda task: task.cpu_decoder is not None):
                assert task.cpu_decoder
                self._decode(task, task.cpu_decoder, process.read(task.span, task.cpu_decoder))

    def _decode_on_nvdec(self) -> None:
        for task in self._tasks.take(lambda task: task.on_nvdec):
            self._decode(task, "nvdec", self._watchdog.watch(partial(read_on_nvdec, task.span, self._device)))

    def _decode(
        self, task: _Task, decoder: str, items: Iterator[DecodedFrames[Tensor] | DecodeSummary]
    ) -> None:
        attempt, index = task.attempt, task.attempt.source.index
        if attempt.dropped:
            return
        attempt.decoders.add(decoder)
        try:
            summary = self._hand_on(task, items)
        except (InputError, DeclinedError, PlanMismatchError) as error:
            if decoder != "pyav":
                if not attempt.dropped:
                    _log_handover(index, decoder, error)
                self._drop(attempt, index)
            elif isinstance(error, PlanMismatchError):
                self._drop(attempt, replace(index, packets=None))
            else:
                self._drop(attempt, str(error))
            return
        with self._lock:
            attempt.spans_left -= 1
            if attempt.spans_left:
                return
        found = attempt.sample if index.packets else sample(self._recipe, summary.edge_seconds)
        # An augmentation may move a clip up to the last frame, so for it the count itself has to be right.
        miscounted = attempt.request.augmentation and len(summary.edge_seconds) != len(index.edge_seconds)
        if np.array_equal(found.clips, attempt.sample.clips) and not miscounted:
            self._finish(Decoded(attempt, found.timeline, summary.damage))
        else:  # the packets forecast other frames than a full decode found
            self._drop(attempt, replace(index, edge_seconds=summary.edge_seconds))

    def _hand_on(self, task: _Task, items: Iterator[DecodedFrames[Tensor] | DecodeSummary]) -> DecodeSummary:
        summary = DecodeSummary(task.attempt.source.index.edge_seconds)
        augmentation = task.attempt.request.augmentation
        prepare = augmentation.preprocess if augmentation else preprocess

        def frames() -> Iterator[Tensor]:
            nonlocal summary
            for item in items:
                if isinstance(item, DecodeSummary):
                    summary = item
                else:
                    yield prepare(item.pixels, item.geometry, self._recipe)

        runs = assemble_clips(frames(), task.span.frame_numbers, task.attempt.clips[task.rows])
        position = task.rows.start * (1 if augmentation else self._recipe.crops)
        for run in without_mean_clip(runs) if self._recipe.subtract_mean_clip else runs:
            pixels = run.flatten(0, 1)
            self._crops.put(Crops(task.attempt, position, pixels))
            position += len(pixels)
        return summary

    def _drop(self, attempt: Attempt, sequel: FrameIndex | str) -> None:
        """Try again with PyAV on the CPU and another index, or fail with a reason."""
        with self._lock:
            if attempt.dropped:
                return
            attempt.dropped = True
        request = attempt.request
        if isinstance(sequel, str):
            self._finish(Failure(request, sequel))
        elif attempt.tries == _MAX_RETRIES:
            self._finish(Failure(request, "it changes while being read; run again once it is complete"))
        else:
            self._attempt(request, replace(attempt.source, index=sequel), attempt.tries + 1)

    def _finish(self, outcome: Decoded | Failure) -> None:
        self._outcomes.put(outcome)
        with self._lock:
            self._unfinished -= 1
            if self._unfinished == 0 and self._ending:
                self._tasks.close(discard=True)
                self._crops.close()


def _log_handover(index: FrameIndex, decoder: str, reason: object) -> None:
    log.info("%s: not decoded by %s (%s); PyAV decodes it on the CPU", index.path, decoder, reason)


def _source(request: Request, process: DecoderProcess, recipe: Recipe) -> Source:
    path = request.video.path
    if not (path.is_file() or path.is_dir()):
        raise InputError(NO_SUCH_FILE)
    if request.known and request.known.fingerprint.matches(path):
        return request.known
    stretch = recipe.sixteen_bit == "stretch"
    return Source(Fingerprint.of(path), process.index(path, request.video.fps, stretch))
