"""Generated videos whose frames show their own number, and a plain way to read them back."""

import os
from fractions import Fraction

import av
import numpy as np
import torch
from torch.nn import functional

from lasvad.data import Video
from lasvad.extract import load_recipe
from lasvad.extract.engine.messages import Failure
from lasvad.extract.engine.runner import Progress, encode_videos

BITS = 12


def numbered_frame(number, width=96, height=64):
    """The top half is a 4 by 3 grid of the number's bits; the bottom is a texture that moves with it."""
    y, x = np.mgrid[:height, :width]
    frame = np.stack([(x * 5 + number * 7) % 256, (y * 9 + x) % 256, (x * y // 8 + number) % 256], axis=-1)
    bit = (y * 6 // height) * 4 + x * 4 // width
    frame[: height // 2] = (number >> bit[: height // 2, :, None] & 1) * 255
    return frame.astype(np.uint8)


def shown_numbers(pixels):
    """The numbers of frames (N, 3, H, W), whole and upright."""
    cells = functional.adaptive_avg_pool2d(torch.as_tensor(pixels).float().mean(dim=1), (6, 4))
    return ((cells[:, :3].flatten(1) > 128) * 2 ** torch.arange(BITS)).sum(dim=1).tolist()


def write_video(
    path,
    frames=40,
    *,
    size=(64, 64),
    codec="libx264",
    pix_fmt="yuv420p",
    fps=25,
    pts=None,
    options=None,
    tag=None,
):
    """`frames` is a count, RGB arrays or frames. `pts` is in milliseconds. `tag(stream)` labels it."""
    if isinstance(frames, int):
        frames = [numbered_frame(number, *size) for number in range(frames)]
    if not isinstance(frames[0], av.VideoFrame):
        frames = [av.VideoFrame.from_ndarray(np.ascontiguousarray(each), format="rgb24") for each in frames]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w") as container:
        # x265's default quality varies between runs, and now and then leaves a bit of a frame's number stale.
        x265_options = {"x265-params": "log-level=none", "qp": "4"}
        options = (x265_options if codec == "libx265" else {}) | (options or {})
        stream = container.add_stream(codec, rate=fps, options=options)
        stream.codec_context.height, stream.codec_context.width = frames[0].height, frames[0].width
        stream.codec_context.pix_fmt = pix_fmt
        time_base = stream.codec_context.time_base = Fraction(1, fps if pts is None else 1000)
        if tag:
            tag(stream)
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base = number if pts is None else pts[number], time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if codec == "libsvtav1":  # as root it makes the caller real-time, which starves every other process
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def plain_decode(path):
    """Every frame as uint8 (frames, 3, H, W)."""
    with av.open(f"file:{path}") as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)


class PixelEncoder:
    """Stands in for a network: a crop's features are its pixels, so tests see what the runner fed it."""

    def __init__(self, size=64, device="cpu", batch_size=4, **recipe):
        self.recipe = load_recipe({"short_side": size, "crop_size": size, **recipe})
        self.device = torch.device(device)
        self.batch_size = batch_size
        self.batches = []

    def load(self):
        pass

    def continuing(self, stored):
        return self

    def encode(self, crops):
        self.batches.append(len(crops))
        return crops.flatten(1).float()


def run(paths, encoder=None, decoder="auto"):
    """Each path's `VideoFeatures` or `Failure`."""
    videos = [Video(str(number), path) for number, path in enumerate(paths)]
    with encode_videos(videos, encoder or PixelEncoder(), decoder) as events:
        results = [event for event in events if not isinstance(event, Progress)]
    return sorted(results, key=lambda r: int(r.video.id if isinstance(r, Failure) else r.id))


def pixels_of(result, size=64):
    """The first crop of each snippet, (snippets, 3, size, size)."""
    return torch.from_numpy(result.features[:, 0]).reshape(-1, 3, size, size).byte()


def remux(source, target, *, shift_frames=0, before=None, options=None):
    """Copies the video packets, `shift_frames` later. `before(container)` may add streams ahead of theirs.

    It returns a function that writes their content.
    """
    with av.open(source) as reader, av.open(target, "w", options=options or {}) as writer:
        fill = before(writer) if before else lambda: None
        stream = writer.add_stream_from_template(reader.streams.video[0])
        fill()
        for packet in (packet for packet in reader.demux(video=0) if packet.size):
            shift = round(shift_frames / 25 / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
            writer.mux(packet)
    return target


def add_silence(container):
    """A second of it; for `remux`."""
    stream = container.add_stream("aac", rate=48000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 48000), np.float32), format="fltp", layout="mono")
    frame.sample_rate, frame.pts = 48000, 0
    return lambda: container.mux([*stream.encode(frame), *stream.encode()])


def tagged(**tags):
    """For `write_video`: sets attributes of the codec, such as `colorspace`."""

    def tag(stream):
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)

    return tag


def turned(turns, mirrored=False):
    """For `write_video`: tells players to turn the frames."""
    return lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored)
