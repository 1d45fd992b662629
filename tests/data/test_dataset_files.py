"""Manifests and description files, as people save them."""

import datetime

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lasvad.data import InputError, read_dataset
from lasvad.data.datasets.description_files import read_descriptions
from lasvad.data.datasets.video import Interval
from lasvad.data.files.atomic import read_text
from lasvad.data.files.settings import read_mapping

ANOMALY = ("anomaly",)


def read_column(folder, name, cells, **options):
    rows = "".join(f'{number}.mp4,"{cell}"\n' for number, cell in enumerate(cells))
    (folder / "m.csv").write_text(f"video,{name}\n{rows}", encoding="utf-8")
    videos = read_dataset(folder / "m.csv", **options)
    assert read_dataset(videos) == videos
    return videos


@pytest.mark.parametrize(
    ("expected", "normal"),
    [
        ({"0": (), "1": ANOMALY}, ()),
        ({"0.0": (), "1,0": ANOMALY, "normal": (), "": None}, ()),
        ({"FALSE": (), "True": ANOMALY, "no": (), "Yes": ANOMALY}, ()),
        ({"0": ANOMALY, "1": ()}, "1"),
        ({"0": (), "1": ("1",), "2.0": ("2",)}, "0"),
        ({"normal": (), "1": ("1",), "2": ("2",)}, ()),
        ({"normal.": (), "Normal video": (), "fire.": ("fire",), "none": ()}, "none"),
        (dict.fromkeys(["N/A", "n.a.", "#N/A", "-", "?", "NaN", "None", "unknown", "#REF!", "not sure"]), ()),
        (
            dict.fromkeys(
                ["fire, fight", "fire;fight", "['fire', 'fight']", "fire/fight"], ("fire", "fight")
            ),
            (),
        ),
        (
            {
                "\uff4e\uff4f\uff52\uff4d\uff41\uff4c": (),
                "d\xe9g\xe2t": ("dégât",),
                "de\u0301ga\u0302t": ("dégât",),
            },
            (),
        ),
        ({"hit and run": ("hit and run",), "fall (slow, staged)": ("fall (slow, staged)",)}, ()),
    ],
)
def test_labels_as_people_type_them(tmp_path, expected, normal):
    videos = read_column(tmp_path, "label", expected, normal=normal)
    assert [video.labels for video in videos] == list(expected.values())


@pytest.mark.parametrize("name", ["split", "subset", "Set", "fold", "Aufteilung"])
def test_a_split_column_may_have_any_name(tmp_path, name):
    videos = read_column(tmp_path, name, ["train", "dev", "Test set", ""])
    assert [video.split for video in videos] == ["train", "val", "test", None]


@pytest.mark.parametrize(("name", "cells"), [("vehicle", ["train", "bus"]), ("fold", ["1", "2"])])
def test_other_columns_are_not_splits(tmp_path, name, cells):
    assert [video.split for video in read_column(tmp_path, name, cells)] == [None, None]


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("label", ["0", "1", "2"], "are numbers.*--normal"),
        ("label", ["-1", "1"], "are numbers.*--normal"),
        ("subset", ["train", "test-hard"], "'subset' holds splits"),
        ("use", ["train", "test", "spare"], "'use' holds splits"),
        ("is_test", ["0", "1"], "'is_test' holds splits"),
        ("fps", ["0"], "line 2: fps is '0'"),
        ("events", ["0:01-3"], "cannot read events"),
        ("events", ["20-Oct"], "made events a date"),
    ],
)
def test_ambiguous_columns_are_refused(tmp_path, name, cells, message):
    with pytest.raises(InputError, match=message):
        read_column(tmp_path, name, cells)


def test_an_empty_split_cell_does_not_hide_a_test_row(tmp_path):
    (tmp_path / "m.csv").write_text("video,split,subset\na.mp4,train,train\nb.mp4,,test\n")
    with pytest.raises(InputError, match="'subset' holds out line 3"):
        read_dataset(tmp_path / "m.csv")


@pytest.mark.parametrize(
    "text",
    [
        *("0:01.5-0:03", "0:01,5-0:03", "00:00:01.500-00:00:03.000", "00:00:01,500 --> 00:00:03,000"),
        *("0:01.5 to 0:03", "0:01.5\u20140:03", "1.5s-3s", "1.5-3 s", "1,5 - 3 sec", "0m1.5s-0m3s"),
    ],
)
@pytest.mark.parametrize("separator", [" ", ",", "; "])
def test_times_as_people_type_them(tmp_path, text, separator):
    (video,) = read_column(tmp_path, "events", [separator.join([text, text, "60-130"])])
    assert video.events == (Interval(1.5, 3, "seconds"), Interval(1.5, 3, "seconds"), Interval(60, 130))


def test_frame_rates_as_people_type_them(tmp_path):
    videos = read_column(tmp_path, "fps", ["10", "29,97", "25 FPS", "30000/1001", "N/A"], fps=5)
    assert [video.fps for video in videos] == [10, 29.97, 25, 30000 / 1001, 5]


