import csv
import json
from datetime import datetime
from pathlib import PurePath

import av
import pytest
from helpers.videos import write_video
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, read_dataset
from lasvad.data.datasets.start_times import parse_start_time, time_in_name
from lasvad.pipeline import detect


def as_time(text):
    return text and datetime.fromisoformat(text)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gate_2026-03-14_09-30-05.mp4", "2026-03-14 09:30:05"),
        ("ch01_20260314093005_20260314094005.dav", "2026-03-14 09:30:05"),
        ("RecM01_20260314_093005_094005.mp4", "2026-03-14 09:30:05"),
        ("20260314T093005Z.ts", "2026-03-14 09:30:05Z"),
        ("2026-03-14T09-30-05+0100.mkv", "2026-03-14 09:30:05+01:00"),
        ("20260314-093005-0001.mp4", "2026-03-14 09:30:05"),
        ("2026-03-14_09-30-05-123456.mp4", "2026-03-14 09:30:05"),
        ("VID_20260314_093005250.mp4", "2026-03-14 09:30:05.250"),
        ("Video 2026-03-14 at 9.30.05 PM.mp4", "2026-03-14 21:30:05"),
        ("2026-03-14/09.30.05-09.35.00[R].dav", "2026-03-14 09:30:05"),
        ("2026/03/14/09/30.05.mp4", "2026-03-14 09:30:05"),
        ("gate-1773480605.mp4", "2026-03-14 09:30:05Z"),
        ("2026-03-14/000123.mp4", None),
        ("2026-03-14_09-30-05/0007.mp4", None),
        ("2026-03-14.mp4", None),
        ("20261399_093005.mp4", None),
        ("03-04-2026_09-30-05.mp4", None),
        ("Abuse028_x264.mp4", None),
    ],
)
def test_names(name, expected):
    assert time_in_name(PurePath(name)) == as_time(expected)


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2099, 1, 1)),
    st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%Y/%m/%d %I:%M:%S %p", "%Y%m%dT%H%M%S"]),
)
def test_a_cell_gives_back_the_time_that_was_written(time, form):
    assert parse_start_time(time.strftime(form)) == time.replace(microsecond=0)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("3/14/2026 9:30", "2026-03-14 09:30"), ("14/03/2026 09:30", "2026-03-14 09:30"), ("12.5", None)],
)
def test_manifest_cells(tmp_path, cell, expected):
    (tmp_path / "m.csv").write_text(f"video,Start Time\na.mp4,{cell}\n")
    assert read_dataset(tmp_path / "m.csv")[0].start_time == as_time(expected)


@pytest.mark.parametrize("cell", ["03/04/2026 09:30", "2026-03-14", "2026-02-30 09:30", "14 March 2026 9:30"])
def test_an_unclear_cell_is_refused(tmp_path, cell):
    (tmp_path / "m.csv").write_text(f"video,start_time\na.mp4,{cell}\n")
    with pytest.raises(InputError, match=f"line 2: start_time is '{cell}'.*write it as"):
        read_dataset(tmp_path / "m.csv")


def test_detect_takes_the_manifests_time_then_the_names_then_the_tags(tmp_path, tiny):
    def tag(stream):
        stream.container.metadata["creation_time"] = "2024-01-01T23:59:59Z"

    names = ["20250101_000000 listed.mp4", "20250101_000000.mp4", "tagged.mp4"]
    for name in names:
        write_video(tmp_path / name, 50, tag=tag)
    with av.open(write_video(tmp_path / "plain.mp4", 50)) as container:
        assert "creation_time" not in container.metadata
    rows = [f"{names[0]},2026-03-14 09:30:00+01:00", *names[1:], "plain.mp4"]
    (tmp_path / "m.csv").write_text("\n".join(["video,start_time", *rows]))
    detect(tmp_path / "m.csv", tmp_path / "out", classes="fire", threshold=0, report=False, **tiny)
    with (tmp_path / "out/events.csv").open() as file:
        assert {row["video"]: (row["start_time"], row["end_time"]) for row in csv.DictReader(file)} == {
            names[0]: ("2026-03-14T09:30:00.000+01:00", "2026-03-14T09:30:02.000+01:00"),
            names[1]: ("2025-01-01T00:00:00.000", "2025-01-01T00:00:02.000"),
            names[2]: ("2024-01-01T23:59:59.000+00:00", "2024-01-02T00:00:01.000+00:00"),
            "plain.mp4": ("", ""),
        }
    for video in json.loads((tmp_path / "out/events.json").read_text())["videos"]:
        assert video["start_time"] == video["events"][0]["start_time"]
