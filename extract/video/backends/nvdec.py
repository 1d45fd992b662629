"""Decoding on NVIDIA's video engines, straight into CUDA tensors."""

from collections.abc import Callable, Generator

import av
import torch
from av.codec.hwaccel import HWAccel
from torch import Tensor

from ..colour.display import is_plain
from ..colour.nv12 import nv12_to_rgb
from ..frame_batch import DeclinedError, DecodedFrames, DecodeSummary
from ..spans import Span
from .pyav import read_span

_FULL_RANGE = 2


def read_on_nvdec(
    span: Span, device: torch.device, pulse: Callable[[], None]
) -> Generator[DecodedFrames[Tensor] | DecodeSummary, None, None]:
    """Yield a span's frames as uint8 RGB (frames, 3, height, width) on `device`.

    Call this on the default stream: FFmpeg fills its frames there, asynchronously.
    """
    # FFmpeg cannot take over the primary context once torch has it, so it borrows this thread's current
    # one, which a thread has only after its first real CUDA operation.
    torch.cuda.set_device(device)
    torch.zeros(1, device=device)
    hwaccel = HWAccel(
        "cuda",
        device=str(device.index),
        allow_software_fallback=False,
        is_hw_owned=True,
        options={"primary_ctx": "0", "current_ctx": "1"},
    )
    try:
        yield from read_span(span, _to_rgb, hwaccel, pulse)
    except (av.FFmpegError, RuntimeError, OSError) as error:
        raise DeclinedError(getattr(error, "strerror", None) or str(error)) from error


def _to_rgb(frames: list[av.VideoFrame]) -> Tensor:
    first = frames[0]
    if first.format.name != "cuda" or first.sw_format is None or first.sw_format.name != "nv12":
        raise DeclinedError(f"it gave {(first.sw_format or first.format).name} frames")
    if not all(map(is_plain, frames)):
        raise DeclinedError("some frames are interlaced or HDR")
    # `from_dlpack(plane)` would pass a stream, which CUDA planes reject.
    luma, chroma = (
        torch.stack([torch.from_dlpack(frame.planes[plane].__dlpack__()) for frame in frames])
        for plane in (0, 1)
    )
    return nv12_to_rgb(luma, chroma, first.colorspace, first.color_range == _FULL_RANGE)
