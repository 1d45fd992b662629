import json

import numpy as np
import pytest
from helpers.stores import make_frame_folder, make_manifest
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, read_dataset
from lasvad.data.datasets.benchmarks.assembly import write_benchmark
from lasvad.data.datasets.benchmarks.official import SHANGHAITECH_CLASS
from lasvad.data.datasets.classes import describe, name_prompts
from lasvad.data.datasets.labels import XD_CLASSES
from lasvad.data.datasets.matching import stem
from lasvad.pipeline import manifest

NORMAL_TEST = "Testing_Normal_Videos_Anomaly/Normal_Videos_003_x264.mp4"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def spans(video):
    return [(event.start, event.end) for event in video.events]


def with_videos(benchmark, output, annotations, videos):
    """Every video has 100 frames, unless it holds the word 'broken'."""

    def frame_times(paths):
        return {
            p: InputError(f"{p}: broken") if p.read_text() == "broken" else np.arange(101.0) for p in paths
        }

    return write_benchmark(benchmark, output, annotations, videos, [], frame_times, overwrite=False)


@pytest.fixture
def ucf(tmp_path):
    files = {
        "splits/Anomaly_Train.txt": "Arson/Arson001_x264.mp4\r\n\r\n",
        "splits/Anomaly_Test.txt": f"Arson/Arson002_x264.mp4\n{NORMAL_TEST}",
        "Temporal_Anomaly_Annotation.txt": "Arson002_x264.mp4  Arson  5  20  90  120  \n"
        "Normal_Videos_003_x264.mp4  Normal  -1  -1  -1  -1  \n",
    }
    return write(tmp_path / "official", files)


@pytest.fixture
def xd(tmp_path):
    files = {
        "annotations.txt": "A.Film.2001__#1_label_G-B2-0.mp4 1 30\n",
        "annotations_multiclasses.txt": "A.Film.2001__#1_label_G-B2-0.mp4 B2 1 9 G 9 20 B1 20 30\n",
    }
    return write(tmp_path / "official", files)


def shanghaitech(folder, mask):
    write(folder, {"SH_Train.txt": "01_001", "SH_Test.txt": "01_0014"})
    for kind, values in {"test_frame_mask": mask, "test_pixel_mask": np.ones((2, 2, 2))}.items():
        (folder / kind).mkdir()
        np.save(folder / kind / "01_0014.npy", np.array(values, np.uint8))
    return folder


def test_ucf_crime_takes_lengths_by_stem_and_clips(ucf, tmp_path):
    frames = make_manifest(tmp_path, {"Arson002_x264": 100, "elsewhere/Normal_Videos_003_x264.mp4": 50})
    result = manifest("ucf-crime", tmp_path / "m.csv", annotations=ucf, frames=frames)
    train, test, normal = read_dataset(result.path)
    assert (train.labels, train.split, train.frame_count) == (("Arson",), "train", None)
    assert spans(test) == [(5, 20), (90, 100)]
    assert (normal.id, normal.labels, normal.frame_count) == (NORMAL_TEST, (), 50)
    assert (result.clipped, result.uncounted, result.failed) == ([test.id], [train.id], {})
    assert json.loads(json.dumps(result.to_json()))["videos"] == {"train": 1, "test": 2}


def test_paths_lead_to_the_videos_through_a_linked_output_folder(ucf, tmp_path):
    names = ["Part-1/Arson/Arson001_x264.mp4", "Part-1/Arson/Arson002_x264.mp4", f"Testing/{NORMAL_TEST}"]
    videos = write(tmp_path / "v", dict.fromkeys([*names, "Events/Normal_Videos_003_x264.mp4"], ""))
    (tmp_path / "deep/down").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep/down")
    result = with_videos("ucf-crime", tmp_path / "link/m.csv", ucf, videos)
    assert [video.path.resolve() for video in read_dataset(result.path)] == [videos / name for name in names]
    assert result.frames == {"train": 100, "test": 200}


def test_missing_and_unreadable_videos_are_listed_and_keep_their_rows(ucf, tmp_path):
    videos = write(tmp_path / "v", {"Arson001_x264.mp4": "", "Arson002_x264.mp4": "broken"})
    result = with_videos("ucf-crime", tmp_path / "m.csv", ucf, videos)
    assert "is missing" in result.failed[NORMAL_TEST]
    assert "broken" in result.failed["Arson/Arson002_x264.mp4"]
    assert len(read_dataset(result.path)) == 3


