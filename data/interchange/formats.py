"""The published layouts: how their files are named and what each file holds."""

import io
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..datasets.matching import folder_and_stem, stem
from ..errors import InputError
from ..files.atomic import read_text
from ..files.foreign import map_array

STRIDE_FRAMES = 16
"""Every published per-snippet layout has a row for each 16 frames."""
SEGMENTS = 32
"""The customary number of rows in pooled features."""
CLIP_DIM = 512
VIDEO_FEATURES = "video-features"
STREAMS = ("rgb", "flow", "clip", "resnet", "timm", "r21d", "s3d")
"""What ends the names of v-iashin/video_features' files. The first two are I3D's."""


@dataclass(frozen=True)
class Layout:
    """How one project names its feature files, and what it expects in them."""

    name: str
    file_name: Callable[[str], str]
    """A video id as the start of its files' names."""
    suffix: str
    """The rest of a name. With `{crop}` in it, each crop has a file of its own."""
    pattern: str
    """The names that are read, which include the variants in circulation."""
    dtype: str = "float32"
    dim: int | None = None
    """As published; other sizes can be written and read."""
    crop_counts: tuple[int, ...] = ()
    """Those that the layout's own loader expects, if it minds."""
    stream: str | None = None
    """Which of a video's several kinds of features the files hold."""

    @property
    def file_per_crop(self) -> bool:
        """Whether each crop has a file of its own."""
        return "{crop}" in self.suffix

    @property
    def text(self) -> bool:
        """Whether the files are text, not `.npy`."""
        return self.suffix.endswith(".txt")

    def parse(self, file_name: str) -> tuple[str, int | None] | None:
        """Return the video name and the crop number in a file's name, if it is one of this layout's."""
        match = re.fullmatch(self.pattern, file_name, re.IGNORECASE)
        if not match:
            return None
        crop = match.groupdict().get("crop")
        return match["name"], None if crop is None else int(crop)


def is_xd_violence(video_id: str) -> bool:
    """Return whether a name ends in class codes as XD-Violence's do: `_label_A`, `_label_B2-G-0`."""
    return bool(re.search(r"_label_(A|[BG]\d?(-\w+)*)$", stem(video_id)))


def _vadclip_name(video_id: str) -> str:
    """VadCLIP keeps UCF-Crime in a folder for each class, and XD-Violence in one flat folder."""
    return stem(video_id) if is_xd_violence(video_id) else folder_and_stem(video_id)


def stream_layout(stream: str) -> Layout:
    """Return the layout of one of video_features' streams."""
    if stream not in STREAMS:
        raise InputError(f"unknown stream '{stream}'; use {', '.join(STREAMS)}")
    return Layout(VIDEO_FEATURES, stem, f"_{stream}.npy", rf"(?P<name>.+)_{stream}\.npy", stream=stream)


_PER_CROP = r"(?P<name>.+?)(?:__(?P<crop>\d{1,2}))?\.npy"
LAYOUTS = {
    layout.name: layout
    for layout in [
        Layout("npy", str, ".npy", r"(?P<name>.+)\.npy"),
        Layout("vadclip", _vadclip_name, "__{crop}.npy", _PER_CROP, "float16", CLIP_DIM),
        Layout("rtfm", stem, "_i3d.npy", r"(?P<name>.+)_i3d\.npy", dim=2048, crop_counts=(10,)),
        Layout("xd", stem, "__{crop}.npy", _PER_CROP, dim=1024, crop_counts=(5, 10)),
        Layout("sultani", stem, "_C.txt", r"(?P<name>.+?)(?:(?-i:_C))?\.txt", dim=4096),
        stream_layout("rgb"),
    ]
}


def layout_named(name: str) -> Layout:
    """Return a layout by its name, or refuse the name."""
    if name not in LAYOUTS:
        raise InputError(f"unknown layout '{name}'; use {', '.join(LAYOUTS)}")
    return LAYOUTS[name]


def array_content(array: np.ndarray, as_text: bool = False) -> bytes:
    """Return the bytes of a `.npy` file, or of Sultani's text."""
    content = io.BytesIO()
    if as_text:
        np.savetxt(content, array, fmt="%f", newline=" \n")  # the published lines end with a space
    else:
        np.save(content, np.ascontiguousarray(array))
    return content.getvalue()


def file_shape(path: Path, layout: Layout) -> tuple[int, ...]:
    """Return a file's two or three sizes, all above zero, without parsing its values."""
    shape: tuple[int, ...]
    if layout.text:
        lines = [line for line in read_text(path).splitlines() if line.strip()]
        shape = (len(lines), len(lines[0].split()) if lines else 0)
    else:
        shape = map_array(path).shape
    if layout.stream and shape == (0,):
        raise InputError(
            f"{path}: has no rows, as its video is shorter than one stack; use a smaller stack_size"
        )
    axis_counts = (2,) if layout.file_per_crop else (2, 3)
    if len(shape) not in axis_counts or 0 in shape:
        wanted = "(rows, dim)" if layout.file_per_crop or layout.text else "(rows, dim) or (rows, crops, dim)"
        raise InputError(f"{path}: its shape is {shape}; the {layout.name} layout holds {wanted}")
    return shape


def file_values(path: Path, layout: Layout) -> np.ndarray:
    """Read finite float32 values in the file's own shape."""
    with warnings.catch_warnings(action="ignore"):  # an overflow is reported below
        if layout.text:
            lines = read_text(path).splitlines()
            try:
                values = np.loadtxt(lines, np.float32, comments=None, ndmin=2)
            except ValueError as error:
                raise InputError(f"{path}: not rows of equally many numbers; download it again") from error
        else:
            values = np.array(map_array(path), np.float32)
    if bad_count := values.size - np.count_nonzero(np.isfinite(values)):
        raise InputError(
            f"{path}: {bad_count} of its values are NaN or infinite; compute or download it again"
        )
    return values
