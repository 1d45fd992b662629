import json

import numpy as np
import pytest
from helpers.stores import make_store, noise
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, compare, import_features

REFERENCE = noise(64, 5, 32)


def unit(values):
    return values / np.linalg.norm(values, axis=2, keepdims=True)


def against(folder, values, reference=REFERENCE, pooled_frames=None):
    ours = make_store(folder / "ours", {"x/a.mp4": values}, pooled_frames)
    result = compare(ours, make_store(folder / "theirs", {"a": reference}), progress=False)
    json.dumps(result.to_json(), allow_nan=False)
    return result.videos["x/a.mp4"]


@pytest.mark.parametrize(
    ("values", "verdict", "causes"),
    [
        (REFERENCE.astype(np.float16), "same", []),
        (REFERENCE + 0.05 * noise(64, 5, 32, seed=1), "close", []),
        (noise(64, 5, 32, seed=1), "different", []),
        (np.zeros_like(REFERENCE), "different", []),
        (REFERENCE[:-1], "explained", ["row_count"]),
        (REFERENCE[1:], "explained", ["row_count", "row_offset"]),
        (REFERENCE[:, ::-1], "explained", ["crop_order"]),
        (REFERENCE[:, 3:4], "explained", ["crop_count"]),
        (unit(REFERENCE), "explained", ["normalisation"]),
        (REFERENCE * 255, "explained", ["scale"]),
        (np.concatenate([REFERENCE[:-1], noise(1, 5, 32)]), "explained", ["tail"]),
    ],
)
def test_verdicts_and_causes(tmp_path, values, verdict, causes):
    result = against(tmp_path, values)
    assert (result.verdict, list(result.causes)) == (verdict, causes)


def test_figures(tmp_path):
    result = against(tmp_path, np.float32([[[3, 4]]]), np.float32([[[5, 0]]]))
    assert (result.cosine, result.relative_l2) == pytest.approx((0.6, np.sqrt(20) / 5))


def test_rows_of_zeros_agree(tmp_path):
    assert against(tmp_path, np.zeros((4, 2, 3)), np.zeros((4, 2, 3))).verdict == "same"


def test_pooled_against_per_snippet(tmp_path):
    result = against(tmp_path, unit(REFERENCE.reshape(32, 2, 5, 32).mean(axis=1)), pooled_frames=1024)
    assert list(result.causes) == ["pooling", "normalisation"]
    assert result.aligned_relative_l2 < 1e-5


@given(offset=st.integers(-3, 3), order=st.permutations(range(5)), scale=st.sampled_from([1, 0.5, 3]))
def test_causes_are_found_together(tmp_path_factory, offset, order, scale):
    values = scale * REFERENCE[3 + offset : 23 + offset, order]
    result = against(tmp_path_factory.mktemp("stores"), values, REFERENCE[3:23])
    expected = {"row_offset": offset != 0, "crop_order": order != sorted(order), "scale": scale != 1}
    assert set(result.causes) == {cause for cause, present in expected.items() if present}
    assert not offset or result.causes["row_offset"].endswith(f"i{offset:+d}")
    assert order == sorted(order) or result.causes["crop_order"].endswith(str(order))
    assert result.aligned_relative_l2 < 1e-5


def test_the_worst_video_decides_and_the_unmatched_are_listed(tmp_path):
    ours = make_store(tmp_path / "ours", {"a": REFERENCE, "b": 2 * REFERENCE, "c": REFERENCE})
    result = compare(ours, make_store(tmp_path / "theirs", dict.fromkeys("abd", REFERENCE)))
    assert (result.verdict, result.causes, result.verdicts["same"]) == ("explained", {"scale": 1}, 1)
    assert (result.only_in_store, result.only_in_other) == (["c"], ["d"])


@pytest.mark.parametrize(
    ("other", "message"), [({"b": REFERENCE}, "none of its videos"), ({"a": noise(2, 1, 4)}, "one encoder")]
)
def test_stores_with_nothing_to_compare_are_refused(tmp_path, other, message):
    with pytest.raises(InputError, match=message):
        compare(make_store(tmp_path / "ours", {"a": REFERENCE}), make_store(tmp_path / "theirs", other))


@pytest.mark.shared
def test_causes_show_in_real_features_whose_rows_and_crops_are_alike(shared, tmp_path):
    dataset, features = shared / "data/shanghaitech/frames.csv", shared / "data/layouts/rtfm"
    real = import_features(dataset, tmp_path / "real", features=features).store["01_006"].features
    changed = np.roll(real, 1, axis=1)[1:] * (1 + 0.02 * noise(31, 10, 2048))
    assert list(against(tmp_path, changed, real).causes) == ["row_count", "row_offset", "crop_order"]
