"""Which decoders a video's first attempt may use. Every later one uses PyAV on the CPU."""

from ..video.indexed import log_handover
from ..video.indexing.index import FrameIndex

# Below these, NVDEC's cost per frame and per opened file makes the CPU the faster (docs/speed.md).
_NVDEC_MIN_FRAME_PIXELS = 800_000
_NVDEC_MIN_FRAMES = 32


def choose_decoders(index: FrameIndex, asked_for: str, nvdec_runs: bool) -> tuple[str, ...]:
    """Return the decoders that may take a video's spans, given the `--decoder` that was asked for."""
    if asked_for == "decord":
        if index.decord_obstacle is None:
            return ("decord",)
        log_handover(index, "decord", index.decord_obstacle)
    if nvdec_runs and index.suits_nvdec:
        if asked_for == "nvdec":
            return ("nvdec",)
        if index.frame_pixels >= _NVDEC_MIN_FRAME_PIXELS and index.frame_count >= _NVDEC_MIN_FRAMES:
            return ("nvdec", "pyav")
    return ("pyav",)
