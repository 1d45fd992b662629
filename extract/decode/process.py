"""The parent's end of a decoder process."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ...data.errors import InputError
from ..stages import Stages
from .index import FrameIndex
from .messages import IndexRequest, ReadRequest
from .pictures import Pictures, Tally
from .spans import Span

if TYPE_CHECKING:
    from torch import Tensor

TIMEOUT_SECONDS = 120.0
"""How long a decoder may work without giving a sign of life."""
_PIPE_BYTES = 2**20


class DecoderProcess:
    """Serves one thread. Starts on first use, and again after a crash.

    A plain subprocess, unlike `multiprocessing`, neither imports torch nor runs the caller's script again.
    """

    def __init__(self, stages: Stages, device: str = "cpu") -> None:
        self._device = device
        self._process: Any = None
        stages.on_stop(self._interrupt)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def start(self) -> None:
        self._process = self._process or self._start()

    def index(self, path: Path, fps: float | None = None, stretch: bool = True) -> FrameIndex:
        """`fps` and `stretch` are a folder's frame rate, and whether its 16-bit images are stretched."""
        (index,) = self._ask(IndexRequest(path.absolute(), fps, stretch))
        return index

    def read(self, span: Span, decoder: str = "pyav") -> Iterator[Pictures["Tensor"] | Tally]:
        """Pixels are uint8 RGB (frames, 3, height, width) on the device. `decoder` may be `decord`."""
        return self._ask(ReadRequest(span, decoder))

    def _ask(self, request: IndexRequest | ReadRequest) -> Iterator[Any]:
        self.start()
        process = self._process
        answered = False
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            # Only our own child writes to this pipe: no pickle comes from a user's file.
            while not isinstance(message := pickle.load(process.stdout), Exception):
                yield self._with_pixels(message, process) if isinstance(message, Pictures) else message
            answered = True
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise InputError(
                f"the decoder crashed, or hung for {TIMEOUT_SECONDS:.0f} s (status {process.wait()}); "
                "re-encode the video and run again"
            ) from error
        finally:
            if not answered:
                self._stop()
        if not isinstance(message, StopIteration):
            raise message

    def _with_pixels(self, header: Pictures[Any], process: Any) -> Pictures["Tensor"]:
        import torch  # slow to import, and counting frames does without it

        pixels = torch.empty(header.pixels, dtype=torch.uint8, pin_memory=self._device != "cpu")
        if process.stdout.readinto(pixels.numpy().data) < pixels.numel():
            raise EOFError
        return replace(header, pixels=pixels.to(self._device, non_blocking=True).permute(0, 3, 1, 2))

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", str(TIMEOUT_SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is for the parent, which saves its work and then stops this
        )
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):  # a user's pipes have a quota; the usual size is only slower
                fcntl.fcntl(process.stdout.fileno(), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)  # type: ignore[union-attr]
        return process

    def _interrupt(self) -> None:
        """From another thread: make a pending request fail."""
        if process := self._process:
            process.kill()

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with contextlib.suppress(OSError):  # an unsent request cannot be flushed to a dead process
                process.stdin.close()
            process.stdout.close()
            process.wait()
