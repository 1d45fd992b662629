"""The program that a decoder process runs: requests on standard input, replies on standard output.

Processes, because Python's lock caps decoder threads at a quarter of 16 cores' speed on small video,
and because a decoder that crashes or hangs then costs one video.
"""

import faulthandler
import os
import pickle
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from ...data.errors import InputError
from .index import index_video
from .pictures import Pictures
from .reader import PlanMismatchError, read_span
from .spans import Span


def _answer(request: Span | Path) -> Iterator[object]:
    reformatter = VideoReformatter()

    def to_rgb(frames: list[av.VideoFrame]) -> np.ndarray:
        return np.stack([reformatter.reformat(f, format="rgb24", threads=1).to_ndarray() for f in frames])

    try:
        if not isinstance(request, Span):
            yield (yield from index_video(request))
        elif request.path.is_dir():
            from .images import read_images  # Pillow would add to every decoder's start-up

            yield from read_images(request)
        else:
            yield from read_span(request, to_rgb)
    except (InputError, PlanMismatchError) as error:
        yield error
    except av.FFmpegError as error:
        yield InputError(f"not a video that can be decoded ({error.strerror}); replace or remove it")
    except Exception as error:  # whatever one odd file provokes must not stop the others
        yield InputError(f"cannot be decoded ({type(error).__name__}: {error}); replace or remove it")
    else:
        yield StopIteration()


def serve(timeout_seconds: float) -> None:
    if sys.platform != "win32":
        os.nice(5)  # the threads that feed the GPU must not queue for a core behind the decoders
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not corrupt the replies

    def send(message: Any) -> None:
        faulthandler.cancel_dump_traceback_later()  # waiting for the reader is no hang
        if isinstance(message, Pictures):
            # Pixels follow their shape unpickled, so that the reader can put them where it wants them.
            pickle.dump(replace(message, pixels=message.pixels.shape), replies)
            replies.write(np.ascontiguousarray(message.pixels).data)
        else:
            pickle.dump(message, replies)
        replies.flush()

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        faulthandler.dump_traceback_later(timeout_seconds, exit=True)
        for message in _answer(pickle.load(sys.stdin.buffer)):
            send(message)
            faulthandler.dump_traceback_later(timeout_seconds, exit=True)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    serve(float(sys.argv[1]))
