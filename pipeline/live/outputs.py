"""Everything that `watch` writes and sends."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from ...data.files.atomic import remove_abandoned_partials
from ...data.files.ownership import claim_folder, locked
from ...extract.video.live.messages import Recording
from ..reports.page import PAGE_FILE
from .alerts import CLOSING_SECONDS, Courier, Target
from .disk import MEDIA_FOLDERS, DiskBudget
from .event import LiveEvent
from .ledger import EVENTS_FILE, STATE_FILE, Ledger

log = logging.getLogger(__name__)

STATUS_FILE = "status.json"
FILE_NAMES = (EVENTS_FILE, STATE_FILE, STATUS_FILE, PAGE_FILE, *MEDIA_FOLDERS)


class Outputs:
    """Holds the output folder until `exits` is closed."""

    def __init__(
        self, folder: Path, budget_bytes: float, targets: Sequence[Target], exits: ExitStack
    ) -> None:
        exits.enter_context(locked(folder))
        claim_folder(folder, "watch", FILE_NAMES)
        remove_abandoned_partials(folder)
        self.folder, self.budget = folder, DiskBudget(folder, budget_bytes)
        self.ledger = Ledger(folder, [target.key for target in targets])
        exits.callback(self.ledger.close)
        self._couriers = [Courier(target, self.ledger, folder) for target in targets]
        exits.callback(self._finish_alerts)
        self.listeners: list[Callable[[LiveEvent], None]] = []
        """Each is told of an event once it has been logged, and must not wait."""

    def announce(
        self, event: LiveEvent, ending: LiveEvent | None = None, recordings: Iterable[Recording] = ()
    ) -> None:
        """Log an event, and then tell everyone. The other arguments are those of `Ledger.commit`."""
        self.ledger.commit(event.camera, event, ending, recordings)
        self._wake_couriers()
        for listener in self.listeners:
            listener(event)

    def alert(self, event: LiveEvent) -> None:
        """Send an alert that is not logged."""
        self.ledger.post(event)
        self._wake_couriers()

    def _wake_couriers(self) -> None:
        for courier in self._couriers:
            courier.wake()

    def _finish_alerts(self) -> None:
        deadline = time.monotonic() + CLOSING_SECONDS
        for courier in self._couriers:
            courier.finish()
        for courier in self._couriers:
            courier.join(deadline)
        if count := self.ledger.waiting_count():
            log.warning(
                "%s: undelivered alerts: %d; the next watch with --notify sends them", self.folder, count
            )
