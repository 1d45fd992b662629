"""What is kept between commands must save their work, and never change their results."""

import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lasvad.data import InputError
from lasvad.extract import cache, extractor, load_recipe, weights
from lasvad.extract.extractor import FeatureExtractor
from lasvad.models.encoders.clip import OpenClip
from lasvad.pipeline.detection.texts import embed_groups


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("LASVAD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(content=st.binary(max_size=40), place=st.integers(0, 100), is_cut=st.booleans())
def test_a_damaged_result_counts_as_missing(folder, content, place, is_cut):
    cache.remember(["kind", 1], content)
    assert cache.recall(["kind", 1]) == content
    (path,) = (folder / "kind").iterdir()
    stored = bytearray(path.read_bytes())
    place %= len(stored)
    stored[place] ^= 1
    path.write_bytes(stored[:place] if is_cut else stored)
    assert cache.recall(["kind", 1]) is None


def test_a_cache_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file in its place")
    assert [cache.remembered(["kind"], lambda number=number: number) for number in (1, 2)] == [1, 2]


def test_the_results_that_were_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 250_000)
    for name in "ab":
        cache.remember(["kind", name], bytes(100_000))
    for path in (folder / "kind").iterdir():
        os.utime(path, (0, 0))
    cache.recall(["kind", "a"])
    cache.remember(["kind", "c"], bytes(100_000))
    assert [cache.recall(["kind", name]) is not None for name in "abc"] == [True, False, True]


def test_texts_are_encoded_again_for_other_weights_libraries_or_plugins(tiny, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        FeatureExtractor, "embed_texts", lambda _, texts: calls.append(texts) or torch.rand(1, 4)
    )

    def is_encoded(weights_file=tiny["weights"], text="a fire"):
        calls.clear()
        encoder = FeatureExtractor(load_recipe(tiny["recipe"]), weights_file, "cpu")
        assert np.array_equal(embed_groups(encoder, [[text]]), embed_groups(encoder, [[text]]))
        return bool(calls)

    assert is_encoded() and not is_encoded() and is_encoded(text="a fall")
    assert is_encoded(tiny["recipe"])  # any other file
    plugin = tmp_path / "plugin.py"
    monkeypatch.setattr(extractor, "plugin_files", lambda: [plugin])
    for code in ("first", "edited"):
        plugin.write_text(code)
        assert is_encoded() and not is_encoded()
    monkeypatch.setattr(extractor, "_versions", lambda: ["newer"])
    assert is_encoded()


def test_known_weights_give_the_same_features_without_loading_the_text_tower(tiny, monkeypatch):
    crops = torch.zeros(1, 1, 3, 32, 32, dtype=torch.uint8)
    first, second = (FeatureExtractor(load_recipe(tiny["recipe"]), tiny["weights"], "cpu") for _ in range(2))
    expected = first.encode(crops)
    monkeypatch.setattr(OpenClip, "load", lambda *_: pytest.fail("the whole encoder was loaded"))
    assert torch.equal(second.encode(crops), expected)


def test_weights_are_hashed_again_only_once_their_file_has_changed(tiny, tmp_path, monkeypatch):
    recipe = FeatureExtractor(load_recipe(tiny["recipe"]), tiny["weights"], "cpu").recipe
    path, fetches = shutil.copy(tiny["weights"], tmp_path / "published"), []
    monkeypatch.setattr(weights, "fetch", lambda _: fetches.append(path) or path)
    monkeypatch.setattr(weights, "_SETTLED_SECONDS", -1)
    assert weights.verified_file(recipe) == weights.verified_file(recipe) == path
    assert len(fetches) == 1
    with path.open("r+b") as file:
        file.write(b"spoilt")
    os.utime(path, (0, 0))  # so that the test does not depend on the tick of the clock
    with pytest.raises(InputError, match="not the recipe's weights"):
        weights.verified_file(recipe)
