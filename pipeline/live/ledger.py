"""All that must outlast a crash: `events.jsonl`, and beside it one SQLite file.

An event, its alerts and the place reached in a recorder's files are committed together, and the event's
line is appended afterwards. A line that a crash has held back is appended at the next start.
"""

import json
import logging
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from ...data.errors import InputError
from ...extract.video.live.messages import Recording
from .event import LiveEvent

log = logging.getLogger(__name__)

EVENTS_FILE, STATE_FILE = "events.jsonl", "state.sqlite"
# With an exclusive lock, a write-ahead log needs no shared memory, and so works on a network drive too.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS unlogged (line TEXT);
CREATE TABLE IF NOT EXISTS open_events (camera BLOB PRIMARY KEY, ending TEXT);
CREATE TABLE IF NOT EXISTS outages (camera BLOB PRIMARY KEY, line TEXT);
CREATE TABLE IF NOT EXISTS outbox (number INTEGER PRIMARY KEY, target TEXT, line TEXT);
CREATE INDEX IF NOT EXISTS by_target ON outbox (target);
CREATE TABLE IF NOT EXISTS targets (target TEXT);
CREATE TABLE IF NOT EXISTS recordings (camera BLOB, name BLOB, record TEXT, PRIMARY KEY (camera, name));
CREATE TABLE IF NOT EXISTS pasts (camera BLOB PRIMARY KEY, identity TEXT, arrays BLOB);
"""


class Ledger:
    """The durable state of one output folder. Any thread may use it."""

    def __init__(self, folder: Path, targets: Sequence[str]) -> None:
        """`targets` are the keys of the addresses that get alerts."""
        self._folder, self._targets = folder, targets
        self._lock = threading.Lock()
        with self._errors():
            self._database = sqlite3.connect(folder / STATE_FILE, check_same_thread=False)
            self._database.executescript(_SCHEMA)
        self._write_log()
        self._adopt_alerts()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(
                f"{self._folder / STATE_FILE}: {error}; check its permissions and the free space, "
                "or delete it if it is damaged"
            ) from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors(), self._database:
            yield self._database

    def _select(self, query: str, *values: object) -> list[tuple]:
        with self._transaction() as database:
            return database.execute(query, values).fetchall()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def commit(
        self,
        camera: str,
        announced: LiveEvent | None = None,
        ending: LiveEvent | None = None,
        recordings: Iterable[Recording] = (),
    ) -> None:
        """Record how far a camera has come, and log any `announced` event and put it into the outbox.

        `ending` is how the camera's open event, if it has one, would end if the process died now.
        """
        key = os.fsencode(camera)
        with self._transaction() as database:
            rows = ((key, os.fsencode(each.name), json.dumps(asdict(each))) for each in recordings)
            database.executemany("REPLACE INTO recordings VALUES (?, ?, ?)", rows)
            database.execute("DELETE FROM open_events WHERE camera = ?", (key,))
            if ending:
                database.execute("INSERT INTO open_events VALUES (?, ?)", (key, ending.to_line()))
            if announced:
                database.execute("INSERT INTO unlogged VALUES (?)", (announced.to_line(),))
                self._post(announced.to_line())
        if announced:
            self._write_log()

    def open_events(self) -> list[LiveEvent]:
        """Return the endings of the events that have not ended."""
        return [LiveEvent.from_line(line) for (line,) in self._select("SELECT ending FROM open_events")]

    def _write_log(self) -> None:
        for (line,) in self._select("SELECT line FROM unlogged") or [(None,)]:
            # Opened each time, so that it may be rotated.
            with (self._folder / EVENTS_FILE).open("a+b") as file:
                if line is None:
                    return
                content = f"{line}\n".encode()
                file.seek(max(file.tell() - len(content), 0))
                tail = file.read()
                torn = tail.rpartition(b"\n")[2]
                if tail != content:
                    # A line that the crash cut off is completed. Any other is left to stand alone.
                    file.write(content[len(torn) :] if content.startswith(torn) else b"\n" + content)
                    file.flush()
                    os.fsync(file.fileno())
            self._select("DELETE FROM unlogged WHERE line = ?", line)

    def post(self, alert: LiveEvent) -> None:
        """Put an alert into the outbox, without logging it."""
        key = os.fsencode(alert.camera)
        with self._transaction() as database:
            database.execute("DELETE FROM outages WHERE camera = ?", (key,))
            if alert.state == "offline":
                database.execute("INSERT INTO outages VALUES (?, ?)", (key, alert.to_line()))
            self._post(alert.to_line())

    def outage(self, camera: str) -> LiveEvent | None:
        """Return the alert that a camera is offline, unless one has since said that it is back."""
        rows = self._select("SELECT line FROM outages WHERE camera = ?", os.fsencode(camera))
        return next((LiveEvent.from_line(line) for (line,) in rows), None)

    def _post(self, line: str) -> None:
        rows = ((target, line) for target in self._targets)
        self._database.executemany("INSERT INTO outbox (target, line) VALUES (?, ?)", rows)

    def _adopt_alerts(self) -> None:
        """Give any new targets what waits for one that has gone, as its address may have been wrong.

        The other targets have had their own copies.
        """
        if not self._targets:
            return
        with self._transaction() as database:
            earlier = {target for (target,) in database.execute("SELECT target FROM targets")}
            database.execute("DELETE FROM targets")
            database.executemany("INSERT INTO targets VALUES (?)", zip(self._targets, strict=True))
            waiting = database.execute("SELECT target, line FROM outbox ORDER BY number").fetchall()
            if not (orphan_count := sum(target not in self._targets for target, _ in waiting)):
                return
            heirs = [target for target in self._targets if target not in earlier]
            rows = [
                (own, line) for old, line in waiting for own in ([old] if old in self._targets else heirs)
            ]
            database.execute("DELETE FROM outbox")
            database.executemany("INSERT INTO outbox (target, line) VALUES (?, ?)", dict.fromkeys(rows))
        if not heirs:
            log.warning(
                "%s: alerts dropped, as their address is no longer given: %d", self._folder, orphan_count
            )

    def waiting_alerts(self, target: str, most: int) -> dict[int, LiveEvent]:
        """Return a target's oldest undelivered alerts, by their numbers."""
        rows = self._select(
            "SELECT number, line FROM outbox WHERE target = ? ORDER BY number LIMIT ?", target, most
        )
        return {number: LiveEvent.from_line(line) for number, line in rows}

    def waiting_count(self) -> int:
        """Count the undelivered alerts of all targets."""
        return self._select("SELECT count(*) FROM outbox")[0][0]

    def mark_delivered(self, numbers: Iterable[int]) -> None:
        with self._transaction() as database:
            database.executemany("DELETE FROM outbox WHERE number = ?", zip(numbers, strict=True))

    def recordings(self, camera: str) -> dict[str, Recording]:
        """Return what has been scored of a recorder's files, by name."""
        rows = self._select("SELECT record FROM recordings WHERE camera = ?", os.fsencode(camera))
        return {each.name: each for each in (Recording(**json.loads(record)) for (record,) in rows)}

    def forget_recordings(self, camera: str, names: Iterable[str]) -> None:
        with self._transaction() as database:
            rows = ((os.fsencode(camera), os.fsencode(name)) for name in names)
            database.executemany("DELETE FROM recordings WHERE camera = ? AND name = ?", rows)

    def save_past(self, camera: str, identity: str, arrays: bytes) -> None:
        """Keep a camera's latest features. `identity` says what made them."""
        self._select("REPLACE INTO pasts VALUES (?, ?, ?)", os.fsencode(camera), identity, arrays)

    def past(self, camera: str, identity: str) -> bytes | None:
        """Return what `save_past` was given, unless something else made it."""
        query = "SELECT arrays FROM pasts WHERE camera = ? AND identity = ?"
        return next((arrays for (arrays,) in self._select(query, os.fsencode(camera), identity)), None)
