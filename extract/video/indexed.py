"""Reading chosen frames of one indexed video through a decoder process, without the staged runner."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...data.errors import InputError
from .backends.pyav import PlanMismatchError
from .frame_batch import DeclinedError, DecodedFrames, DecodeSummary
from .indexing.index import FrameIndex
from .isolation.process import DecoderProcess
from .spans import plan_spans, whole_span

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

NumberedFrame = tuple[int, DecodedFrames["Tensor"]]
"""A frame's number, and that one frame as it is stored: uint8 RGB (1, 3, H, W)."""


class IndexedVideo:
    """A video's index, which is corrected whenever decoding proves it wrong."""

    def __init__(self, index: FrameIndex, decoder: str = "pyav") -> None:
        self.index, self.decoder = index, decoder
        self.damage: str | None = None
        if decoder == "decord" and index.decord_obstacle:
            self._hand_over(index.decord_obstacle)

    def count_frames(self, process: DecoderProcess) -> None:
        """Make the index's frame times exact. Where they are only a forecast, that takes a full decode."""
        if self.index.packets is None:
            (summary,) = process.read(whole_span(self.index, np.empty(0, int)))
            assert isinstance(summary, DecodeSummary)
            self.index, self.damage = replace(self.index, edge_seconds=summary.edge_seconds), summary.damage

    def frames(
        self, process: DecoderProcess, frame_numbers: np.ndarray
    ) -> Generator[NumberedFrame, None, None]:
        """Yield those frames of some rising numbers that the video has."""
        done = 0
        while True:
            try:
                with closing(self._decode(process, frame_numbers[done:])) as frames:
                    for frame in frames:
                        yield int(frame_numbers[done]), frame
                        done += 1
                return
            except (InputError, DeclinedError, PlanMismatchError) as error:
                if self.decoder != "pyav":
                    self._hand_over(error)
                elif isinstance(error, PlanMismatchError):
                    self.index = replace(self.index, packets=None)
                    self.count_frames(process)
                else:
                    raise

    def _decode(
        self, process: DecoderProcess, frame_numbers: np.ndarray
    ) -> Generator[DecodedFrames["Tensor"], None, None]:
        if self.index.can_seek:  # any other index may forecast too few frames
            frame_numbers = frame_numbers[frame_numbers < self.index.frame_count]
        if not len(frame_numbers):
            return
        for _, span in plan_spans(self.index, frame_numbers[:, None], share=0):
            with closing(process.read(replace(span, stop_early=True), self.decoder)) as items:
                for item in items:
                    if isinstance(item, DecodeSummary):
                        self.damage = self.damage or item.damage
                    else:
                        yield from (replace(item, pixels=frame) for frame in item.pixels.split(1))

    def _hand_over(self, reason: object) -> None:
        log_handover(self.index, self.decoder, reason)
        self.decoder = "pyav"


def log_handover(index: FrameIndex, decoder: str, reason: object) -> None:
    """Log why a video goes from another decoder to PyAV."""
    log.info("%s: not decoded by %s (%s); PyAV decodes it on the CPU", index.path, decoder, reason)


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Raise whatever is wrong with a video as an `InputError` that starts with its path."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; make it readable and run again") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
