"""Keeping the names of the sender's folders out of what a shared page shows."""

import os
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePath

from ...data.files.atomic import PathLike

# From where a path leaves the working folder to its last separator. In our messages, ":" or ";" ends a path.
_FOLDERS = re.compile(r"""(?<![^\s('"])(?:[A-Za-z]:|~|\.\.)?[/\\](?:(?![:;] ).)*[/\\]""")


def last_name(path: PathLike) -> str:
    """Return the name of a run or a file, without the folders above it."""
    return Path(os.path.abspath(path)).name  # noqa: PTH100 (`absolute` would keep a last `..`)


def without_folders(reason: str, video_id: str) -> str:
    """Shorten each path in a message about a video to its name, and drop the video's own from the front."""
    _, found, rest = reason.partition(f"{PurePath(video_id).name}: ")
    return _FOLDERS.sub("", rest if found else reason)


def shown_names(video_ids: Iterable[str]) -> dict[str, str]:
    """Name each video by its id. Ids that are full paths lose the folders that they all lie in."""
    names = {video_id: video_id for video_id in video_ids}
    full_paths = {video_id: PurePath(video_id) for video_id in names if PurePath(video_id).is_absolute()}
    levels = zip(*(path.parent.parts for path in full_paths.values()), strict=False)
    shared_count = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    for video_id, path in full_paths.items():
        names[video_id] = "/".join(path.parts[shared_count:])
    return names
