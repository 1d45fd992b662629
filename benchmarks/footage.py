"""Generated H.264 footage with the bit rates of surveillance video."""

import shutil
from pathlib import Path

import av
import numpy as np
from PIL import Image

FPS = 30
_BIT_RATES = {240: 1_500_000, 1080: 5_000_000, 2160: 16_000_000}  # UCF-Crime averages about 1.8 Mbit/s
_PROFILES = {240: "baseline"}  # UCF-Crime's has no B-frames; a modern camera's "high" has them
_CLIP_FRAMES = 250  # one group of pictures at x264's default


def dataset(folder: Path, size: tuple[int, int], videos: int, frames: int) -> list[Path]:
    """Copies of one video, which repeats a short clip: encoding more would only make the benchmark wait."""
    clip = folder / f"clip-{size[1]}-{min(frames, _CLIP_FRAMES)}.mp4"
    paths = [folder / f"{size[1]}-{videos}x{frames}" / f"{number}.mp4" for number in range(videos)]
    if not paths[-1].exists():
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        if not clip.exists():
            _encode(clip, size, min(frames, _CLIP_FRAMES))
        if frames <= _CLIP_FRAMES:
            shutil.copy(clip, paths[0])
        else:
            _repeat(clip, paths[0], frames // _CLIP_FRAMES)
        for path in paths[1:]:
            path.hardlink_to(paths[0])
    return paths


def _encode(path: Path, size: tuple[int, int], frames: int) -> None:
    """A textured scene with sensor noise, across which a patch moves."""
    random = np.random.default_rng(0)
    width, height = size
    coarse = Image.fromarray(random.integers(30, 220, (30, 40, 3), np.uint8))
    scene = np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))
    noisy = [scene + random.integers(0, 12, (height, width, 1), np.uint8) for _ in range(7)]
    planes = [av.VideoFrame.from_ndarray(rgb, format="rgb24").to_ndarray(format="yuv420p") for rgb in noisy]
    with av.open(path, "w") as container:
        stream = container.add_stream(
            "h264", rate=FPS, options={"preset": "veryfast", "profile": _PROFILES.get(height, "high")}
        )
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.bit_rate = (
            width,
            height,
            _BIT_RATES[height],
        )
        stream.codec_context.thread_type = "FRAME"
        for number in range(frames):
            pixels = planes[number % len(planes)].copy()
            band = slice(height // 3, 2 * height // 3)
            pixels[band] = np.roll(pixels[band], number * width // 200, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="yuv420p")))
        container.mux(stream.encode())


def _repeat(clip: Path, path: Path, times: int) -> None:
    with av.open(path, "w") as target:
        for turn in range(times):
            with av.open(clip) as source:
                video = source.streams.video[0]
                if turn == 0:
                    stream = target.add_stream_from_template(video)
                shift = round(turn * _CLIP_FRAMES / FPS / video.time_base)
                for packet in source.demux(video):
                    if packet.size:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        target.mux(packet)
