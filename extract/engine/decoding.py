"""The threads before the encoder: some index videos and plan tasks, and the others decode and preprocess."""

import sys
import threading
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from ...data.errors import InputError
from ..devices import make_current
from ..recipe import Recipe
from ..threads import Channel, Stages, core_count
from ..transforms.inputs import PLAIN_RESIZERS, Resizers
from ..video.backends.nvdec import read_on_nvdec
from ..video.backends.pyav import PlanMismatchError
from ..video.frame_batch import DeclinedError, DecodedFrames, DecodeSummary
from ..video.isolation.process import DecoderProcess
from ..video.isolation.watchdog import Watchdog
from .batching import Batched
from .decoder_choice import choose_decoders
from .messages import Attempt, Decoded, Failure, Request, Source, Task
from .planning import find_source, plan_attempt, plan_tasks
from .preprocessing import preprocess_task
from .retrying import after_error, after_last_span

_NVDEC_THREADS = 7  # an H100's engines
_BATCHING_DEVICES = ("cuda",)  # on a CPU, each thread resizes on a core of its own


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
        self._cores = core_count()
        self._resizers = PLAIN_RESIZERS
        if device.type in _BATCHING_DEVICES:
            self._resizers = Resizers(Batched(PLAIN_RESIZERS.crops), Batched(PLAIN_RESIZERS.thumbnails))
        self._waiting: Channel[Request] = stages.channel(sys.maxsize)
        self._tasks: Channel[Task] = stages.channel(2 * self._cores + _NVDEC_THREADS)
        self._requests_left = 0
        self._all_submitted = False
        self._lock = threading.Lock()
        self._watchdog = Watchdog(stages)
        self._has_nvdec = device.type == "cuda" and decoder in ("auto", "nvdec")
        # Each thread that sets its own number of threads also sets that of every thread started later.
        stages.on_exit(torch.set_num_threads, torch.get_num_threads())
        stages.start("index", self._index, 1 + self._cores // 4)
        stages.start("pyav", self._decode_on_cpu, self._cores)
        if self._has_nvdec:
            stages.start("nvdec", self._decode_on_nvdec, _NVDEC_THREADS)

    def submit(self, requests: Sequence[Request], *, last: bool = False) -> None:
        """Queue requests. Once the `last` ones are done, `crops` is closed."""
        with self._lock:
            self._requests_left += len(requests)
            self._all_submitted = last
        self._waiting.extend(requests)
        if last:
            self._waiting.close()

    def _index(self) -> None:
        with DecoderProcess(self._stages) as process:
            for request in self._waiting.take():
                try:
                    source = find_source(request, process, self._recipe)
                except OSError as error:
                    self._finish(Failure(request, f"{error.strerror}; make it readable and run again"))
                except InputError as error:
                    self._finish(Failure(request, str(error)))
                else:
                    nvdec_runs = self._has_nvdec and not self._watchdog.tripped
                    decoders = choose_decoders(source.index, self._decoder, nvdec_runs)
                    self._start(plan_attempt(request, source, self._recipe, tries=0), decoders)

    def _start(self, attempt: Attempt, decoders: tuple[str, ...]) -> None:
        tasks = plan_tasks(
            attempt, decoders, self._recipe, self._device, cores=self._cores, videos_after=len(self._waiting)
        )
        attempt.spans_left = len(tasks)
        for task in tasks:
            self._tasks.put(task, wait=attempt.tries == 0)  # a retry comes from a thread that takes tasks

    def _decode_on_cpu(self) -> None:
        torch.set_num_threads(1)
        make_current(self._device)
        with DecoderProcess(self._stages, str(self._device)) as process:
            if self._device.type == "cuda":  # a GPU would be kept waiting; a CPU has the network to load
                process.start()
            for task in self._tasks.take(lambda task: task.decoders != ("nvdec",)):
                decoder = "decord" if "decord" in task.decoders else "pyav"
                self._decode(task, decoder, process.read(task.span, decoder))

    def _decode_on_nvdec(self) -> None:
        for task in self._tasks.take(lambda task: "nvdec" in task.decoders):
            self._decode(task, "nvdec", self._watchdog.watch(partial(read_on_nvdec, task.span, self._device)))

    def _decode(
        self, task: Task, decoder: str, items: Iterator[DecodedFrames[Tensor] | DecodeSummary]
    ) -> None:
        attempt = task.attempt
        if attempt.dropped:
            return
        attempt.decoders.add(decoder)
        try:
            summary = preprocess_task(task, items, self._recipe, self._resizers, self._crops.put)
        except (InputError, DeclinedError, PlanMismatchError) as error:
            with self._lock:
                is_first_error = not attempt.dropped
                attempt.dropped = True
            if is_first_error:
                self._settle(attempt, after_error(attempt, decoder, error))
            return
        with self._lock:
            attempt.spans_left -= 1
            is_last_span = attempt.spans_left == 0
        if is_last_span:
            self._settle(attempt, after_last_span(attempt, summary, self._recipe))

    def _settle(self, attempt: Attempt, verdict: Decoded | Failure | Source) -> None:
        """Finish the attempt's request, or try again from a corrected source."""
        attempt.dropped = not isinstance(verdict, Decoded)
        if isinstance(verdict, Source):
            self._start(plan_attempt(attempt.request, verdict, self._recipe, attempt.tries + 1), ("pyav",))
        else:
            self._finish(verdict)

    def _finish(self, outcome: Decoded | Failure) -> None:
        self._outcomes.put(outcome)
        with self._lock:
            self._requests_left -= 1
            if self._requests_left == 0 and self._all_submitted:
                self._tasks.close(discard=True)
                self._crops.close()
