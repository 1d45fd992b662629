"""What a run records of the videos it learnt from: enough to know them again under any name."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from pydantic import BaseModel
from scipy.spatial import KDTree

from ...data.datasets.area import WHOLE_FRAME, Area
from ...data.datasets.video import Video
from ...data.store.shard import VideoFeatures
from ...data.store.spec import JoinedSpec
from ...data.store.store import Store

_SKETCH_LENGTH = 16
# Most re-encoded copies in UCF-Crime lie within 0.01 of each other; other footage lies past 0.07.
_COPY_DISTANCE = 0.015
_COPY_LENGTH_RATIO = 0.01


class SeenVideo(BaseModel):
    """What a run keeps of one video."""

    labels: list[str]
    frame_count: int
    sha256: str
    sketch: list[float]
    """A fixed random projection of the video's mean feature."""
    area: Area = WHOLE_FRAME

    @classmethod
    def of(cls, video: Video, stored: VideoFeatures) -> "SeenVideo":
        """Sum up a video from its labels and its stored features."""
        mean = stored.features.mean(axis=(0, 1))
        streams = [mean]
        if isinstance(stored.spec, JoinedSpec):  # or the stream of the largest values would decide alone
            streams = np.split(mean, np.cumsum([stream.dim for stream in stored.spec.streams[:-1]]))
        directions = np.concatenate([own / max(np.linalg.norm(own), 1e-12) for own in streams])
        sketch = directions / len(streams) ** 0.5 @ _projection(len(mean))
        return cls(
            labels=list(video.labels or ()),
            frame_count=stored.timeline.frame_count,
            sha256=stored.fingerprint.sha256,
            sketch=sketch.round(5).tolist(),
            area=stored.area,
        )


@cache
def _projection(dim: int) -> np.ndarray:
    # NumPy promises never to change the legacy generator's stream, so old runs' sketches stay comparable.
    return np.random.RandomState(0).standard_normal((dim, _SKETCH_LENGTH)) / _SKETCH_LENGTH**0.5


def seen_videos(videos: Sequence[Video], store: Store) -> dict[str, SeenVideo]:
    """Sum up each of these videos, by id."""
    return {video.id: SeenVideo.of(video, store[video.id]) for video in videos}


def seen_in_training(seen: dict[str, SeenVideo], candidates: dict[str, SeenVideo]) -> dict[str, str]:
    """Map the id of each candidate that was seen, or is a near copy of a seen video, to that video's."""
    if not seen:
        return {}
    seen_ids = list(seen)
    by_content = {video.sha256: seen_id for seen_id, video in seen.items()}
    lengths = np.array([video.frame_count for video in seen.values()])
    sketches = KDTree([video.sketch for video in seen.values()])
    shared = {}
    for video_id, candidate in candidates.items():
        if candidate.sha256 in by_content:
            shared[video_id] = by_content[candidate.sha256]
            continue
        near = np.array(sketches.query_ball_point(candidate.sketch, _COPY_DISTANCE), dtype=int)
        copies = near[np.abs(lengths[near] - candidate.frame_count) <= _COPY_LENGTH_RATIO * lengths[near]]
        if len(copies):
            shared[video_id] = seen_ids[copies.min()]
    return shared
