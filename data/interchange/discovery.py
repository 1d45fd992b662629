"""Finding each video's feature files, and the layout that their names follow."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..datasets.matching import match_names
from ..errors import InputError, some_of
from ..files.walking import files_below
from .formats import LAYOUTS, STREAMS, Layout, stream_layout

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    """The feature files that were found for a dataset's videos."""

    layout: Layout
    files: dict[str, dict[int, Path]]
    """Each video's files by crop number; a file that holds every crop is under 0."""
    unmatched: dict[str, str]
    """Why each other video has none."""

    @property
    def paths(self) -> set[Path]:
        """Every video's files."""
        return {path for own in self.files.values() for path in own.values()}


def find_files(folder: Path, video_ids: Sequence[str], layout: Layout | None, stream: str | None) -> Found:
    """Find each video's files, in `layout` or else in the one that serves most videos.

    The names of `xd` and `vadclip` files are alike, so both are found as `xd`.
    Without a `stream`, video_features' files are those of `rgb`, or else of the only stream that is there.
    """
    paths = {path.relative_to(folder).as_posix(): path for path in files_below(folder)}
    layouts = [layout] if layout else [each for each in LAYOUTS.values() if each.name != "vadclip"]
    if stream:
        layouts = [stream_layout(stream)]
    options = [_matched(paths, video_ids, each) for each in layouts]
    if not stream and any(option.layout.stream and not option.files for option in options):
        options += [_matched(paths, video_ids, stream_layout(other)) for other in STREAMS[1:]]
    most = max(len(option.files) for option in options)
    if not most:
        example, reason = next(iter(options[0].unmatched.items()))
        held = f"it holds {some_of(paths)}" if paths else "it is empty"
        form = f" in the {layout.name} layout" if layout else ""
        if stream:
            form = f" of the {stream} stream"
        raise InputError(f"{folder}: no features{form} for any video ({held}): {example} {reason}")
    best = [option for option in options if len(option.files) == most]
    streams = [option.layout.stream for option in options if option.layout.stream and option.files]
    if best[0].layout.stream and len(streams) > 1:
        raise InputError(f"{folder}: holds the streams {' and '.join(streams)}; choose one with --stream")
    # A centre crop's file without a number also passes for a plain file.
    best = [option for option in best if not any(option.paths < other.paths for other in best)]
    if len(best) > 1:
        names = " and ".join(option.layout.name for option in best).replace("xd", "xd (or vadclip)")
        raise InputError(f"{folder}: holds features in the layouts {names}; choose one with --layout")
    return best[0]


def _matched(paths: Mapping[str, Path], video_ids: Sequence[str], layout: Layout) -> Found:
    groups: dict[str, dict[int | None, Path]] = {}
    for file_name, path in paths.items():
        if parsed := layout.parse(file_name):
            name, crop = parsed
            # `v_C.txt` and `v.txt` may both be there; the published name counts.
            if crop not in groups.setdefault(name, {}) or file_name.endswith(layout.suffix):
                groups[name][crop] = path
    numbered = {}
    for name, group in groups.items():
        files = {crop: path for crop, path in group.items() if crop is not None}
        if None in group and (files or not layout.file_per_crop):
            files.setdefault(0, group[None])
        if files:
            numbered[name] = files
    names, unmatched = match_names(video_ids, numbered)
    return Found(layout, {video_id: numbered[name] for video_id, name in names.items()}, unmatched)


def usual_crop_files(found: Found) -> list[int]:
    """Return the crop numbers that most videos have files for; of equally common sets, the largest."""
    counts = Counter(tuple(sorted(files)) for files in found.files.values())
    usual = max(counts, key=lambda crops: (counts[crops], len(crops)))
    if richer := [video_id for video_id, files in found.files.items() if set(files) > set(usual)]:
        log.warning("%s: only the crops that most videos have are imported, %s", some_of(richer), list(usual))
    return list(usual)
