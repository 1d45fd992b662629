"""The loop of `watch`: each round takes one snippet from each of several cameras, through one encoder."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace

from ...extract.live_features import Encoders
from ...extract.video.live.messages import Snippet
from ..reports.outputs import write_json
from .event import local_time
from .outputs import STATUS_FILE, Outputs
from .status import CameraStatus
from .watched_camera import Plan, WatchedCamera

log = logging.getLogger(__name__)

STATUS_SECONDS = 60.0
_IDLE_SECONDS = 0.25
_RECORDINGS_WAIT_SECONDS = 1.0


class Watcher:
    """Watches cameras until it is stopped or all have finished. Closing `exits` ends their processes."""

    def __init__(self, plans: Sequence[Plan], encoders: Encoders, outputs: Outputs, exits: ExitStack) -> None:
        self._encoders, self._outputs = encoders, outputs
        self._news, self._stopping = threading.Event(), threading.Event()
        self.cameras: list[WatchedCamera] = []
        for plan in plans:
            self.cameras.append(WatchedCamera(plan, outputs, self._news.set))
            exits.callback(self.cameras[-1].close)
        self.on_change: list[Callable[[], None]] = []
        """Each is called when a camera's state has changed, as by going offline."""
        self._live = deque(camera for camera in self.cameras if camera.is_live)
        self._recorded = deque(camera for camera in self.cameras if not camera.is_live)
        self._recordings_served_at = 0.0

    @property
    def status(self) -> list[CameraStatus]:
        return [replace(camera.health.status) for camera in self.cameras]

    def notices(self) -> list[str]:
        """Say what a reader of the report should know about the cameras."""
        return [
            f"{each.camera} is offline, as {each.reason}." for each in self.status if each.state == "offline"
        ]

    def stop(self) -> None:
        """Make `run` return after its present round. Any thread may call this."""
        self._stopping.set()
        self._news.set()

    def run(self, logs_status: bool) -> None:
        """Score snippets as they come, and report the status now and then."""
        for ending in self._outputs.ledger.open_events():  # a crash has left them open
            self._outputs.announce(ending)
        states: list[tuple[str, str | None]] = []
        reported_at = time.monotonic()
        while not self._stopping.is_set() and not all(camera.is_finished for camera in self.cameras):
            self._news.clear()
            if snippets := self._next_snippets():
                self._score(snippets)
            elif not any(camera.feed.has_news for camera in self.cameras):
                self._news.wait(_IDLE_SECONDS)
            for camera in self.cameras:
                camera.keep_house()

            earlier, states = (
                states,
                [(each.health.status.state, each.health.status.reason) for each in self.cameras],
            )
            if time.monotonic() - reported_at >= STATUS_SECONDS:
                reported_at = time.monotonic()
                self.report_status(logs_status)
            if states != earlier:
                self.report_status(False)
                for call in self.on_change:
                    call()

    def _next_snippets(self) -> list[tuple[WatchedCamera, Snippet]]:
        """Take the live cameras' snippets. Recordings can wait, and get a turn when there are none."""
        snippets = self._in_turn(self._live)
        if not snippets or time.monotonic() - self._recordings_served_at >= _RECORDINGS_WAIT_SECONDS:
            self._recordings_served_at = time.monotonic()
            snippets += self._in_turn(self._recorded)
        return snippets

    def _in_turn(self, cameras: deque[WatchedCamera]) -> list[tuple[WatchedCamera, Snippet]]:
        """Ask cameras for a snippet until the round is full. The next round begins where this one stops."""
        snippets = []
        for _ in range(len(cameras)):
            cameras.rotate(-1)
            if snippet := cameras[-1].next_snippet():
                snippets.append((cameras[-1], snippet))
            if len(snippets) >= self._encoders.most_snippets:
                break
        return snippets

    def _score(self, snippets: list[tuple[WatchedCamera, Snippet]]) -> None:
        self._encoders.encode([(camera.features, snippet) for camera, snippet in snippets])
        settled = list(self._encoders.threads.map(lambda pair: pair[0].score(pair[1]), snippets))
        for (camera, snippet), own in zip(snippets, settled, strict=True):
            camera.follow(snippet, own)

    def report_status(self, is_logged: bool) -> None:
        """Write each camera's status to its file, and perhaps to the log."""
        status = self.status
        content = {"time": local_time(time.time()), "waiting_alerts": self._outputs.ledger.waiting_count()}
        write_json(self._outputs.folder / STATUS_FILE, content | {"cameras": list(map(asdict, status))})
        for each in status if is_logged else []:
            log.info("%s", each)
