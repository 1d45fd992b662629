"""The parent's end of a decoder process."""

import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ....data.errors import InputError
from ...threads import Stages
from ..frame_batch import DecodedFrames, DecodeSummary
from ..indexing.index import FrameIndex
from ..spans import Span
from .messages import READY_LINE, IndexRequest, ReadRequest, Request, TagsRequest, UnexpectedError

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 120.0
"""How long a decoder may work without giving a sign of life."""
_PIPE_BYTES = 2**20
_EXIT_SECONDS = 5.0
_SHOWN_OUTPUT_BYTES = 16_000


class DecoderStartError(RuntimeError):
    """No decoder can run here, whatever the video."""


def start_worker(module: str, stderr: Any, *arguments: str) -> subprocess.Popen[bytes]:
    """Run one of our modules in a child process, with pipes for its standard input and output."""
    own = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1", "no_proxy": "*"}
    process = subprocess.Popen(
        [sys.executable, "-P", "-X", "faulthandler", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env={**os.environ, **own},
        process_group=0,  # Ctrl-C is for the parent, which saves its work and then stops this
    )
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # a user's pipes have a quota; the usual size is only slower
            fcntl.fcntl(process.stdout.fileno(), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)  # type: ignore[union-attr]
    return process


class DecoderProcess:
    """A child process that decodes for one thread. It starts on first use, and again after a crash.

    A plain subprocess, unlike `multiprocessing`, neither imports torch nor runs the caller's script again.
    """

    def __init__(self, stages: Stages | None = None, device: str = "cpu") -> None:
        self._device = device
        self._process: Any = None
        self._stderr: Any = None
        self._ready = self._interrupted = False
        self._logged_tracebacks: set[str] = set()
        if stages:
            stages.on_stop(self._interrupt)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the process, unless it is running."""
        try:
            self._process = self._process or self._start()
        except OSError as error:
            raise DecoderStartError(f"a decoder process could not start: {error}") from error

    def index(self, path: Path, fps: float | None = None, stretch: bool = True) -> FrameIndex:
        """Index a file, or a folder at the rate `fps`, whose 16-bit images it may `stretch`."""
        (index,) = self._ask(IndexRequest(path.absolute(), fps, stretch))
        return index

    def tags(self, path: Path) -> dict[str, str]:
        """Read the tags of a file and of its video stream."""
        (tags,) = self._ask(TagsRequest(path.absolute()))
        return tags

    def read(
        self, span: Span, decoder: str = "pyav"
    ) -> Generator[DecodedFrames["Tensor"] | DecodeSummary, None, None]:
        """Decode a span with `pyav` or `decord`, to uint8 RGB (frames, 3, height, width) on the device."""
        return self._ask(ReadRequest(span, decoder))

    def _ask(self, request: Request) -> Generator[Any, None, None]:
        self.start()
        process = self._process
        answered = False
        try:
            self._ready = self._ready or any(line.endswith(READY_LINE) for line in process.stdout)
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            # Only our own child writes to this pipe: no pickle comes from a user's file.
            while not isinstance(message := pickle.load(process.stdout), Exception):
                yield self._with_pixels(message, process) if isinstance(message, DecodedFrames) else message
            answered = True
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise self._cause_of_death(process) from error
        finally:
            if not answered and process is self._process:
                self.close()
        if isinstance(message, UnexpectedError):
            raise self._own_fault(str(message))
        if not isinstance(message, StopIteration):
            raise message

    def _own_fault(self, traceback: str) -> InputError:
        """Log the traceback. Only this video fails, as the others may well not meet the fault."""
        traceback = traceback.strip()
        if traceback not in self._logged_tracebacks:
            self._logged_tracebacks.add(traceback)
            log.error("a decoder process failed:\n%s", traceback)
        return InputError(
            f"a fault in lasvad or its installation, not in the video ({traceback.splitlines()[-1]}); "
            "please report it with the traceback that was logged"
        )

    def _cause_of_death(self, process: subprocess.Popen[bytes]) -> Exception:
        """Find out why the process stopped answering."""
        try:
            status = process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return self._own_fault("The decoder is alive, but its reply could not be read")
        if self._interrupted:
            return InputError("the job was stopped; run again")
        size_bytes = self._stderr.seek(0, os.SEEK_END)
        self._stderr.seek(max(size_bytes - _SHOWN_OUTPUT_BYTES, 0))
        output = self._stderr.read().decode(errors="replace")
        if sys.platform != "win32" and status == -signal.SIGKILL:
            return InputError("the decoder was killed, perhaps for want of memory; run again")
        if not self._ready and status >= 0:
            return DecoderStartError(f"a decoder process could not start (status {status}):\n{output}")
        if not self._ready:
            return self._own_fault(f"{output}\nthe decoder crashed while starting, with status {status}")
        if status == 1 and "Traceback (most recent call last)" in output:
            return self._own_fault(output)
        if status == 1:  # that of the worker's time-out
            return InputError(
                f"the decoder hung for {TIMEOUT_SECONDS:.0f} s; re-encode the video and run again"
            )
        return InputError(f"the decoder crashed (status {status}); re-encode the video and run again")

    def _with_pixels(self, header: DecodedFrames[Any], process: Any) -> DecodedFrames["Tensor"]:
        import torch  # slow to import, and counting frames does without it

        pixels = torch.empty(header.pixels, dtype=torch.uint8, pin_memory=self._device != "cpu")
        if process.stdout.readinto(pixels.numpy().data) < pixels.numel():
            raise EOFError
        return replace(header, pixels=pixels.to(self._device, non_blocking=True).permute(0, 3, 1, 2))

    def _start(self) -> subprocess.Popen[bytes]:
        self._ready = False
        # Not a pipe, which would fill up and block the decoder, as it is read only after a crash.
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        return start_worker(f"{__package__}.worker", self._stderr, str(TIMEOUT_SECONDS))

    def _interrupt(self) -> None:
        """Make a pending request fail, from another thread."""
        self._interrupted = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        """End the process. The next request would start another."""
        if process := self._process:
            self._process = None
            process.kill()
            with contextlib.suppress(OSError):  # an unsent request cannot be flushed to a dead process
                process.stdin.close()
            process.stdout.close()
            process.wait()
            self._stderr.close()
