"""Settling the labels whose meaning depends on the rest of their dataset or on `--normal`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..errors import InputError, some_of
from .labels import ANOMALY, NORMAL, anomaly_classes, class_key, flag_value, is_missing, is_number
from .video import Video, class_names

_JOINER = re.compile(r"\s*[/&]\s*|\s+and\s+", re.IGNORECASE)


def resolve_labels(
    videos: Sequence[Video], normal_keys: Collection[str], source: str, *, is_manifest: bool = False
) -> list[Video]:
    """Make the classes in `normal_keys` normal, 0 and 1 normal and `anomaly`, and `N/A` no label."""
    names = class_names(videos)
    has_normal = any(video.labels == () for video in videos)
    meanings = _flag_meanings(names, normal_keys, has_normal, is_manifest)
    keys = set(map(class_key, names))
    for name in names:
        parts = _JOINER.split(name)
        if class_key(name) in normal_keys:
            meanings[name] = [NORMAL]
        elif is_missing(name):
            meanings[name] = []
        elif len(parts) > 1 and keys.issuperset(map(class_key, parts)):  # but `hit and run` is one class
            meanings[name] = parts
    numbers = [name for name in names if is_number(name) and name not in meanings]
    if is_manifest and numbers and not has_normal and not normal_keys:
        raise InputError(
            f"{source}: the labels {some_of(numbers)} are numbers, and any could be the normal one; "
            "say which with --normal, or write the classes' names"
        )
    return [_relabelled(video, meanings, source) for video in videos]


def _flag_meanings(
    names: Sequence[str], normal_keys: Collection[str], has_normal: bool, is_manifest: bool
) -> dict[str, list[str]]:
    """What labels such as 0 and 1 or no and yes stand for; nothing if they are among other numbers."""
    flags = {name: value for name in names if (value := flag_value(name)) is not None}
    if any(is_number(name) and name not in flags for name in names):
        return {}
    # A folder named 1 may be a camera's, so outside a manifest only the pair is read as an answer.
    if not is_manifest and (has_normal or len(set(flags.values())) < 2):
        return {}
    normal_values = {value for name, value in flags.items() if class_key(name) in normal_keys} or {False}
    return {name: [NORMAL if value in normal_values else ANOMALY] for name, value in flags.items()}


def _relabelled(video: Video, meanings: dict[str, list[str]], source: str) -> Video:
    if not video.labels or meanings.keys().isdisjoint(video.labels):
        return video
    names = [new for name in video.labels for new in meanings.get(name, [name])]
    try:
        labels = anomaly_classes(names) if names else None
    except InputError:
        typed = "+".join(video.labels)
        raise InputError(f"{source}: {video.id} is '{typed}', both normal and anomalous; keep one") from None
    if labels == () and video.events:
        raise InputError(f"{source}: {video.id} is normal but has events; remove them or give it a class")
    kept = set(map(class_key, labels or ()))
    events = [
        event if class_key(event.label or "") in kept else replace(event, label=None)
        for event in video.events
    ]
    return replace(video, labels=labels, events=tuple(events))
