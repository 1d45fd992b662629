"""Scoring snippets as they arrive, with any scorer. It sees only arrays."""

from dataclasses import dataclass

import numpy as np

from ...data.timeline import Timeline
from ..detection.events import Event
from ..detection.scorers.base import Cues, Scorer
from ..detection.video_scores import VideoScores
from .window import Window

AHEAD_SECONDS = 1.0
"""A score is final once a snippet has come that starts this much later."""
_JITTER_SECONDS = 0.1  # snippets start on frames, and so not exactly on their stride
_PER_SNIPPET = ("scores", "class_scores", "boxes")


@dataclass(frozen=True, eq=False)
class Settled:
    """One snippet's final scores."""

    start_seconds: float
    end_seconds: float
    arrays: dict[str, np.ndarray]
    """Those of `VideoScores` that the scorer gives, each (1, ...)."""

    @property
    def score(self) -> float:
        return float(self.arrays["scores"][0])


def as_video_scores(arrays: dict[str, np.ndarray], timeline: Timeline) -> VideoScores:
    """Turn the joined arrays of settled snippets into a video's scores."""
    return VideoScores("", timeline, arrays["scores"], arrays.get("class_scores"), boxes=arrays.get("boxes"))


class CausalScorer:
    """Scores one camera's snippets in the context of its past, and of the next `AHEAD_SECONDS`."""

    def __init__(self, scorer: Scorer, camera: str = "the camera") -> None:
        self._scorer = scorer.for_camera(camera)
        self.past = Window(scorer.past_seconds)
        """The cues of the latest snippets, which are all that has been learnt of the camera."""
        self._open_count = 0
        self._latest: VideoScores | None = None

    @property
    def open_scores(self) -> np.ndarray:
        """The scores, so far, of the snippets that have not settled."""
        if self._latest is None:
            return np.empty(0)
        return self._latest.scores[len(self.past) - self._open_count :]

    def recall(self, cues: Cues, seconds: np.ndarray) -> np.ndarray:
        """Begin with an earlier run's snippets, which lay at `seconds` (snippets, 2), and score them."""
        self.past.restore(cues, seconds)
        return self._scorer.score_cues(cues, self.past.timeline).scores

    def add(self, cues: Cues, start_seconds: float, end_seconds: float) -> list[Settled]:
        """Take the next snippet's cues, each (1, ...), and return the snippets that this settles."""
        self.past.append(cues, start_seconds, end_seconds, keep=self._open_count)
        self._open_count += 1
        self._latest = self._scorer.score_cues(self.past.arrays, self.past.timeline)
        age_seconds = start_seconds - self.past.seconds[-self._open_count :, 0]
        return self._settle(int(np.sum(age_seconds >= AHEAD_SECONDS - _JITTER_SECONDS)))

    def break_off(self) -> list[Settled]:
        """Settle the last snippets before a gap in the footage, or at its end."""
        self.past.break_off()
        return self._settle(self._open_count)

    def _settle(self, count: int) -> list[Settled]:
        first = len(self.past) - self._open_count
        self._open_count -= count
        outputs = {name: getattr(self._latest, name, None) for name in _PER_SNIPPET}
        settled = []
        for number in range(first, first + count):
            own = {name: values[[number]] for name, values in outputs.items() if values is not None}
            start_seconds, end_seconds = self.past.seconds[number].tolist()
            settled.append(Settled(start_seconds, end_seconds, own))
        return settled


class Replay(Scorer):
    """Gives a stored video the scores and events that `scorer` would give it live, on a new camera."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer.classes, scorer.dim, scorer.threshold, scorer.event_config)
        self._scorer = scorer

    def cues(self, features: np.ndarray, motion: np.ndarray | None = None) -> Cues:
        return self._scorer.cues(features, motion)

    def score_cues(self, cues: Cues, timeline: Timeline) -> VideoScores:
        causal = CausalScorer(self._scorer)
        settled = []
        for number, seconds in enumerate(timeline.seconds.tolist()):
            settled += causal.add({name: values[[number]] for name, values in cues.items()}, *seconds)
        settled += causal.break_off()
        arrays = {name: np.concatenate([each.arrays[name] for each in settled]) for name in settled[0].arrays}
        return as_video_scores(arrays, timeline)

    def find_events(self, scores: VideoScores, threshold: float) -> list[Event]:
        return scores.find_events(self.classes, self.event_config, threshold, causal=True)
