"""Folders, and the lists that Python users pass."""

import os
import shutil
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, Store, StoreDataset, Video, read_dataset
from lasvad.data.datasets.reading import ids_below_common_folder, read_datasets
from lasvad.data.datasets.splits import evaluation_split, training_split
from lasvad.data.files.walking import files_below

FIRE = ("fire",)


def make(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def meanings(root, **options):
    videos = read_dataset(root, **options)
    assert read_dataset(videos) == videos
    return {video.id: (video.labels, video.split) for video in videos}


@pytest.mark.parametrize(
    "expected",
    [
        {"train/normal/a": ((), "train"), "train/abnormal/a": (("abnormal",), "train")}
        | {"test/abnormal/a": (("abnormal",), "test"), "test/not normal/a": (("not normal",), "test")},
        {"train_normal/a": ((), "train"), "train_fire/a": (FIRE, "train"), "fire_test/a": (FIRE, "test")},
        {"normal/a": ((), None), "train accident/a": (("train accident",), None)},
        {"normal/a": ((), None), "fire/normal/a": (FIRE, None), "abnormal/cam1/a": (("abnormal",), None)},
        {"cam1/normal/a": ((), None), "cam2/fire/a": (FIRE, None)},
        {"site/fire/a": (FIRE, None), "site/fall/a": (("fall",), None)},
        {"fire/day/a": (FIRE, None), "fire/night/a": (FIRE, None)},
        {"UCSDped1/Train/a": (None, "train"), "UCSDped1/Test/a": (None, "test")},
        {"training/videos/a": (None, "train"), "testing_videos/a": (None, "test")},
        {"train/val/normal/a": ((), "val"), "test/fire/train/a": (FIRE, "test")},
        {"train/normal/a": ((), "train"), "train/fire/a": (FIRE, "train"), "test_fire/a": (FIRE, "test")}
        | {"test_hard/normal/a": ((), "test"), "testB/fire/a": (FIRE, "test")},
        {
            "normal/a": ((), None),
            "fire/a": (FIRE, None),
            "more/normal/a": ((), None),
            "more/Fire/a": (FIRE, None),
        },
        {"0/a": ((), None), "1/a": (("anomaly",), None)},
        {"1/a": (("1",), None), "2/a": (("2",), None)},
        {"Normal Videos/a": ((), None), "Anomaly Videos/a": (("anomaly",), None)},
        {
            "Videos/Anomaly-Videos-Part-1/Abuse/a": (("Abuse",), None),
            "Training_Normal_Videos_Anomaly/a": ((), "train"),
            "Training-Normal-Videos-Part-1/a": ((), "train"),
            "Testing_Normal_Videos_Anomaly/a": ((), "test"),
            "Normal_Videos_event/a": ((), None),
            "z_Normal_Videos_event/a": ((), None),
            "Normal_Videos_for_Event_Recognition/a": ((), None),
        },
        {
            "train/1-1004/A.B__#1_label_A": ((), "train"),
            "test/videos/v=x__#1_label_B1-G-0": (("Fighting", "Explosion"), "test"),
        },
        {"normal/a_label_A": ((), None), "fire/a_label_G-0-0": (FIRE, None)},
    ],
)
def test_folders_give_labels_and_splits(tmp_path, expected):
    expected = {f"{name}.mp4": meaning for name, meaning in expected.items()}
    assert meanings(make(tmp_path, expected)) == expected


@given(
    wrapper=st.sampled_from(["", "RWF-2000/", "data/site 1/"]),
    order=st.sampled_from(
        ["{split}/{label}", "{label}/{split}", "{split}_{label}", "{split}/videos/{label}"]
    ),
    splits=st.sampled_from([("train", "val", "test"), ("Training", "dev", "Testing")]),
    negative=st.sampled_from(["normal", "NORMAL", "NonViolence", "calm"]),
)
def test_any_arrangement_of_split_and_class_folders(tmp_path_factory, wrapper, order, splits, negative):
    expected = {
        f"{wrapper}{order.format(split=typed, label=label)}/a.mp4": (labels, split)
        for typed, split in zip(splits, ["train", "val", "test"], strict=True)
        for label, labels in [(negative, ()), ("fire", FIRE)]
    }
    assert meanings(make(tmp_path_factory.mktemp("d"), expected), normal=negative) == expected


def test_a_normal_name_must_match(tmp_path):
    make(tmp_path, ["Violence/a.mp4", "NonViolence/a.mp4", "calm/a.mp4"])
    assert [v.labels for v in read_dataset(tmp_path, normal=["non-violence", "Calm"])] == [
        (),
        ("Violence",),
        (),
    ]
    with pytest.raises(InputError, match=r"'NonViolent' that --normal names; did you mean 'NonViolence'"):
        read_dataset(tmp_path, normal="NonViolent")


@pytest.mark.parametrize(
    "name", ["NonViolence", "noFight", "no_fight", "negative", "nromal", "normal day", "false alarm"]
)
@pytest.mark.parametrize("others", [["fight"], ["fight", "normal"]])
def test_a_class_that_looks_negative_is_neither_trained_nor_evaluated_on(name, others):
    videos = read_dataset(Video(label, "a.mp4", label) for label in [name, *others])
    with pytest.raises(InputError, match=f"--normal '?{name}"):
        training_split(videos, "site", 0.2, 0)
    with pytest.raises(InputError, match="--normal"):
        evaluation_split(videos, "site", None)


@pytest.mark.parametrize("name", ["no_helmet", "noise", "abnormal", "non-normal", "paranormal", "notice"])
def test_other_classes_stay_anomalies(name):
    videos = [Video("a", "a.mp4", name), Video("b", "b.mp4", "normal")]
    assert evaluation_split(videos, "site", None)[0].labels == (name,)


def test_masks_and_system_folders_are_not_videos(tmp_path):
    videos = ["Test/Test001", "mask/01", "no_mask/01", "normal/01"]
    masks = ["Test/Test001_gt", "Test/Test001/masks", "Test/02_mask", "ground_truth/01", "Test/pixel_mask/01"]
    litter = ["normal/@eaDir/a.mp4", "$RECYCLE.BIN/a.mp4", "__MACOSX/a.mp4", "lost+found/a.mp4", "gt/a.avi"]
    make(tmp_path, [f"{name}/001.png" for name in videos + masks] + litter)
    assert [video.id for video in read_dataset(tmp_path)] == videos


def test_an_unreadable_folder_is_reported_and_passed_over(tmp_path, monkeypatch, caplog):
    make(tmp_path, ["normal/a.mp4", "fire/a.mp4", "lost+found/a"])
    scandir = os.scandir

    def guarded(path):
        if Path(path).name in ("fire", "lost+found"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        assert [video.id for video in read_dataset(tmp_path)] == ["normal/a.mp4"]
        assert files_below(tmp_path) == [tmp_path / "normal/a.mp4"]
        with pytest.raises(InputError, match="fire: Permission denied"):
            read_dataset(tmp_path / "fire")
    assert "fire (Permission denied)" in caplog.text
    assert "lost+found" not in caplog.text


@pytest.mark.parametrize("container", [list, tuple, iter])
def test_a_list_may_mix_paths_and_videos(tmp_path, container):
    make(tmp_path, ["cam1/0001.mp4", "cam2/0001.mp4"])
    (tmp_path / "m.csv").write_text("video,label,fps\nframes,1,10\n")
    items = [
        str(tmp_path / "cam1/0001.mp4"),
        tmp_path / "cam2",
        tmp_path / "m.csv",
        Video("own", tmp_path / "v"),
    ]
    assert [(video.id, video.labels, video.fps) for video in read_dataset(container(items), fps=5)] == [
        ("cam1/0001.mp4", None, 5),
        ("cam2/0001.mp4", None, 5),
        ("frames", ("anomaly",), 10),
        ("own", None, 5),
    ]


def test_a_file_named_again_keeps_its_label_and_split(tmp_path):
    make(tmp_path, ["test/fire/a.mp4"])
    (video,) = read_datasets([tmp_path, tmp_path / "test/fire/a.mp4"])
    assert (video.labels, video.split) == (FIRE, "test")


def test_paths_on_two_drives_get_ids():
    paths = [PureWindowsPath(r"C:\cam\1.mp4"), PureWindowsPath(r"D:\cam\1.mp4")]
    assert ids_below_common_folder(paths) == ["C:/cam/1.mp4", "D:/cam/1.mp4"]


@pytest.mark.parametrize("dataset", [None, 3, b"a.mp4", "", {"a.mp4": "fire"}, [("a.mp4", "fire")], [None]])
def test_anything_else_is_not_a_dataset(dataset):
    with pytest.raises(InputError, match="is not a dataset"):
        read_dataset(dataset)


@pytest.mark.parametrize("fps", [0, -1, float("nan"), "fast"])
def test_a_frame_rate_is_a_positive_number(fps):
    with pytest.raises(InputError, match="fps is"):
        read_dataset([Video("a", "a")], fps=fps)


@pytest.mark.parametrize(
    ("typed", "labels"),
    [
        ("fire", FIRE),
        (["fire", "Fall"], ("fire", "Fall")),
        ("fire+fall", ("fire", "fall")),
        (("normal",), ()),
        ("Normal", ()),
        ([], ()),
        ("N/A", None),
        (float("nan"), None),
    ],
)
def test_a_video_takes_labels_as_people_give_them(typed, labels):
    video = Video("a", "a.mp4", typed, "Testing")
    assert (video.path, video.labels, video.split) == (Path("a.mp4"), labels, "test")


def test_a_list_of_videos_takes_flags_and_normal_names():
    assert [v.labels for v in read_dataset([Video("a", "a", 0), Video("b", "b", 1)])] == [(), ("anomaly",)]
    assert read_dataset([Video("a", "a", "calm")], normal="calm")[0].labels == ()


def test_a_torch_dataset_takes_normal_names(tmp_path):
    store = Path(__file__).parents[1] / "released/0.1.0/stores/imported"
    store = Store(shutil.copytree(store, tmp_path / "store"))
    first, second, *_ = store
    dataset = StoreDataset(store, [Video(first, "a", "calm"), Video(second, "b", "fire")], normal="calm")
    assert dataset.classes == ["normal", "fire"]
    assert [dataset[index]["labels"].tolist() for index in (0, 1)] == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("videos", "derived"),
    [
        (["fire/1/rgb", "normal/1/rgb"], ["fire/1/flow_x", "fire/1/flow_y", "normal/1/depth"]),
        (["rgb/fire/1", "rgb/normal/1"], ["flow/fire/1", "optical_flow/normal/1"]),
        (["fire/1", "normal/1"], ["fire/1/flow", "normal/1/thumbnails"]),
        (["fire/a1", "normal/b1_rgb"], ["fire/a1_flow", "normal/b1_depth"]),
        (["depth/fall/1", "depth/normal/1"], []),
        (["flow/1", "frames/1", "normal/1", "normal/traffic flow"], []),
    ],
)
def test_folders_of_flow_beside_the_picture_are_not_videos(tmp_path, videos, derived):
    make(tmp_path, [f"{name}/001.png" for name in videos + derived])
    assert [video.id for video in read_dataset(tmp_path)] == videos


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("splits/Anomaly_Test.txt", "Abuse/Abuse028_x264.mp4"),
        ("Temporal_Anomaly_Annotation_for_Testing_Videos.txt", "Abuse028_x264.mp4  Abuse  165  240  -1  -1"),
    ],
)
def test_ucf_crimes_own_list_holds_out_its_anomalous_test_videos(tmp_path, caplog, name, line):
    abuse = [f"Anomaly-Videos-Part-1/Abuse/Abuse02{number}_x264.mp4" for number in (6, 7, 8)]
    normal = [f"Training_Normal_Videos_Anomaly/{number}.mp4" for number in (1, 2)]
    make(tmp_path, [*abuse, *normal, "Testing_Normal_Videos_Anomaly/3.mp4", name])
    training_split(read_dataset(tmp_path), "ucf", 0.5, 0)
    assert "only normal videos are held out" in caplog.text
    (tmp_path / name).write_text(f"{line}\r\n\r\n")
    train, val = training_split(read_dataset(tmp_path), "ucf", 0.5, 0)
    assert sorted(video.id for video in train + val) == abuse[:2] + normal


@pytest.mark.parametrize(
    ("row", "message"),
    [("fire,train", "split 'test' and also 'train'"), ("normal,", "label 'fire' and also")],
)
def test_manifests_that_disagree_about_a_file_are_refused(tmp_path, row, message):
    (tmp_path / "1.csv").write_text("video,label,split\na.mp4,fire,test\n")
    (tmp_path / "2.csv").write_text(f"video,label,split\na.mp4,{row}\n")
    with pytest.raises(InputError, match=message):
        read_dataset([tmp_path / "1.csv", tmp_path / "2.csv"])
