import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, Video, read_dataset
from lasvad.data.datasets.classes import describe
from lasvad.data.datasets.description_files import read_descriptions
from lasvad.data.datasets.matching import match_names
from lasvad.data.datasets.reading import read_datasets
from lasvad.data.datasets.splits import evaluation_split, training_split
from lasvad.data.datasets.video import Interval
from lasvad.data.files.ownership import claim_folder

ROWS = [
    ["video", "label", "split", "events", "group", "frames"],
    ["a/one.mp4", "Fire+Road accident", "train", "10-20 Road accident=1:05-1:12.5", "g1", "2400"],
    ["b/two, v2.mp4", "normal", "test", "", "g2", ""],
]


def read(folder, text):
    (folder / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dataset(folder / "m.csv")


def as_text(rows, delimiter=",", newline="\n"):
    return "".join(delimiter.join(f'"{c}"' if delimiter in c else c for c in row) + newline for row in rows)


def test_a_clean_manifest(tmp_path):
    events = (Interval(10, 20), Interval(65, 72.5, "seconds", "Road accident"))
    assert read(tmp_path, as_text(ROWS)) == [
        Video("a/one.mp4", tmp_path / "a/one.mp4", ("Fire", "Road accident"), "train", events, "g1", 2400),
        Video("b/two, v2.mp4", tmp_path / "b/two, v2.mp4", (), "test", (), "g2"),
    ]


@given(
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    mark=st.sampled_from(["", "\ufeff"]),
    title=st.sampled_from([[], [["Cameras, 2026"], [""]], [["", "", ""]]]),
    pad=st.sampled_from(["", " ", "\xa0"]),
    slash=st.sampled_from("/\\"),
    shout=st.booleans(),
    count=st.sampled_from(["2400", "2400.0", "2,400", "2.400"]),
    extra=st.sampled_from([[], [""], ["notes"]]),
)
def test_manifests_as_people_save_them(
    tmp_path_factory, delimiter, newline, mark, title, pad, slash, shout, count, extra
):
    folder = tmp_path_factory.mktemp("m")
    rows = [
        [pad + cell.replace("/", slash).replace("2400", count) + pad for cell in row] + extra for row in ROWS
    ]
    if shout:
        rows[0] = [cell.upper() for cell in rows[0]]
        rows[2][1:3] = ["NORMAL", "Test"]
    text = mark + as_text([*title, *rows[:2], [""] * 3, rows[2], [""]], delimiter, newline)
    assert read(folder, text) == read(folder, as_text(ROWS))


@pytest.mark.parametrize("events", ["10-20 30-40", "10 - 20; 30\u201340", "10-20,30-40"])
def test_events_as_people_type_them(tmp_path, events):
    (video,) = read(tmp_path, f'video,label,events\na.mp4,fire,"{events}"\n')
    assert video.events == (Interval(10, 20), Interval(30, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.mp4,fire\n", "no 'video' column"),
        ("video,lable\na.mp4,fire\n", "line 1: unknown column 'lable'; did you mean 'label'"),
        ('video,label,notes\na.mp4,fire,"5 inch\nb.mp4,fire,\n', "a quote is not closed"),
        ('video,label,notes\na.mp4,fire,"big\nb.mp4,fire,\nc.mp4,fire,"small\n', "a quote is not closed"),
        ("video,label,notes\na.mp4,fire,Test\n", "column 'notes' holds splits"),
        ("video,label\n", "lists no videos"),
        ("video,label\na.mp4,fire\n./a.mp4,normal\n", "line 3: a.mp4 is also on line 2"),
        ("video,label\na,b.mp4,fire\n", "line 2: 3 cells under 2 columns"),
        ("video,label\na.mp4,normal+fire\n", "both normal and anomalous"),
        ("video,label\na.mp4,fire\0\n", "line 2: label .* holds a control character"),
        ("video,split\na.mp4,spare\n", "line 2: split is 'spare'"),
        ("video,label,events\na.mp4,fire,20-10\n", "must come after"),
        ("video,label,events\na.mp4,fire,1.5-3\n", "cannot read events"),
        ("video,label,events\na.mp4,normal,1-3\n", "a normal video has events"),
        ("video,label,events\na.mp4,fire,fall=1-3\n", "'fall' is not in the video's label"),
        (b"video\ncaf\x81.mp4\n", "not UTF-8"),
    ],
)
def test_bad_manifests_are_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        read(tmp_path, text)
    assert "m.csv" in str(caught.value)


@pytest.mark.parametrize("text", ["video,frames\na.mp4,9\nTotal,9\n", "```csv\nvideo,frames\na.mp4,9\n```\n"])
def test_a_footer_is_not_a_video(tmp_path, text):
    assert [video.id for video in read(tmp_path, text)] == ["a.mp4"]


def test_a_note_may_run_over_lines(tmp_path):
    assert len(read(tmp_path, 'video,notes\na.mp4,"dark,\nand wet"\nb.mp4,\n')) == 2


@pytest.mark.parametrize("prefix", ["", "features/videos/"])
def test_a_name_in_another_videos_folder_is_not_matched(prefix):
    ids = ["videos/cam1/001.mp4", "videos/cam2/002.mp4"]
    matched, _ = match_names(ids, [f"{prefix}cam2/001", f"{prefix}cam2/002"])
    assert matched == {ids[1]: f"{prefix}cam2/002"}


def test_a_class_is_spelt_one_way(tmp_path):
    videos = read(tmp_path, "video,label\na.mp4,Road Accident\nb.mp4,road_accident\n")
    assert videos[0].labels == videos[1].labels == ("Road Accident",)


def test_a_folders_subfolders_are_its_classes(tmp_path):
    names = [
        "Normal/a.MP4",
        "Normal/a1.jpg",
        "fire/day/a.avi",
        "fire/._a.avi",
        "fire/x/1.png",
        "b.mkv",
        "notes.txt",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "fire/loop").symlink_to(tmp_path)
    labels = {video.id: video.labels for video in read_dataset(tmp_path)}
    assert labels == {"Normal/a.MP4": (), "b.mkv": None, "fire/day/a.avi": ("fire",), "fire/x": ("fire",)}


def test_lasvads_own_output_is_passed_over_unless_it_is_named(tmp_path):
    claim_folder(tmp_path / "out", "detect", ["clips"])
    for name in ("a.mp4", "out/mine.mp4", "out/clips/a.mp4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [video.id for video in read_dataset(tmp_path)] == ["a.mp4", "out/mine.mp4"]
    assert [video.id for video in read_dataset(tmp_path / "out/clips")] == ["a.mp4"]


def test_one_name_in_two_folders_gets_two_ids(tmp_path):
    paths = [tmp_path / "a/v.mp4", tmp_path / "b/v.mp4"]
    for path in paths:
        path.parent.mkdir()
        path.touch()
    assert [video.id for video in read_datasets([*paths, paths[0]])] == ["a/v.mp4", "b/v.mp4"]


@given(groups=st.lists(st.integers(0, 14), min_size=30, max_size=80), seed=st.integers(0, 99))
def test_an_automatic_split_keeps_groups_whole_and_test_rows_out(tmp_path_factory, groups, seed):
    groups = [20, 20, 21, 21, *groups]
    videos = [
        Video(
            f"{n:02d}",
            tmp_path_factory.getbasetemp(),
            ("fire",) * (n % 2),
            "test" if n % 7 == 6 else None,
            (),
            str(group),
        )
        for n, group in enumerate(groups)
    ]
    train, val = training_split(videos, "m.csv", 0.2, seed)
    assert (train, val) == training_split(videos[::-1], "m.csv", 0.2, seed)
    assert not {video.group for video in train} & {video.group for video in val}
    assert sorted(train + val + evaluation_split(videos, "m.csv", None), key=lambda video: video.id) == videos
    assert {video.labels for video in train} == {video.labels for video in val} == {(), ("fire",)}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,fire\nb,fire", "no normal training videos"),
        ("a,normal\nb,normal", "no anomalous training videos"),
        ("a,normal\nb,fire\nc,", "no label for c"),
        ("a,normal\nb,fire", "too few independent videos"),
    ],
)
def test_datasets_that_cannot_train_are_explained(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        training_split(read(tmp_path, f"video,label\n{rows}\n"), "m.csv", 0.2, 0)


def test_descriptions_are_the_users_else_shipped_else_the_name(tmp_path):
    (tmp_path / "d.yaml").write_text("Fire: flames in a kitchen\n")
    found = describe(["fire", "RoadAccidents", "OpenGate"], read_descriptions(tmp_path / "d.yaml"))
    assert list(found) == ["normal", "fire", "RoadAccidents", "OpenGate"]
    assert found["fire"] == ["flames in a kitchen"]
    assert "crashing" in found["RoadAccidents"][0]
    assert found["OpenGate"][0] == "a photo of open gate."


def test_descriptions_as_people_paste_them(tmp_path):
    (tmp_path / "d.yaml").write_text(
        "```yaml\noff: a dark lamp\n010: a gate\nFire: flames\nfire: smoke\n```\n"
    )
    expected = {"off": ["a dark lamp"], "010": ["a gate"], "Fire": ["flames", "smoke"]}
    assert read_descriptions(tmp_path / "d.yaml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("fire: flames\nfall: a man\nfire: smoke\n", "line 3: 'fire' is given twice"), ("", "names no classes")],
)
def test_descriptions_that_would_be_lost_are_refused(tmp_path, text, message):
    (tmp_path / "d.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_descriptions(tmp_path / "d.yaml")
