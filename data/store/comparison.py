"""`compare`: how close the features of two stores are."""

from collections import Counter
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from ..datasets.matching import match_names
from ..errors import InputError, some_of
from ..files.atomic import PathLike
from ..progress import tracked
from .closeness import VERDICTS, Closeness, closeness
from .store import Store


@dataclass(frozen=True)
class Comparison:
    """How close two stores are, overall and for each video."""

    verdict: str
    """The worst of the videos' verdicts: same, close, explained or different."""
    verdicts: dict[str, int]
    """How many videos have each."""
    causes: dict[str, int]
    """How many videos show each, the commonest first."""
    cosine: float
    """Like the next three, the mean over the videos."""
    relative_l2: float
    aligned_cosine: float
    aligned_relative_l2: float
    videos: dict[str, Closeness]
    """By their id in the first store."""
    only_in_store: list[str]
    """Videos for which the other store has no match, or several."""
    only_in_other: list[str]

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return asdict(self)

    def __repr__(self) -> str:
        return f"Comparison({len(self.videos)} videos, {self.verdict}, cosine={self.cosine:.5f})"


def compare(store: PathLike, other: PathLike, *, progress: bool = True) -> Comparison:
    """Compare the videos that both stores hold, taking `other` as the reference, and name likely causes."""
    ours, theirs = Store(store), Store(other)
    names, unmatched = match_names(list(ours), theirs)
    if not names:
        raise InputError(
            f"{ours.path}: none of its videos ({some_of(ours)}) matches one in {theirs.path} "
            f"({some_of(theirs)}); make both stores from one dataset"
        )
    if ours.dim != theirs.dim:
        raise InputError(
            f"{ours.path}: rows have {ours.dim} values, but {theirs.dim} in {theirs.path}; "
            "compare features of one encoder"
        )
    videos = {
        video_id: closeness(ours[video_id], theirs[names[video_id]])
        for video_id in tracked(sorted(names), "compare", progress)
    }
    results = videos.values()
    verdicts = Counter(each.verdict for each in results)
    return Comparison(
        verdict=max(verdicts, key=VERDICTS.index),
        verdicts={verdict: verdicts[verdict] for verdict in VERDICTS},
        causes=dict(Counter(cause for each in results for cause in each.causes).most_common()),
        cosine=fmean(each.cosine for each in results),
        relative_l2=fmean(each.relative_l2 for each in results),
        aligned_cosine=fmean(each.aligned_cosine for each in results),
        aligned_relative_l2=fmean(each.aligned_relative_l2 for each in results),
        videos=videos,
        only_in_store=list(unmatched),
        only_in_other=sorted(set(theirs) - set(names.values())),
    )