def test_another_file_is_replaced_only_when_asked(ucf, tmp_path):
    output = write(tmp_path, {"m.csv": "mine"}) / "m.csv"
    with pytest.raises(InputError, match="--overwrite"):
        manifest("ucf-crime", output, annotations=ucf)
    assert output.read_text() == "mine"
    manifest("ucf-crime", output, annotations=ucf, overwrite=True)
    manifest("ucf-crime", output, annotations=ucf)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"Temporal_Anomaly_Annotation.txt": "Arson002_x264.mp4 Arson 5"}, "line 1: cannot read '5'"),
        ({"Temporal_Anomaly_Annotation.txt": "Arson002_x264.mp4 Arson 9 5"}, "cannot read"),
        ({"Temporal_Anomaly_Annotation.txt": "Arson009_x264.mp4 Arson 5 9"}, "no interval for"),
        ({"splits/Anomaly_Train.txt": "Arson/Arson002_x264.mp4"}, "is also in"),
        ({"splits/Anomaly_Train.txt": ""}, "is empty"),
    ],
)
def test_bad_official_files_are_refused(ucf, tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        manifest("ucf-crime", tmp_path / "m.csv", annotations=write(ucf, files))


def test_bad_calls_are_refused(ucf, xd, tmp_path):
    output = tmp_path / "m.csv"
    with pytest.raises(InputError, match="unknown benchmark"):
        manifest("ucf", output, annotations=ucf)
    with pytest.raises(InputError, match="--videos or --frames"):
        manifest("xd-violence", output, annotations=xd)
    with pytest.raises(InputError, match="gives no length"):
        manifest("ucf-crime", output, annotations=ucf, frames=make_manifest(tmp_path, {"other": 5}))
    with pytest.raises(InputError, match="test_frame_mask"):
        manifest("shanghaitech", output, annotations=ucf)
    assert not output.exists()


def test_xd_violence_takes_its_list_and_splits_from_the_folders(xd, tmp_path):
    names = ["1/v=a__#1_label_B4-0-0", "1/v=b__#1_label_A", "2/A.Film.2001__#1_label_G-B2-0", "2/c_label_A"]
    videos = write(tmp_path / "v", {f"{name}.mp4": "" for name in [*names, "trailer"]})
    result = with_videos("xd-violence", tmp_path / "m.csv", xd, videos)
    found = read_dataset(result.path)
    assert [video.id for video in found] == [f"v/{name}.mp4" for name in names]
    assert [video.split for video in found] == ["train", "train", "test", "test"]
    assert found[2].labels == ("Explosion", "Shooting", "Fighting")
    assert [event.label for event in found[2].events] == ["Shooting", "Explosion", "Fighting"]
    assert "Fighting" in result.notes[0]
    binary = with_videos("xd-violence", tmp_path / "binary.csv", xd / "annotations.txt", videos)
    assert spans(read_dataset(binary.path)[2]) == [(1, 30)]


def test_xd_violence_in_one_folder_needs_a_split_column(xd, tmp_path):
    names = ["a_label_B4-0-0.mp4", "b_label_A.mp4", "A.Film.2001__#1_label_G-B2-0.mp4"]
    with pytest.raises(InputError, match="split column"):
        with_videos("xd-violence", tmp_path / "m.csv", xd, write(tmp_path / "v", dict.fromkeys(names, "")))


@given(mask=st.lists(st.booleans(), min_size=1, max_size=30))
def test_shanghaitech_events_rebuild_the_mask(tmp_path_factory, mask):
    folder = shanghaitech(tmp_path_factory.mktemp("masks"), mask)
    _, video = read_dataset(manifest("shanghaitech", folder / "m.csv", annotations=folder).path)
    assert [any(start <= frame < end for start, end in spans(video)) for frame in range(len(mask))] == mask
    assert (video.frame_count, bool(video.labels)) == (len(mask), any(mask))


def test_shanghaitech_frame_folders_are_counted(tmp_path):
    official = shanghaitech(tmp_path / "official", [0, 1, 1])
    make_frame_folder(tmp_path / "v/training/01_001", 4)
    make_frame_folder(tmp_path / "v/testing/frames/01_0014", 3)
    result = manifest("shanghaitech", tmp_path / "m.csv", annotations=official, videos=tmp_path / "v")
    assert (result.frames, result.failed) == ({"train": 4, "test": 3}, {})
    assert all(video.path.is_dir() for video in read_dataset(result.path))


def test_a_lost_mask_does_not_make_a_video_normal(tmp_path):
    official = write(shanghaitech(tmp_path, [1]), {"SH_Train.txt": "01_0015"})
    with pytest.raises(InputError, match="01_0015 has no mask"):
        manifest("shanghaitech", tmp_path / "m.csv", annotations=official)


def assert_described(names):
    assert all(sentences != name_prompts(name) for name, sentences in describe(names).items())


def test_descriptions_ship():
    assert_described([*XD_CLASSES.values(), SHANGHAITECH_CLASS])


def real(shared, tmp_path, benchmark, table):
    folder = shared / "data" / benchmark
    result = manifest(benchmark, tmp_path / "m.csv", annotations=folder / "official", frames=folder / table)
    assert not result.failed
    assert_described(result.classes)
    return result, read_dataset(result.path)


@pytest.mark.shared
def test_real_ucf_crime(shared, tmp_path):
    result, videos = real(shared, tmp_path, "ucf-crime", "manifest.csv")
    assert result.videos == {"train": 1610, "test": 290}
    assert (sum(result.frames.values()), result.frames["test"]) == (13_768_423, 1_111_808)
    assert len(result.clipped) == 5
    reference = read_dataset(shared / "data/ucf-crime/manifest.csv")
    assert {stem(v.id): (v.labels, v.events) for v in videos if v.split == "test"} == {
        stem(v.id): (v.labels, v.events) for v in reference if v.split == "test"
    }


@pytest.mark.shared
def test_real_xd_violence(shared, tmp_path):
    result, videos = real(shared, tmp_path, "xd-violence", "frames.csv")
    assert result.videos == {"train": 3954, "test": 800}
    assert sum(video.frame_count for video in videos) == 18_714_328
    assert sum(len(video.events) for video in videos) == 1272
    assert sum(bool(video.events) for video in videos) == 500


@pytest.mark.shared
def test_real_shanghaitech(shared, tmp_path):
    result, videos = real(shared, tmp_path, "shanghaitech", "frames.csv")
    assert (result.videos, result.frames["test"]) == ({"train": 238, "test": 199}, 141_870)
    assert sum(end - start for v in videos if v.split == "test" for start, end in spans(v)) == 7962
