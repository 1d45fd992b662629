"""Regions and ignored boxes, as people type them in options, in Python and in manifests."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, Video, read_dataset
from lasvad.data.datasets.area import Area
from lasvad.data.datasets.boxes import looks_like_box, parse_ignore, parse_region
from lasvad.data.datasets.reading import read_datasets

DOOR, CLOCK, ROAD = (0.1, 0.0, 0.9, 0.75), (0.8, 0.0, 1.0, 0.1), (0.0, 0.7, 1.0, 1.0)
DOOR_TEXTS = [
    "0.1,0,0.9,0.75",
    " .1, 0, .9, .75 ",
    "0.1 0 0.9 0.75",
    "0.1;0;0.9;0.75",
    "0,1;0;0,9;0,75",
    "0,1 0,0 0,9 0,75",
    "0,1, 0, 0,9, 0,75",
    "[0.1, -0.0, 0.9, 0.75]",
    "(0.1,0),(0.9,0.75)",
    "10%,0,90%,75%",
    "10 %; 0 %; 90,0 %; 75\xa0%",
    "'0.1,0,0.9,0.75',",
    "\u201c0.1\uff0c0\uff0c0.9\uff0c0.75\u201d",
]


@pytest.mark.parametrize("value", [*DOOR_TEXTS, list(DOOR), np.float32(DOOR), ["0.1", "0", ".9", ".75"]])
def test_every_way_of_writing_a_box_gives_the_same(value):
    assert parse_region(value) == DOOR
    assert parse_ignore(value) == parse_ignore([value, DOOR]) == (DOOR,)
    assert not isinstance(value, str) or looks_like_box(value)


@pytest.mark.parametrize(
    "value",
    [
        "0.8,0,1,0.1;0,0.7,1,1",
        "0,0.7,1,1 0.8,0,1,0.1",
        "0,8 0 1 0,1 | 0 0,7 1 1",
        "[[0.8, 0, 1, 0.1],\n[0, 0.7, 1, 1]]",
        ["0,8;0;1;0,1", ROAD],
        np.array([CLOCK, ROAD]),
    ],
)
def test_several_boxes_may_be_ignored_but_not_watched(value):
    assert parse_ignore(value) == (ROAD, CLOCK)
    with pytest.raises(InputError, match="2 boxes"):
        parse_region(value)


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        ("100,50,640,360", "divide pixels"),
        ("0px 0px 1px 1px", "divide pixels"),
        ("10,20,90,80%", "its %"),
        ((-0.1, 0, 1, 1), "no fraction"),
        ("0,1,0,2,0,9,0,8", "decimals with a point"),
        ("0.9,0.8,0.1,0.1", "swapped corners write 0.1,0.1,0.9,0.8"),
        ("0.6,0.1,0.3,0.5", "width and height write 0.6,0.1,0.9,0.6"),
        ("0.5,0.5,0.5,0.9", "less than right"),
        ("0.1", "four numbers"),
        ("", "four numbers"),
        ("0,0,0.5;0.5,0.5,0.5,1,1", "four numbers"),
        ("x=0.1,y=0.1,w=0.5,h=0.5", "left,top,right,bottom"),
        ((0, 0, float("nan"), 1), "left,top,right,bottom"),
        ({0.1, 0.2, 0.8, 0.9}, "left,top,right,bottom"),
        (0.5, "left,top,right,bottom"),
        ("0,0,0.001,1", "widen"),
    ],
)
def test_an_unclear_box_is_refused_with_its_remedy(value, remedy):
    with pytest.raises(InputError, match=remedy) as caught:
        Video("a", "a.mp4", region=value)
    assert "\n" not in str(caught.value)


@given(st.lists(st.integers(0, 100), min_size=4, max_size=4, unique=True), st.sampled_from([" ", ";", ", "]))
def test_percentages_and_decimal_commas_equal_fractions(edges, separator):
    edges.sort()
    box = tuple(edge / 100 for edge in edges)
    assert parse_region(separator.join(f"{edge}%" for edge in edges)) == box
    assert parse_region(separator.join(str(edge).replace(".", ",") for edge in box)) == box


def test_something_must_be_left_to_watch():
    with pytest.raises(InputError, match="nothing to watch"):
        Video("a", "a.mp4", region=DOOR, ignore="0,0,0.5,1; 0.5,0,1,0.8")
    assert Video("a", "a.mp4", region=DOOR, ignore="0,0,0.5,1; 0.5,0,1,0.7").area


def manifest(folder, text):
    (folder / "videos.csv").write_text(text)
    return folder / "videos.csv"


def test_a_rows_region_replaces_the_options_and_its_ignored_boxes_add(tmp_path):
    path = manifest(tmp_path, 'video,Region,ignore\na.mp4,"0.1,0,0.9,0.75",no\nb.mp4,N/A,0 0.7 1 1\nc.mp4\n')
    assert [video.area for video in read_dataset(path)] == [Area(DOOR), Area(ignore=(ROAD,)), None]
    half = (0.5, 0, 1, 1)
    assert [video.area for video in read_dataset(path, region=half, ignore=CLOCK)] == [
        Area(DOOR, (CLOCK,)),
        Area(half, (CLOCK, ROAD)),
        Area(half, (CLOCK,)),
    ]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("region,ignore", "north,yes"),
        ("region,ignore,a,b", "0,0,1,1"),
        ("region,region", "EU,us-east-1"),
        ("region,ignore", '"51.5, -0.12",60-130 200-250'),
        ("region,ignore", '"1,2,3",0.5-3s 10-12s'),
        ("regions,ignored", "Zone 1.2.3,about 50% of cameras 1 and 2"),
        ("religion,ignores", "none,0.5"),
    ],
)
def test_unrelated_columns_are_passed_over(tmp_path, header, cells):
    (video,) = read_dataset(manifest(tmp_path, f"video,{header}\na.mp4,{cells}\n"))
    assert video.area is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,region\na.mp4,0.1,0,0.9,0.75", "line 2.*quotes"),
        ("video,region,ignore,group,note\na.mp4,0.1,0,0.9,0.75", "line 2.*quotes"),
        ("video;ignore;a;b;c\na.mp4;(0,1;0;0,9;0,75)", "line 2.*quotes"),
        ('video,region\na.mp4,"100,50,640,360"', "line 2.*pixels"),
        ('video,region\na.mp4,"0.1,0,0.9"', "line 2.*four numbers"),
        ('video,region\na.mp4,"0.1,0,0.9,O.75"', "line 2.*left,top"),
        ('video,region\na.mp4,"x=10, y=10, w=50, h=50"', "line 2.*left,top"),
        ("video,region\na.mp4,0 0 1 1\nb.mp4,north", "line 3.*'north'"),
        ("video,regoin\na.mp4,0 0 0.5 1", "did you mean 'region'"),
    ],
)
def test_a_box_in_a_manifest_is_never_passed_over(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_dataset(manifest(tmp_path, text))


def test_a_file_that_is_given_twice_keeps_its_one_area():
    door, plain = Video("a", "a.mp4", region=DOOR), Video("b", "a.mp4")
    assert [video.region for video in read_datasets([door, plain], region=ROAD)] == [DOOR]
    with pytest.raises(InputError, match="list it once"):
        read_datasets([door, Video("b", "a.mp4", region=ROAD)])