@example(name="€0.mp4,½", encoding="utf-8")
@example(name="5°0.mp4,Ü", encoding="cp1252")
@given(
    name=st.lists(st.sampled_from(["café", "Straße", "5°", "€", "½", "a"]), min_size=1).map(" ".join),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_text_is_read_in_the_encodings_that_excel_writes(tmp_path_factory, name, encoding):
    path = tmp_path_factory.getbasetemp() / "encoded.csv"
    path.write_bytes(f"video\r\n{name}\r\n".encode(encoding))
    assert read_text(path) == f"video\n{name}\n"


def workbook_of(*sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    return workbook


def test_a_workbook_reads_as_its_csv_does(tmp_path):
    rows = [
        ["Cameras"],
        ["Video", "label", "split", "frames"],
        ["é.mp4", 1, "test", 2400.0],
        ["b.mp4", False],
    ]
    workbook = workbook_of(rows)
    workbook.worksheets[1].merge_cells("C3:C4")
    workbook.save(tmp_path / "m.xlsx")
    (tmp_path / "m.csv").write_text("video,label,split,frames\né.mp4,1,test,2400\nb.mp4,0,test,\n", "utf-8")
    assert read_dataset(tmp_path / "m.xlsx") == read_dataset(tmp_path / "m.csv")


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["video", "events"], ["a.mp4", datetime.date(2026, 10, 20)]]], "line 2: .* made events a date"),
        ([[["video"], ["a.mp4"]], [["video"], ["b.mp4"]]], "put all rows on one"),
        ([[["file"]]], "no 'video' column"),
    ],
)
def test_unclear_workbooks_are_refused(tmp_path, sheets, message):
    workbook_of(*sheets).save(tmp_path / "m.xlsx")
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path / "m.xlsx")


def test_a_damaged_workbook_is_refused(tmp_path):
    (tmp_path / "m.xlsx").write_text("video\na.mp4\n")
    with pytest.raises(InputError, match="not a readable workbook"):
        read_dataset(tmp_path / "m.xlsx")


def descriptions_in(folder, text):
    (folder / "d.yaml").write_text(text, encoding="utf-8")
    return read_descriptions(folder / "d.yaml")


@given(
    opening=st.sampled_from(
        [
            "",
            "Sure! Here are the descriptions:\n",
            "Here you go.\n\n",
            "Output:\n",
            "Got it.\n",
            "# my site\n---\n",
        ]
    ),
    closing=st.sampled_from(["", "\nLet me know if you need more!", "\nNote: I avoided negation."]),
    fence=st.sampled_from(["{}", "```yaml\n{}```\n"]),
    form=st.sampled_from(
        [
            *("gate: {}\n", "gate: {} # a comment\n", "gate:\n- {}\n", 'gate: "{}" #comment\n'),
            *("**gate:**\n  1. {}\n", "gate:\n\t* {}\n", "classes:\n  gate:\n    - {}\n"),
            *("classes:\n- name: gate\n  description: {}\n", "gate:\n  descriptions:\n  - {}\n"),
        ]
    ),
    sentence=st.sampled_from(["gate #3 is open", "a sign: exit", "a sign: exit: left", "at 12:30", "no"]),
)
def test_descriptions_as_chat_models_write_them(tmp_path_factory, opening, closing, fence, form, sentence):
    text = opening + fence.format(form.format(sentence)) + closing
    assert descriptions_in(tmp_path_factory.getbasetemp(), text) == {"gate": [sentence]}


@pytest.mark.parametrize(
    "text",
    [
        *("classes:\n  - fire\n  - gate #3\n", "classes: [fire, gate #3]", "classes: fire, gate #3"),
        *("- fire\n- gate #3\n", "fire\ngate #3\n", "fire, gate #3", "fire:\ngate #3:\n"),
        *("names:\n  0: fire\n  1: gate #3\n", "Here are the classes:\n1. fire\n2. gate #3\n"),
    ],
)
def test_a_list_of_names_is_classes_without_sentences(tmp_path, text):
    assert descriptions_in(tmp_path, text) == {"fire": [], "gate #3": []}


@pytest.mark.parametrize("name", ["Note", "label", "great hall", "person climbing over your fence"])
def test_a_class_is_not_taken_for_a_remark(tmp_path, name):
    assert descriptions_in(tmp_path, f"{name}:\n  - a thing\n") == {name: ["a thing"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fire: 3\n", "give a sentence"),
        ("Hier sind die Beschreibungen:\nfire: flames\n", "delete it if it is not a class"),
        ("## fire\n- a cctv image of flames in a room\n", "is under no class"),
    ],
)
def test_unclear_descriptions_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        descriptions_in(tmp_path, text)


def test_settings_keep_their_comments_and_numbers(tmp_path):
    (tmp_path / "c.yaml").write_text("epochs: 3 #4 was too many\n")
    assert read_mapping(tmp_path / "c.yaml") == {"epochs": 3}
