"""One camera, from its messages to its announced events."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...data.datasets.area import Area
from ...data.store.spec import FeatureSpec
from ...extract.extractor import FeatureExtractor
from ...extract.live_features import CameraFeatures
from ...extract.video.live import messages
from ...extract.video.live.feed import Feed
from ..detection.scorers.base import Scorer
from .bookmarks import Bookmarks
from .causal import CausalScorer, Settled
from .event import LiveEvent
from .footage import RecentPackets
from .open_event import Moment, OpenEvent
from .outputs import Outputs
from .past import SavedPast
from .status import CameraStatus, Health
from .tracking import EventTracker

log = logging.getLogger(__name__)

STOPPED = "the watch stopped"
_BROKEN_OFF = "the footage broke off"
_COMMIT_SECONDS = 2.0
_FIRST_SAVE_SECONDS, _LONGEST_SAVE_SECONDS = 5.0, 300.0  # it is megabytes, and may go to a memory card


@dataclass(frozen=True)
class Plan:
    """How one camera is watched."""

    name: str
    order: messages.Order
    area: Area
    spec: FeatureSpec
    extractors: Sequence[FeatureExtractor]
    scorer: Scorer
    threshold: float


class WatchedCamera:
    """For each snippet, call `next_snippet`, have it encoded, and then call `score` and `follow`."""

    def __init__(self, plan: Plan, outputs: Outputs, on_news: Callable[[], None]) -> None:
        """Start the camera's process. `on_news` is called from another thread when it has sent something."""
        self._plan, self._outputs = plan, outputs
        self.is_live = not isinstance(plan.order.source, Path)
        self.is_finished = False
        self.failure: str | None = None
        """Why it finished offline, or why the latest of its unreadable files was left out."""
        status = CameraStatus(plan.name, str(plan.order.source))
        self.health = Health(status, outputs.alert, outputs.ledger.outage(plan.name))
        self.features = CameraFeatures(plan.extractors, plan.area)

        scorer = plan.scorer
        self._causal = CausalScorer(scorer, plan.name)
        self._tracker = EventTracker(scorer, plan.threshold, plan.area)
        span_seconds = max(scorer.past_seconds, scorer.event_config.usual_seconds)
        self._past = SavedPast(outputs.ledger, plan.name, plan.spec, plan.area, span_seconds)
        self._recall()
        self._moments: deque[Moment] = deque()  # of the snippets that have not settled
        self._recent, self._bookmarks = RecentPackets(), Bookmarks()
        self._open: OpenEvent | None = None
        self._committed_at = self._saved_at = time.monotonic()
        self._save_seconds = _FIRST_SAVE_SECONDS
        self.feed = Feed(self._order, on_news)

    def _order(self) -> messages.Order:
        return replace(self._plan.order, recordings=self._outputs.ledger.recordings(self._plan.name))

    def _recall(self) -> None:
        """Score the past that an earlier run saved, which tells what is usual for this camera."""
        past, scorer = self._past.window, self._plan.scorer
        if len(past):
            cues = scorer.cues(past.arrays["features"], past.arrays.get("motion"))
            self._tracker.past.restore({"scores": self._causal.recall(cues, past.seconds)}, past.seconds)

    def next_snippet(self) -> messages.Snippet | None:
        """Deal with the camera's messages up to its next snippet, and return that if there is one."""
        for message in self.feed.take():
            if isinstance(message, messages.Snippet):
                return message
            self._handle(message)
        return None

    def _handle(self, message: messages.Message) -> None:
        match message:
            case messages.Packet():
                self._recent.add(message)
                if self._open:
                    self._open.add(message)
            case messages.Skipped(seconds):
                self.health.skipped(seconds)
            case messages.Offline(reason):
                self.health.offline(reason)
            case messages.Crashed():
                self._break_off(_BROKEN_OFF)
                if name := self._bookmarks.blame_crash():
                    self._leave_out(f"{self._plan.order.source}: {name} crashes or hangs the decoder")
                self._commit()  # the next process starts from this
            case messages.Gap():
                self._break_off(_BROKEN_OFF)
            case messages.Opening() | messages.Reading():
                self._bookmarks.note(message)
            case messages.Unreadable(reason):
                self._leave_out(reason)
            case messages.Deleted(names):
                self._outputs.ledger.forget_recordings(self._plan.name, names)
            case messages.Finished():
                self._finish()

    def _leave_out(self, reason: str) -> None:
        log.warning("%s: left out %s", self._plan.name, reason)
        self.failure = reason

    def _finish(self) -> None:
        status = self.health.status
        self.is_finished = True
        if status.reason:
            self.failure = status.reason
            return
        status.state = "finished"
        if not (self.is_live or status.scored_seconds or self.failure):
            log.warning(
                "%s: holds no video that has not been scored into %s", status.source, self._outputs.folder
            )

    def score(self, snippet: messages.Snippet) -> list[Settled]:
        """Score an encoded snippet, and return those that it settles. Cameras may do this side by side."""
        features, motion = self.features.features(snippet), self.features.motion
        seconds = snippet.start_seconds, snippet.end_seconds
        self._past.add(features, motion, seconds)
        place = self._bookmarks.place(snippet.start_seconds)
        self._moments.append(Moment(snippet.first, snippet.geometry, snippet.epoch, place))
        return self._causal.add(self._plan.scorer.cues(features, motion), *seconds)

    def follow(self, snippet: messages.Snippet, settled: list[Settled]) -> None:
        """Announce what the scores that a snippet has settled start or end."""
        latest_score = float(self._causal.open_scores[-1])
        self.health.scored(snippet.end_seconds - snippet.start_seconds, latest_score, snippet.due)
        self._track(settled)

    def _track(self, settled: list[Settled]) -> None:
        scores = [*(each.score for each in settled), *self._causal.open_scores.tolist()]
        for number, snippet in enumerate(settled):
            self._tracker.add(snippet)
            self._bookmarks.settle(snippet.end_seconds)
            self._recent.keep_for(snippet.start_seconds)
            if self._open is None and self._tracker.event:
                self._start(scores[number:])
            moment = self._moments.popleft()
            if self._open:
                self._open.consider(moment, snippet.score)
                if self._tracker.is_over:
                    self._end(None)

    def _start(self, scores: list[float]) -> None:
        """Announce the tracker's event. `scores` are those of the moments from its first on."""
        plan, found = self._plan, self._tracker.event
        assert found
        self._open = OpenEvent(
            plan.name, found, self._moments[0], plan.threshold, plan.area, self._outputs.budget
        )
        # A score looks ahead, so the first alarm may come just before there is anything to see.
        for moment, score in zip(self._moments, scores, strict=True):
            self._open.consider(moment, score)
        self.health.status.event_count += 1
        self._commit(self._open.start(found, self._recent))

    def _end(self, reason: str | None) -> None:
        event, self._open, found = self._open, None, self._tracker.close()
        if event and found:
            event.close()
            self._commit(event.ending(found, self._tracker.past, reason))

    def _commit(self, announced: LiveEvent | None = None) -> None:
        """Make the camera's progress durable, together with any event to announce."""
        ending = None
        if self._open and (found := self._tracker.event):
            ending = self._open.ending(found, self._tracker.past, STOPPED)
        if announced:
            self._outputs.announce(announced, ending, self._bookmarks.take_changes())
        elif ending or self._bookmarks.has_changes:
            self._outputs.ledger.commit(self._plan.name, None, ending, self._bookmarks.take_changes())
        self._committed_at = time.monotonic()

    def _break_off(self, reason: str) -> None:
        """Settle every score and end any event, as the next footage will not continue this."""
        self._track(self._causal.break_off())
        self._bookmarks.break_off()
        self._end(reason)
        self._tracker.past.break_off()
        self._past.window.break_off()
        self._recent = RecentPackets()
        self.features = CameraFeatures(self._plan.extractors, self._plan.area)

    def keep_house(self) -> None:
        """Do what is due by the clock."""
        now = time.monotonic()
        self.health.check_outage()
        if now - self._committed_at >= _COMMIT_SECONDS:
            self._commit()
        if now - self._saved_at >= self._save_seconds and len(self._past.window):
            self._past.save()
            self._saved_at, self._save_seconds = now, min(2 * self._save_seconds, _LONGEST_SAVE_SECONDS)

    def close(self) -> None:
        """End the process and any event, and save what has been learnt."""
        self.feed.close()
        self._break_off(STOPPED)
        self._commit()
        self._past.save()
