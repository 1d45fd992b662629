"""Delivering the outbox through Apprise. Each address has a thread, so none holds up detection or another."""

import hashlib
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...data.errors import InputError
from ...extract.video.live.sources import with_variables
from .event import LiveEvent
from .ledger import Ledger

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1.0, 300.0
CLOSING_SECONDS = 12.0
_READ_BY_PROGRAMS = ("json", "form", "xml", "mqtt")
_TRIES_WITH_SNAPSHOTS = 3  # then one without, in case it is they that are refused


@dataclass(frozen=True)
class _Rate:
    """After a `burst` of messages, one goes out in each `interval_seconds`."""

    burst: int
    interval_seconds: float
    alerts_per_message: int


_FOR_PEOPLE, _FOR_PROGRAMS = _Rate(5, 10.0, 10), _Rate(20, 0.1, 1)


class Target:
    """One of Apprise's addresses. Any part of it may be a secret, so it is known only by its number."""

    def __init__(self, given: str, number: int) -> None:
        try:
            import apprise
        except ImportError:
            raise InputError("alerts need Apprise; install lasvad[live]") from None
        logging.getLogger("apprise").propagate = False  # its messages quote addresses, and servers' answers
        try:
            url = with_variables(given.strip())
        except InputError as error:
            raise InputError(f"--notify {number}: {error}") from None
        asset = apprise.AppriseAsset(
            app_id="lasvad", app_desc="lasvad", http_redirects=False, async_mode=False
        )
        service = apprise.Apprise.instantiate(url, asset)
        if service is None:
            raise InputError(
                f"--notify {number}: is no address that Apprise can use; write a webhook as "
                "json://HOST/PATH or jsons://HOST/PATH, and a broker as mqtt://HOST/TOPIC"
            )
        scheme = service.url().partition(":")[0].removesuffix("s")
        self._is_program = scheme in _READ_BY_PROGRAMS
        if self._is_program:
            service.request_rate_per_sec = 0  # for MQTT, Apprise would wait two seconds before each message
        if scheme == "mqtt" and "qos=" not in url:
            service.qos = 1  # type: ignore[attr-defined]  # or the broker would not confirm the message
        self._service, self._apprise = service, apprise.Apprise(service, asset)
        self.name = f"--notify {number} ({service.service_name})"
        self.key = f"{scheme} {hashlib.sha256(url.encode(errors='replace')).hexdigest()[:4]}"
        """Tells it from the others after a restart, and is too short to test a guessed password against."""
        self.rate = _FOR_PROGRAMS if self._is_program else _FOR_PEOPLE

    def send(self, alerts: Sequence[LiveEvent], snapshots: Sequence[Path]) -> bool:
        """Send one message, and say whether it was accepted. A program gets JSON, and a person sentences."""
        title = alerts[0].headline + (f", and {len(alerts) - 1} more" if alerts[1:] else "")
        body = replace(alerts[0], scores=()).to_line() if self._is_program else "\n".join(map(str, alerts))
        if self._is_program and not self._service.title_maxlen:  # it would be put in front of the JSON
            title = ""
        result = self._apprise.notify(
            body.encode(errors="backslashreplace").decode(),
            title.encode(errors="backslashreplace").decode(),
            "warning" if any(alert.state in ("start", "offline") for alert in alerts) else "info",
            body_format="text",
            attach=list(map(str, snapshots)) if snapshots and self._service.attachment_support else None,
        )
        return bool(result)

    def close(self) -> None:
        """Leave an MQTT broker, whose client keeps a thread."""
        if client := getattr(self._service, "client", None):
            with suppress(Exception):
                client.disconnect()


def read_targets(given: str | Sequence[str]) -> list[Target]:
    """Check the addresses to notify, without contacting any."""
    urls = dict.fromkeys([given] if isinstance(given, str) else given)
    targets = [Target(url, number) for number, url in enumerate(urls, 1)]
    for number, target in enumerate(targets):
        if any(target.key == earlier.key for earlier in targets[:number]):
            target.key += f" {number}"
    return targets


class Courier:
    """Delivers one target's alerts in order, and takes each out of the outbox only once it is accepted."""

    def __init__(self, target: Target, ledger: Ledger, folder: Path) -> None:
        self._target, self._ledger, self._folder = target, ledger, folder
        self._news, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="lasvad-alerts", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Say that the outbox has grown."""
        self._news.set()

    def finish(self) -> None:
        """Ask for one last try at what is waiting."""
        self._closing.set()
        self._news.set()

    def join(self, deadline: float) -> None:
        """Wait for that try until this `time.monotonic`."""
        self._thread.join(max(deadline - time.monotonic(), 0))

    def _run(self) -> None:
        with suppress(InputError):  # the ledger has been closed, or has failed, which ends the watch too
            self._deliver()
        self._target.close()

    def _deliver(self) -> None:
        target, rate = self._target, self._target.rate
        failure_count, retry_seconds = 0, FIRST_RETRY_SECONDS
        rested_at = time.monotonic()  # when a whole burst will be allowed again
        while True:
            time.sleep(max(rested_at - (rate.burst - 1) * rate.interval_seconds - time.monotonic(), 0))
            self._news.clear()
            is_last_try = self._closing.is_set()
            waiting = self._ledger.waiting_alerts(target.key, rate.alerts_per_message)
            if waiting and self._send(list(waiting.values()), failure_count):
                self._ledger.mark_delivered(waiting)
                if failure_count:
                    log.info("%s: takes alerts again", target.name)
                failure_count, retry_seconds = 0, FIRST_RETRY_SECONDS
                rested_at = max(rested_at, time.monotonic()) + rate.interval_seconds
            elif is_last_try:
                return
            elif waiting:
                if not failure_count:
                    log.warning(
                        "%s: an alert failed, and will be retried; `apprise -vv` shows why", target.name
                    )
                self._closing.wait(retry_seconds)
                failure_count, retry_seconds = (
                    failure_count + 1,
                    min(2 * retry_seconds, LONGEST_RETRY_SECONDS),
                )
            else:
                self._news.wait()

    def _send(self, alerts: list[LiveEvent], failure_count: int) -> bool:
        snapshots = [
            self._folder / each.snapshot for each in alerts if each.snapshot and each.state == "start"
        ]
        if failure_count % (_TRIES_WITH_SNAPSHOTS + 1) == _TRIES_WITH_SNAPSHOTS:
            snapshots = []
        try:
            return self._target.send(alerts, [path.absolute() for path in snapshots if path.exists()])
        except Exception:  # each of Apprise's many services fails in its own way
            return False
