"""Reviews files, as a report saves them and as people type them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, Video
from lasvad.data.datasets.reviews import Review, read_reviews
from lasvad.pipeline.reports.outputs import write_csv

HEADER = "video,path,start_seconds,end_seconds,verdict,label\n"
MEANT = [Review("a.mp4", 1.5, 65, "false_alarm"), Review("cam/b.mp4", 2, 3, "missed", "Fire")]


@pytest.fixture
def videos(tmp_path):
    return [Video("a.mp4", tmp_path / "v/a.mp4", ()), Video("cam/b.mp4", tmp_path / "v/cam/b.mp4", "Fire")]


def read(folder, text, videos, encoding="utf-8"):
    folder.mkdir(exist_ok=True)
    (folder / "reviews.csv").write_bytes(text.encode(encoding))
    return read_reviews([folder / "reviews.csv"], videos)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (
            HEADER + "a.mp4,../v/a.mp4,1.5,65,false_alarm,\ncam/b.mp4,../v/cam/b.mp4,2,3,missed,Fire\n",
            "utf-8",
        ),
        (
            HEADER + "x,..\\v\\cam\\b.mp4,2,3,missed,fire\r\n\r\ny,../v/a.mp4,1.5,65,false_alarm,fire\r\n",
            "utf-8-sig",
        ),
        (
            "Video;Start;End;Verdict;Class\na.mp4;1,5;1:05;False alarm;\ncam\\b.mp4; 2 ;3;MISSED;FIRE",
            "utf-16",
        ),
        (
            "video,class,start_seconds,end_seconds,verdict\na.mp4,fight,1.5,65,rejected\na.mp4,fight,70,80,\n"
            "cam/b.mp4,Fire,2,3,missed\ncam/b.mp4,Fire,2,3,missed",
            "utf-8",
        ),
        (
            HEADER + "a.mp4,../../v/a.mp4,1.5,65,false_alarm,\ncam/b.mp4,../../v/cam/b.mp4,2,3,missed,Fire",
            "utf-8",
        ),
    ],
    ids=["saved", "windows", "typed", "events with verdicts", "moved"],
)
def test_every_spelling_gives_the_same_reviews(tmp_path, videos, text, encoding):
    assert read(tmp_path / "out", text, videos, encoding) == (MEANT, videos)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.mp4,,1,2,maybe,", "line 2: verdict is 'maybe'; use"),
        ("a.mp4,,soon,2,missed,", "line 2: start_seconds is 'soon'"),
        ("a.mp4,,-1,2,missed,", "line 2: start_seconds is '-1'"),
        ("a.mp4,,3,2,missed,", "line 2: it ends at 2, which is not after"),
        ("a.mp4,,1,2,confirmed,Normal", "mark it false_alarm"),
        (",,1,2,missed,", "names no video"),
        ("a.mp4,,1,2,,", "no row has a verdict"),
        ("a.mp4,../elsewhere/a.mp4,1,2,missed,", "none of its videos was found.*move it there"),
    ],
)
def test_a_bad_row_is_explained(tmp_path, videos, row, message):
    with pytest.raises(InputError, match=rf"reviews\.csv.*{message}"):
        read(tmp_path / "out", HEADER + row, videos)


def test_a_missing_column_is_named(tmp_path, videos):
    with pytest.raises(InputError, match="no 'end_seconds' column"):
        read(tmp_path, "video,start_seconds,verdict\na.mp4,1,missed", videos)


def test_other_footage_of_the_same_name_is_another_video(tmp_path, videos, caplog):
    (tmp_path / "tuesday").mkdir()
    (tmp_path / "tuesday/a.mp4").touch()
    rows = "a.mp4,../tuesday/a.mp4,1,2,confirmed,\ngone.mp4,../tuesday/gone.mp4,1,2,confirmed,"
    (review,), (video,) = read(tmp_path / "out", HEADER + rows, videos)
    assert (video.path, video.labels) == (tmp_path / "tuesday/a.mp4", None)
    assert review.video_id == video.id != "a.mp4"
    assert "gone.mp4" in caplog.text


@given(st.text("=+-@'\"\\,; aé\udce9", min_size=1).map(str.strip).filter(bool))
def test_any_id_that_detect_writes_is_found_again(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write_csv(path, ["video", "start_seconds", "end_seconds", "verdict"], [[name, 1, 2, "missed"]])
    (review,), _ = read_reviews([path], [Video(name, Path("absent.mp4"))])
    assert review.video_id == name
