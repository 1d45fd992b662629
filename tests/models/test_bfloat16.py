"""Encoding in bfloat16 on a CPU: its attention, how an encoder is tried in it, and what stores keep."""

import logging
import math
import shutil

import numpy as np
import pytest
import torch
from helpers.videos import write_video
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from lasvad.data import InputError
from lasvad.extract import extract, load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.models.accel import attention, precision
from lasvad.models.accel.fusing import fused
from lasvad.models.encoders.clip import _PlainViT

needs_bfloat16 = pytest.mark.skipif(not precision.has_native_bfloat16(), reason="needs a CPU with bfloat16")
CROPS = precision.drawn_clips(5, 32).flatten(0, 1)[:, None]


@pytest.fixture(autouse=True)
def default_precision(monkeypatch, tmp_path):
    monkeypatch.delenv("LASVAD_PRECISION", raising=False)
    monkeypatch.setenv("LASVAD_CACHE", str(tmp_path / "cache"))


def encoder(tiny, **settings):
    return FeatureExtractor(load_recipe(tiny["recipe"]).model_copy(update=settings), tiny["weights"], "cpu")


def error(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


@given(
    queries=st.integers(1, 9),
    keys=st.integers(1, 9),
    offset=st.sampled_from([-200, -20, 0, 20, 200]),
    is_shared=st.booleans(),
)
def test_attention_equals_pytorchs_however_large_the_scores(queries, keys, offset, is_shared):
    generator = torch.Generator().manual_seed(queries * keys)
    query, key, value = (
        torch.randint(-1, 2, (2, 3, count, 4), generator=generator).float() for count in (queries, keys, keys)
    )
    query[0, ..., 0], key[0, ..., 0] = offset, 1  # which a softmax ignores
    key[0, :, ::8, 0] = float(is_shared)  # or these keys, by which the rest are centred, stand apart
    scale = 1 if abs(offset) == 200 else math.log(2)  # so that bfloat16 holds the scores exactly
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "_SCORE_COUNTS", range(10**6))
        patch.setattr(attention, "has_amx", lambda: False)
        found = attention.attend(query.bfloat16(), key.bfloat16(), value.bfloat16(), scale)
    expected = functional.scaled_dot_product_attention(query, key, value, scale=scale)
    torch.testing.assert_close(found.float(), expected, atol=0.03, rtol=0)


class Residual(nn.Module):
    """Its convolution's output is used twice, so the ReLU after it must not be fused into it."""

    def __init__(self):
        super().__init__()
        self.conv, self.relu = nn.Conv2d(8, 8, 3, padding=1), nn.ReLU()

    def forward(self, images):
        hidden = self.conv(images)
        return self.relu(hidden) + hidden


def small_network(middle):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), middle(), nn.Flatten(), nn.Linear(288, 16)
    network = nn.Sequential(*layers, nn.GELU(), nn.Linear(16, 16)).eval().requires_grad_(False)
    network[1].running_mean -= 1
    return network, torch.randn(3, 3, 8, 8)


@needs_bfloat16
def test_fused_layers_keep_the_function_and_more_float32_keeps_it_better():
    network, images = small_network(lambda: nn.Conv2d(8, 8, 1, groups=2))
    expected = network(images)
    half, whole = (
        error(fused(network, nn.Module.__call__, images[:1], torch.bfloat16, share)(images), expected)
        for share in (0, 1)
    )
    assert 0.02 > half > 1e-4 > whole
    assert torch.equal(network(images), expected)


@needs_bfloat16
def test_a_network_that_fusing_would_change_is_left_alone():
    network, images = small_network(Residual)
    assert fused(network, nn.Module.__call__, images[:1], torch.float32) is None


@needs_bfloat16
def test_features_are_near_those_of_float32_and_do_not_depend_on_their_batch(tiny, threads):
    threads(1)
    half, exact = encoder(tiny), encoder(tiny, bfloat16=False)
    assert (half.dtype, exact.dtype) == (torch.bfloat16, torch.float32)
    features = half.encode(CROPS)
    assert 1e-4 < error(features, exact.encode(CROPS)) < 0.02
    # Another extractor, which reads the verdict from the cache, stands for a job that resumes.
    assert torch.equal(encoder(tiny).encode(CROPS[3:].flip(0)).flip(0), features[3:])


@needs_bfloat16
@pytest.mark.parametrize("can_mix", [True, False])
def test_an_encoder_that_falls_short_keeps_some_or_all_layers_in_float32(tiny, monkeypatch, caplog, can_mix):
    exact, plain = encoder(tiny, bfloat16=False).encode(CROPS), _PlainViT.for_inference

    def coarse(tower, device, dtype):
        return lambda images: plain(tower, device, dtype)(images) + 0.2 * (dtype == torch.bfloat16)

    monkeypatch.setattr(_PlainViT, "for_inference", coarse)
    if not can_mix:
        monkeypatch.setattr("lasvad.extract.extractor.FLOAT32_SHARES", (0.0,))
    caplog.set_level(logging.INFO)
    found = encoder(tiny)
    assert error(found.encode(CROPS), exact) < 0.02
    assert found.dtype == (torch.bfloat16 if can_mix else torch.float32)
    assert ("runs in float32" in caplog.text) != can_mix


@needs_bfloat16
def test_a_store_goes_on_in_the_precision_that_it_began_in(tiny, tmp_path):
    videos = write_video(tmp_path / "a.mp4"), shutil.copy(tmp_path / "a.mp4", tmp_path / "b.mp4")
    features = {}
    for bfloat16 in (False, True):
        recipe = load_recipe(tiny["recipe"]).model_copy(update={"bfloat16": bfloat16})
        extract(videos[0], tmp_path / str(bfloat16), recipe=recipe, weights=tiny["weights"])
        store = extract(videos[1], tmp_path / str(bfloat16), **tiny).store
        features[bfloat16] = store["a.mp4"].features
        assert np.array_equal(store["b.mp4"].features, features[bfloat16])
    assert not np.array_equal(features[False], features[True])


def test_float32_can_be_asked_for_and_is_what_other_cpus_get(tiny, monkeypatch):
    monkeypatch.setenv("LASVAD_PRECISION", " Float32")
    assert encoder(tiny).dtype == torch.float32
    monkeypatch.setenv("LASVAD_PRECISION", "fp32")
    with pytest.raises(InputError, match="LASVAD_PRECISION is 'fp32'; set it to float32 or auto"):
        encoder(tiny)
    monkeypatch.delenv("LASVAD_PRECISION")
    monkeypatch.setattr("lasvad.extract.extractor.has_native_bfloat16", lambda: False)
    assert encoder(tiny).dtype == torch.float32


def test_attention_for_finetuning_has_pytorchs_gradients(monkeypatch):
    monkeypatch.setattr(attention, "has_amx", lambda: False)
    *inputs, weights = torch.randn(4, 1, 2, 200, 16, generator=torch.Generator().manual_seed(0))
    inputs = [part.requires_grad_() for part in inputs]
    own = attention.attend_with_gradients(*(part.bfloat16() for part in inputs))
    found, expected = (
        torch.cat(torch.autograd.grad((outputs * weights).sum(), inputs))
        for outputs in (own, functional.scaled_dot_product_attention(*inputs))
    )
    assert error(found, expected) < 0.02
