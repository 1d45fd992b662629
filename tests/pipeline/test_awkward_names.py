"""File names that are not UTF-8, are as long as a name can be, or differ very little."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.videos import write_video
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data.files import names
from lasvad.data.files.names import escaped, result_paths, unescaped
from lasvad.extract import extract
from lasvad.pipeline import detect, evaluate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")

NAMES = [
    "fire/caf\udce9.mp4",
    "fire/caf\udce8.mp4",
    "fire/caf\\udce9.mp4",
    "fire/café.mp4",
    "fire/CAFÉ.mp4",
    "fire/\udcff/two\r\nlines.mp4",
    "normal/a\\b.mp4",
    "normal/a/b.mp4",
    f"normal/{'é' * 125}1.mp4",
    f"normal/{'é' * 125}2.mp4",
]
PIECES = st.sampled_from(["\\", "u", "dce9", "005c", "\udce9", "a", "A", "/", "..", ".vtt", "é" * 63, "\n"])
IDS = st.lists(PIECES, min_size=1, max_size=7).map("".join)


@given(IDS)
def test_an_escaped_name_is_unicode_and_can_be_read_back(name):
    assert unescaped(escaped(name).encode().decode()) == name


@given(st.sets(IDS, min_size=2, max_size=12), st.booleans())
def test_every_id_gets_a_file_of_its_own_inside_the_folder(tmp_path_factory, ids, ignores_case):
    folder = tmp_path_factory.mktemp("out") / "captions"
    ids = {*ids, *(name.swapcase() for name in ids), *(f"{name}.vtt/a" for name in ids)}
    with pytest.MonkeyPatch.context() as patch:
        if ignores_case:
            patch.setattr(names, "_ignores_case", lambda folder: True)
        paths = result_paths(folder, [(name, ".vtt") for name in ids]).values()
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
    assert len([path for path in folder.rglob("*") if path.is_file()]) == len(ids)
    if ignores_case:
        assert len({str(path).casefold() for path in paths}) == len(ids)


def test_every_output_keeps_awkward_names_apart(tmp_path, tiny, caplog):
    videos, out = tmp_path / "videos\udce9", tmp_path / "out\udce9"
    for number, name in enumerate(NAMES):
        (videos / name).parent.mkdir(parents=True, exist_ok=True)
        codec = "mpeg4" if number % 2 else "libx264"  # the first needs a preview
        shutil.move(write_video(tmp_path / "new.mp4", 20 + 17 * number, codec=codec), videos / name)
    store = extract(videos, tmp_path / "store", **tiny, progress=False).store
    options = {"store": store.path, "weights": tiny["weights"], "classes": "fire", "progress": False}
    for _ in range(2):  # the second replaces the first's files
        found = detect(videos, out, threshold=0, clips=True, **options).videos
    assert not caplog.messages

    assert {video["id"] for video in json.loads((out / "events.json").read_bytes())["videos"]} == set(NAMES)
    for table in ("events.csv", "snippets.csv"):
        with (out / table).open(encoding="utf-8", newline="") as file:
            assert {unescaped(row["video"]) for row in csv.DictReader(file)} == set(NAMES)
    event_count = sum(len(video.events) for video in found.values())
    for folder, suffix, count in [
        ("captions", "vtt", 10),
        ("curves", "png", 10),
        ("clips", "mp4", event_count),
    ]:
        assert len(list((out / folder).rglob(f"*.{suffix}"))) == count
    assert all((out / f"captions/{name}.vtt").exists() for name in NAMES if len(os.fsencode(name)) < 200)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "clips/fire/caf%E9.mp4." in page
    assert '"problem":' not in page
    with np.load(out / "scores.npz") as arrays:
        assert len(arrays["fire/caf\\udce9.mp4"]) == 20

    # Every video has its own length, so one that took another's scores would be refused.
    again = evaluate(videos, tmp_path / "again", scores=out / "scores.npz", progress=False)
    direct = evaluate(videos, tmp_path / "direct", **options)
    assert (again.videos, again.failed, again.video_auc) == (10, {}, direct.video_auc)
    assert set(json.loads((tmp_path / "again/evaluation.json").read_bytes())["unannotated"]) == set(NAMES[:6])


def test_an_ordinary_id_keeps_its_name(tmp_path):
    ids = {"a/b.mp4": "a/b.mp4", "/x/../y.avi": "x/__/y.avi", "C:/v/1.mp4": "C/v/1.mp4"}
    paths = result_paths(tmp_path, [(name, ".vtt") for name in ids])
    assert [path.relative_to(tmp_path) for path in paths.values()] == [Path(f"{p}.vtt") for p in ids.values()]
