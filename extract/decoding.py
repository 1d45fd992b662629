"""The decode stage: plans each video, shares its spans among the decoders, and retries what fails."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..data.errors import InputError
from ..data.fingerprint import Fingerprint
from ..data.timeline import Timeline
from ..data.video import Video
from .decode.nvdec import NvdecError, read_on_nvdec
from .decode.pictures import Pictures, Tally
from .decode.plan import NO_SUCH_FILE, Plan, Span
from .decode.process import DecoderProcess
from .decode.reader import PlanMismatchError
from .hardware import core_count
from .stages import Channel, Stages

log = logging.getLogger(__name__)

DECODERS = ("auto", "pyav", "nvdec")
_NVDEC_THREADS = 7  # an H100's engines
# Below these, NVDEC's cost per frame and per opened file makes the CPU the faster (docs/speed.md).
_NVDEC_MIN_FRAME_PIXELS = 800_000
_NVDEC_MIN_PACKETS = 32


@dataclass(eq=False)
class Attempt:
    """One try at decoding a video. If a span fails, the whole try is dropped for a more careful one."""

    video: Video
    fingerprint: Fingerprint
    plan: Plan
    on_nvdec: bool
    on_cpu: bool
    dropped: bool = False
    spans_done: int = 0
    decoders: set[str] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class Decoded:
    """Every picture of the attempt has been handed on."""

    attempt: Attempt
    timeline: Timeline
    damage: str | None


@dataclass(frozen=True)
class Failure:
    video: Video
    reason: str


def require_decoder(decoder: str, device: torch.device) -> None:
    if decoder not in DECODERS:
        raise InputError(f"unknown decoder '{decoder}'; use {', '.join(DECODERS)}")
    if decoder == "nvdec" and device.type != "cuda":
        raise InputError(f"--decoder nvdec needs a CUDA device, not {device}; use --decoder auto")


class DecodeStage:
    """Fills `pictures`, closing it at the end, and puts one `Decoded` or `Failure` per video in `outcomes`."""

    def __init__(
        self,
        stages: Stages,
        videos: Sequence[Video],
        stride_frames: int,
        device: torch.device,
        decoder: str,
        outcomes: Channel,
    ) -> None:
        self._stages, self._stride_frames, self._device, self._decoder = (
            stages,
            stride_frames,
            device,
            decoder,
        )
        self._outcomes = outcomes
        self._waiting = iter(videos)
        self._unfinished = len(videos)
        self._lock = threading.Lock()
        cores = core_count()
        self._spans: Channel[tuple[Attempt, Span]] = stages.channel(2 * cores + _NVDEC_THREADS)
        self.pictures: Channel[tuple[Attempt, Pictures[Tensor]]] = stages.channel(max(2, cores // 2))
        stages.start("plan", self._plan, min(len(videos), max(1, cores // 2)))
        stages.start("pyav", self._decode_on_cpu, cores)
        if device.type == "cuda" and decoder != "pyav":
            stages.start("nvdec", self._decode_on_nvdec, _NVDEC_THREADS)

    def _plan(self) -> None:
        with DecoderProcess(self._device, self._stages) as process:
            for video in self._waiting:
                try:
                    if not (video.path.is_file() or video.path.is_dir()):
                        raise InputError(NO_SUCH_FILE)
                    fingerprint = Fingerprint.of(video.path)
                    plan = process.plan(video.path, self._stride_frames)
                except OSError as error:
                    self._finish(Failure(video, f"{error.strerror}; make it readable and run again"))
                except InputError as error:
                    self._finish(Failure(video, str(error)))
                else:
                    forced = self._decoder == "nvdec"
                    pays = (
                        plan.frame_pixels >= _NVDEC_MIN_FRAME_PIXELS
                        and plan.packet_count >= _NVDEC_MIN_PACKETS
                    )
                    on_nvdec = plan.suits_nvdec and (forced or pays)
                    self._submit(Attempt(video, fingerprint, plan, on_nvdec, not (on_nvdec and forced)), True)

    def _submit(self, attempt: Attempt, wait: bool) -> None:
        for span in attempt.plan.spans:
            self._spans.put((attempt, span), wait=wait)

    def _decode_on_cpu(self) -> None:
        with DecoderProcess(self._device, self._stages) as process:
            for attempt, span in self._spans.take(lambda task: task[0].on_cpu):
                self._decode(attempt, span, "pyav", process.read)

    def _decode_on_nvdec(self) -> None:
        for attempt, span in self._spans.take(lambda task: task[0].on_nvdec):
            self._decode(attempt, span, "nvdec", lambda span: read_on_nvdec(span, self._device))

    def _decode(
        self, attempt: Attempt, span: Span, decoder: str, read: Callable[[Span], Iterator[Pictures | Tally]]
    ) -> None:
        if attempt.dropped:
            return
        tally = None if attempt.plan.edge_seconds is None else Tally(attempt.plan.edge_seconds)
        try:
            for item in read(span):
                if isinstance(item, Tally):
                    tally = item
                else:
                    self.pictures.put((attempt, item))
        except (InputError, NvdecError, PlanMismatchError) as error:
            self._retry(attempt, decoder, error)
            return
        with self._lock:
            attempt.decoders.add(decoder)
            attempt.spans_done += 1
            complete = attempt.spans_done == len(attempt.plan.spans)
        if complete:
            assert tally is not None
            timeline = Timeline.strided(tally.edge_seconds, self._stride_frames)
            self._finish(Decoded(attempt, timeline, tally.damage))

    def _retry(self, attempt: Attempt, decoder: str, error: Exception) -> None:
        """After NVDEC comes the CPU, and after the plan's shortcuts a decode of every frame."""
        with self._lock:
            if attempt.dropped:
                return
            attempt.dropped = True
        plan = attempt.plan
        if decoder == "nvdec":
            log.info(
                "%s: NVDEC failed (%s); decoding on the CPU", attempt.video.path, error.__cause__ or error
            )
        elif isinstance(error, PlanMismatchError):
            plan = replace(plan, spans=[Span(plan.spans[0].path, self._stride_frames)], edge_seconds=None)
        else:
            self._finish(Failure(attempt.video, str(error)))
            return
        self._submit(Attempt(attempt.video, attempt.fingerprint, plan, on_nvdec=False, on_cpu=True), False)

    def _finish(self, outcome: Decoded | Failure) -> None:
        self._outcomes.put(outcome)
        with self._lock:
            self._unfinished -= 1
            if self._unfinished == 0:
                self._spans.close(discard=True)
                self.pictures.close()
