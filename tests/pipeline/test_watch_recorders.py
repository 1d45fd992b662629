"""Which of a recorder's footage is read, and when, as its files grow, move and fail."""

import errno
import os
from types import SimpleNamespace

import pytest
from helpers.cameras import write_scene

from lasvad.extract import load_recipe
from lasvad.extract.video.live import folder, recordings
from lasvad.extract.video.live.decoding import Outlet
from lasvad.extract.video.live.messages import Gap, Order, Reading, Snippet, Unreadable


class Reader:
    """Reads a folder in this process. `recordings` are those of an earlier start."""

    def __init__(self, path, known=None):
        self.recordings, self._messages = dict(known or {}), []
        order = Order(path, [load_recipe("clip-whole")], 5, 10, "tcp", True, dict(self.recordings), False)
        self._outlet = Outlet(order, self._messages.append)
        self._reader = recordings.RecordingReader(order, self._outlet)

    def look(self):
        """Read what is new, and return the messages."""
        self._messages.clear()
        self._reader.run()
        self._outlet.restart()
        self.recordings |= {each.recording.name: each.recording for each in of(Reading, self._messages)}
        return list(self._messages)


def of(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


def read_seconds(messages):
    return sum(snippet.end_seconds - snippet.start_seconds for snippet in of(Snippet, messages))


def test_a_file_that_is_renamed_to_make_way_for_the_next_is_not_read_again(tmp_path):
    reader = Reader(tmp_path)
    current = write_scene(tmp_path / "current.ts", 4)
    assert read_seconds(reader.look()) == 4
    current.rename(tmp_path / "earlier.ts")
    write_scene(current, 2, (0, 2))
    assert read_seconds(reader.look()) == 2


def test_moving_an_old_file_does_not_break_off_the_footage(tmp_path):
    reader = Reader(tmp_path)
    old = write_scene(tmp_path / "2026-03-01_11-00-00.mp4", 2)
    write_scene(tmp_path / "2026-03-01_12-00-00.mp4", 2)
    reader.look()
    (tmp_path / "archive").mkdir()
    old.rename(tmp_path / "archive" / old.name)
    write_scene(tmp_path / "2026-03-01_12-00-02.mp4", 2)
    messages = reader.look()
    assert (read_seconds(messages), of(Gap, messages)) == (2, [])


@pytest.mark.parametrize("is_restarted", [False, True])
def test_footage_that_the_drive_withheld_is_read_later(tmp_path, monkeypatch, is_restarted):
    packets, path = recordings._packets, write_scene(tmp_path / "yard/2026-03-01_12-00-00.mp4", 6)

    def failing(*given):
        yield from list(packets(*given))[:32]
        raise OSError(errno.EIO, "Input/output error")

    reader = Reader(path.parent)
    with monkeypatch.context() as patch:
        patch.setattr(recordings, "_packets", failing)
        before = reader.look()
        assert len(of(Unreadable, before)) == 1 and reader.look() == []
    if is_restarted:
        reader = Reader(path.parent, reader.recordings)
    else:  # the drive goes away, and comes back
        path.parent.rename(tmp_path / "away")
        reader.look()
        (tmp_path / "away").rename(path.parent)
    after = reader.look()
    assert read_seconds(before + after) == pytest.approx(6, abs=0.5)
    if not is_restarted:
        starts = [snippet.start_seconds for snippet in of(Snippet, before + after)]
        assert starts == sorted(starts)


@pytest.mark.parametrize("drive_lag_seconds", [0, 60])
def test_a_growing_file_is_read_every_ten_seconds(tmp_path, monkeypatch, drive_lag_seconds):
    now, path, read_at = 1e9, tmp_path / "now.ts", []
    monkeypatch.setattr(folder, "time", SimpleNamespace(time=lambda: now, monotonic=lambda: now))
    watched = folder.Folder(tmp_path, {})
    watched.scan()
    for step in range(70):
        now += 0.5
        path.write_bytes(b"x" * (step + 1))
        os.utime(path, (0, now - drive_lag_seconds))
        (found,) = watched.scan()
        if watched.is_ready(found):
            watched.note_tried(found)
            read_at.append(step / 2)
    assert len([seconds for seconds in read_at if seconds > 0]) == 3
