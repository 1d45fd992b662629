"""Copying into a run's own store the features that an earlier command has made, since encoding is slow."""

from collections.abc import Sequence
from pathlib import Path

from ...data.datasets.video import Video
from ...data.store.store import Store, StoreWriter, first_shard_spec
from ...extract.engine.writing import state_of
from ..features import FeatureSource, as_cached


def borrow_features(
    videos: Sequence[Video], source: FeatureSource, lenders: Sequence[Path], cache: Path
) -> None:
    """Copy each video that `cache` lacks from a store that holds the same bytes, area and recipe."""
    for folder in lenders:
        spec = first_shard_spec(folder) if folder.is_dir() else None
        if spec is None or spec.to_json() != source.spec.to_json():
            continue
        lender, own = Store(folder), Store(cache, missing_ok=True)
        lacking = [video for video in videos if video.id not in own]
        if held := [video for video in lacking if state_of(as_cached(video), lender) == "current"]:
            with StoreWriter(own, source.recipe) as writer:
                for video in held:
                    writer.add(lender[video.id])
