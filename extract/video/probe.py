"""Which decoders work on this machine."""

import importlib.util
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch

from ...data.errors import InputError
from ..threads import Stages
from .backends.nvdec import read_on_nvdec
from .backends.pyav import PlanMismatchError
from .frame_batch import DeclinedError, DecodedFrames, DecodeSummary
from .isolation.process import DecoderProcess
from .isolation.watchdog import Watchdog
from .spans import plan_spans

DECODERS = ("auto", "pyav", "decord", "nvdec")
_SIDE_PIXELS = 256  # above NVDEC's minimum
_GREYS = (40, 120, 200)


def require_decoder(decoder: str, device: torch.device, choices: Sequence[str] = DECODERS) -> None:
    """Refuse a decoder that is unknown, or that plainly cannot run here."""
    if decoder not in choices:
        raise InputError(f"unknown decoder '{decoder}'; use {', '.join(choices)}")
    if reason := missing_prerequisite(decoder, device):
        raise InputError(f"--decoder {decoder} {reason}; use --decoder {choices[0]}")


def missing_prerequisite(decoder: str, device: torch.device) -> str | None:
    """Say what a decoder lacks, as far as shows without decoding, in words that follow its name."""
    if decoder == "nvdec" and device.type != "cuda":
        return f"needs a CUDA device, not {device}"
    if decoder == "decord" and not importlib.util.find_spec("decord"):
        return "needs the decord package (`pip install decord`; it has wheels for x86-64 only)"
    return None


def probe_decoders(device: torch.device) -> dict[str, str | None]:
    """Try each decoder on a small H.264 video. Return what went wrong with it, or None."""
    with tempfile.TemporaryDirectory() as folder, Stages() as stages, DecoderProcess(stages) as process:
        path = _write_greys(Path(folder, "probe.mp4"))

        def problem(decoder: str) -> str | None:
            try:
                ((_, span),) = plan_spans(process.index(path), np.arange(len(_GREYS))[:, None], share=1)
                items: Iterator[DecodedFrames[torch.Tensor] | DecodeSummary]
                if decoder == "nvdec":
                    items = Watchdog(stages).watch(partial(read_on_nvdec, span, device))
                else:
                    items = process.read(span, decoder)
                pixels = torch.cat([item.pixels for item in items if isinstance(item, DecodedFrames)])
            except (InputError, DeclinedError, PlanMismatchError) as error:
                return f"failed: {error}"
            error_levels = pixels.float().mean(dim=(1, 2, 3)).cpu() - torch.tensor(_GREYS)
            return None if error_levels.abs().max() < 4 else "gave wrong pixels"

        return {
            name: missing_prerequisite(name, device) or problem(name) for name in ("pyav", "decord", "nvdec")
        }


def _write_greys(path: Path) -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate=25, options={"bf": "0"})
        stream.codec_context.width = stream.codec_context.height = _SIDE_PIXELS
        for grey in _GREYS:
            pixels = np.full((_SIDE_PIXELS, _SIDE_PIXELS, 3), grey, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path
