"""Frames come in the order of the times in their names."""

import hashlib
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError
from lasvad.data.datasets.frame_folders import frame_images
from lasvad.data.store.fingerprint import Fingerprint


def ordered(folder, stems):
    for stem in stems:
        (folder / f"{stem}.jpg").write_text(stem)
    return [image.stem for image in frame_images(folder)]


@pytest.mark.parametrize(
    "pattern",
    [
        *("{:%d-%m-%Y_%H-%M-%S}", "cam1 {:%d.%m.%Y %H.%M.%S}", "{:%m-%d-%Y %I.%M.%S %p}", "{:%d%m%Y_%H%M%S}"),
        *("{:%a %b %d %Y %I.%M.%S %p}", "{:%d%b%Y_%Hh%Mm%Ss}", "Shot {:%Y-%m-%d at %I.%M.%S %p}"),
        *("{:%Y-%B-%d_%H%M%S}", "{:%Y%m%d%H%M%S}", "{:%d%m%Y%H%M%S}"),
    ],
)
@pytest.mark.parametrize("start", [datetime(2023, 12, 31, 23, 59, 50), datetime(2024, 1, 31, 11, 0, 0)])
@pytest.mark.parametrize("step_seconds", [1, 3600])
def test_dates_and_times_in_any_usual_form(tmp_path, pattern, start, step_seconds):
    stems = [pattern.format(start + timedelta(seconds=number * step_seconds)) for number in range(30)]
    assert ordered(tmp_path, stems) == stems


@given(st.sets(st.integers(0, 3000), min_size=1, max_size=20), st.sampled_from([0, 1_700_000_000]))
def test_seconds_whose_trailing_zeros_were_dropped(tmp_path_factory, milliseconds, start):
    stems = [f"t{start + number / 1000}" for number in sorted(milliseconds | {4000})]
    assert ordered(tmp_path_factory.mktemp("frames"), stems) == stems


@pytest.mark.parametrize("pattern", ["1.{}", "{}", "{:08d}", "01_02_{}"])
@pytest.mark.parametrize("first", [1, 2010])
def test_counters_are_neither_decimals_nor_dates(tmp_path, pattern, first):
    stems = [pattern.format(number) for number in range(first, first + 12)]
    assert ordered(tmp_path, stems) == stems


def test_dates_whose_order_depends_on_the_country_are_refused(tmp_path):
    with pytest.raises(InputError, match="day-first or month-first"):
        ordered(tmp_path, ["01-02-2024", "02-01-2024"])


def test_a_folder_that_was_stored_with_its_flow_interleaved_counts_as_changed(tmp_path):
    stems = [f"{kind}_{number}" for number in range(4) for kind in ("flow_x", "flow_y", "img")]
    ordered(tmp_path, stems)
    hashes = "".join(hashlib.sha256(stem.encode()).hexdigest() for stem in stems)
    modified_ns = max(path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.iterdir()])
    sha256 = hashlib.sha256(hashes.encode()).hexdigest()
    assert not Fingerprint(len("".join(stems)), modified_ns, sha256, tmp_path.stat().st_ino).matches(tmp_path)
