"""The program that a decoder process runs: requests on standard input, replies on standard output.

Processes, because Python's lock caps decoder threads at a quarter of 16 cores' speed on small video,
and because a decoder that crashes or hangs then costs one video.
"""

import faulthandler
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from ....data.errors import InputError
from ..backends.decord import read_with_decord
from ..backends.pyav import PlanMismatchError, read_span
from ..colour.display import to_rgb
from ..container import open_video
from ..frame_batch import DeclinedError, DecodedFrames
from ..indexing.index import index_video
from .messages import READY_LINE, IndexRequest, Request, TagsRequest, UnexpectedError


def _replies(request: Request, pulse: Callable[[], None]) -> Iterable[object]:
    if isinstance(request, TagsRequest):
        with open_video(request.path) as (container, stream):
            return [stream.metadata | container.metadata]
    if isinstance(request, IndexRequest):
        if not request.path.is_dir():
            return [index_video(request.path, pulse)]
        from ..backends.images import index_images  # Pillow would add to every decoder's start-up

        return [index_images(request.path, request.fps, request.stretch, pulse)]
    span = request.span
    if span.images:
        from ..backends.images import read_images

        return read_images(span, span.images, pulse)
    if request.decoder == "decord":
        return read_with_decord(span)
    return read_span(span, partial(to_rgb, reformatter=VideoReformatter()), pulse=pulse)


def _answer(request: Request, pulse: Callable[[], None]) -> Iterator[object]:
    try:
        yield from _replies(request, pulse)
    except (InputError, DeclinedError, PlanMismatchError) as error:
        yield error
    except av.FFmpegError as error:  # first, as some of these are also an OSError or a MemoryError
        yield InputError(
            f"not a video that can be decoded ({error.strerror}), such as a playlist or an MP4 that was "
            "cut off before its index; replace or remove it"
        )
    except OSError as error:  # the disk's fault, perhaps in another file, such as a temporary one
        yield InputError(f"the decoder could not use a file ({error}); put that right and run again")
    except MemoryError:
        yield InputError("the decoder ran out of memory; free some and run again")
    except Exception:  # FFmpeg answers bad bytes only with its own errors, so this one is ours
        yield UnexpectedError(traceback.format_exc())
    else:
        yield StopIteration()


def serve(timeout_seconds: float) -> None:
    """Answer requests until standard input closes. Exit if one gives no sign of life for the time-out."""
    if sys.platform != "win32":
        os.nice(5)  # the threads that feed the GPU must not queue for a core behind the decoders
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not corrupt the replies
    replies.write(READY_LINE)
    replies.flush()

    armed_at = 0.0

    def arm() -> None:
        nonlocal armed_at
        armed_at = time.monotonic()
        faulthandler.dump_traceback_later(timeout_seconds, exit=True)

    def pulse() -> None:
        if time.monotonic() - armed_at > timeout_seconds / 100:  # arming starts a thread
            arm()

    def send(message: Any) -> None:
        faulthandler.cancel_dump_traceback_later()  # waiting for the reader is no hang
        if isinstance(message, DecodedFrames):
            # Pixels follow their shape unpickled, so that the reader can put them where it wants them.
            pickle.dump(replace(message, pixels=message.pixels.shape), replies)
            replies.write(np.ascontiguousarray(message.pixels).data)
        else:
            pickle.dump(message, replies)
        replies.flush()

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        arm()
        for message in _answer(pickle.load(sys.stdin.buffer), pulse):
            send(message)
            arm()
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    serve(float(sys.argv[1]))
