"""Dealing a site's videos into folds, so that each can be scored by a model that has not seen it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from ...data.datasets.splits import cross_validation_folds
from ...data.datasets.video import Video
from ...data.errors import InputError


@dataclass(frozen=True)
class Folds:
    """The fold of each training video, by id."""

    count: int
    of_video: dict[str, int]
    holds_out_incidents: bool
    """Whether the incidents lie in several folds, so that what is learnt from them can be checked."""
    cuts_normal_videos: bool = False
    """Whether they are so few that each is cut into a piece for every fold."""

    def pieces(self, video: Video, snippet_count: int) -> list[tuple[slice, int | None]]:
        """List a video's snippets with their folds. One that is never trained on is in none."""
        if video.labels or video.id not in self.of_video or not self.cuts_normal_videos:
            return [(slice(0, snippet_count), self.of_video.get(video.id))]
        parts = enumerate(even_parts(snippet_count, self.count))
        return [(rows, fold) for fold, rows in parts if rows.start < rows.stop]


def even_parts(snippet_count: int, part_count: int) -> list[slice]:
    """Cut a video's snippets into parts of nearly one length. With too few snippets, some are empty."""
    edges = [number * snippet_count // part_count for number in range(part_count + 1)]
    return [slice(start, end) for start, end in pairwise(edges)]


def grouped_folds(videos: Sequence[Video], most: int, seed: int) -> list[list[Video]]:
    """Deal whole groups into as many folds as they allow, each with both kinds of video, or into none."""
    for count in range(most, 1, -1):
        with suppress(InputError):
            return cross_validation_folds(videos, "the dataset", count, seed)
    return []


def deal(videos: Sequence[Video], most: int, seed: int) -> Folds:
    """Keep groups together where there are enough of them, and otherwise divide the normal footage finely."""
    if folds := grouped_folds(videos, most, seed):
        of_video = {video.id: number for number, fold in enumerate(folds) for video in fold}
        return Folds(len(folds), of_video, holds_out_incidents=True)

    normal = [video for video in videos if not video.labels]
    anomalous = [video for video in videos if video.labels]
    incident_groups = sorted({video.group or video.id for video in anomalous})
    holds_out_incidents = len(incident_groups) > 1 and len(normal) > 0
    count = min(len(incident_groups), most) if holds_out_incidents else most
    of_video = {video.id: incident_groups.index(video.group or video.id) % count for video in anomalous}
    of_video |= {video.id: number % count for number, video in enumerate(normal)}
    return Folds(count, of_video, holds_out_incidents, cuts_normal_videos=len(normal) < count)
