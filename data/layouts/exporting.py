"""`export`: a store as files that other programs read."""

import logging
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..files import PathLike, output_paths
from ..foreign import write_new
from ..progress import tracked
from ..shard import VideoFeatures
from ..store import Store
from .formats import SEGMENTS, STRIDE_FRAMES, Layout, file_content, layout_named
from .sampling import Sampling

log = logging.getLogger(__name__)


def export(
    store: PathLike, output: PathLike, *, layout: str = "npy", overwrite: bool = False, progress: bool = True
) -> list[Path]:
    """Write each video's features below `output`, crops in the store's order, and return the paths.

    `layout` is `npy`, which gives `<id>.npy` as float32 (snippets, crops, dim), or `vadclip`, `rtfm`, `xd`
    or `sultani`. A file that is already there with other content is replaced only with `overwrite`.
    """
    form = layout_named(layout)
    source = Store(store)
    _require_fit(source, form)
    paths = _paths(source, Path(output), form)
    _warn_of_departures(source, form)
    for video_id in tracked(paths, "export", progress):
        for path, array in zip(paths[video_id], _arrays(source[video_id], form), strict=True):
            write_new(path, file_content(array, form), overwrite)
    return [path for own in paths.values() for path in own]


def _require_fit(store: Store, layout: Layout) -> None:
    if not layout.text:
        return
    if store.crops > 1:
        raise InputError(
            f"{store.path}: has {store.crops} crops, but the {layout.name} layout holds one; "
            "extract with the sultani recipe, or use another layout"
        )
    for entry in store.entries.values():
        if entry.snippet_count != SEGMENTS:
            raise InputError(
                f"{store.path}: {entry.id} has {entry.snippet_count} rows, but the {layout.name} layout "
                f"holds {SEGMENTS} segments; extract with the sultani recipe, or use another layout"
            )


def _paths(store: Store, folder: Path, layout: Layout) -> dict[str, list[Path]]:
    owners: dict[str, str] = {}
    for video_id in store:
        name = layout.file_name(video_id)
        if owners.setdefault(name, video_id) != video_id:
            raise InputError(
                f"{store.path}: {owners[name]} and {video_id} would both be named {name} in the "
                f"{layout.name} layout; rename one, or use the npy layout"
            )
    crops = range(store.crops if layout.file_per_crop else 1)
    by_crop = [output_paths(folder, owners, layout.suffix.format(crop=crop)) for crop in crops]
    return {video_id: [paths[name] for paths in by_crop] for name, video_id in owners.items()}


def _warn_of_departures(store: Store, layout: Layout) -> None:
    """Such files are sound, and useful to someone who is trying a new encoder in another project's code."""
    if layout.dim is None:
        return
    departures = []
    if store.dim != layout.dim:
        departures.append(f"{layout.dim} values a row, not {store.dim}")
    if layout.crop_counts and store.crops not in layout.crop_counts:
        departures.append(f"{' or '.join(map(str, layout.crop_counts))} crops, not {store.crops}")
    per_snippet = Sampling(stride_frames=STRIDE_FRAMES)
    entries = store.entries.values()
    if not layout.text and not all(
        per_snippet.fits(each.snippet_count, each.frame_count) for each in entries
    ):
        departures.append(f"a row for every {STRIDE_FRAMES} frames")
    if departures:
        log.warning("%s: code for the %s layout expects %s", store.path, layout.name, "; ".join(departures))


def _arrays(video: VideoFeatures, layout: Layout) -> list[np.ndarray]:
    """What each of the video's files holds."""
    largest = np.abs(video.features).max()
    if largest > np.finfo(layout.dtype).max:
        raise InputError(
            f"{video.id}: the value {largest:g} is too large for the {layout.name} layout's {layout.dtype}; "
            "use another layout"
        )
    features = video.features.astype(layout.dtype, copy=False)
    return list(features.swapaxes(0, 1)) if layout.file_per_crop or layout.text else [features]
