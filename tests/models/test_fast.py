import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers.videos import numbered_frame, run, write_video
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from lasvad.data import InputError
from lasvad.extract import extract, load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.models.accel.int8 import Int8Linear
from lasvad.models.accel.kernels import Int8Product, SignedInt8Product
from lasvad.models.accel.onednn import OneDnnInt8Product, fast_obstacle

needs_int8 = pytest.mark.skipif(fast_obstacle(torch.device("cpu")) is not None, reason="no int8 kernels")
CROPS = torch.from_numpy(np.stack([numbered_frame(37 * n, 32, 32) for n in range(12)])).movedim(3, 1)[:, None]


def encoder(tiny, fast, **options):
    return FeatureExtractor(load_recipe(tiny["recipe"], fast=fast, **options), tiny["weights"], "cpu")


def error(found, expected):
    """Each row's, relative."""
    found, expected = torch.as_tensor(found), torch.as_tensor(expected)
    return (found - expected).norm(dim=-1) / expected.norm(dim=-1)


@pytest.fixture(scope="module")
def fast(tiny):
    return encoder(tiny, True)


def test_fast_is_part_of_the_recipe(tiny, tmp_path):
    recipe = load_recipe(tiny["recipe"], fast=True)
    assert load_recipe(recipe, crops=3).fast
    assert not load_recipe(recipe, fast=False).fast
    video = write_video(tmp_path / "a.mp4")
    extract(video, tmp_path / "store", **tiny)
    with pytest.raises(InputError, match=r"another recipe \(fast: "):
        extract(video, tmp_path / "store", recipe=recipe, weights=tiny["weights"])


@pytest.mark.parametrize("name", ["c3d", "i3d", "RN50-quickgelu/openai", "ViT-B-16-SigLIP/webli"])
def test_other_networks_are_refused_before_their_weights_are_read(name, tmp_path):
    with pytest.raises(InputError, match="has no fast form; leave out --fast"):
        FeatureExtractor(load_recipe(name, fast=True), tmp_path / "absent.pt", "cpu")


@pytest.mark.parametrize(
    ("device", "machine", "capability", "reason"),
    [
        ("cuda:0", "x86_64", "AVX2", "cuda:0 is not a CPU"),
        ("cpu", "aarch64", "DEFAULT", "aarch64, not x86"),
        ("cpu", "x86_64", "DEFAULT", "no AVX2"),
    ],
)
def test_it_says_why_the_kernels_cannot_run(device, machine, capability, reason, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("torch.backends.mkldnn.is_available", lambda: True)
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: capability)
    assert reason in fast_obstacle(torch.device(device))


@needs_int8
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, len(CROPS) - 1), min_size=1, max_size=9))
def test_a_crop_does_not_depend_on_its_batch(fast, threads, chosen):
    threads(1)  # as extraction runs each batch
    alone = torch.cat([fast.encode(CROPS[[number]]) for number in chosen])
    assert torch.equal(fast.encode(CROPS[chosen]), alone)


@needs_int8
def test_a_video_does_not_depend_on_other_videos_or_on_threads(tiny, tmp_path, threads):
    paths = [write_video(tmp_path / f"{n}.mp4", n, size=(96, 64), options={"g": "20"}) for n in (17, 150)]
    threads(1)
    alone = run(paths[1:], encoder(tiny, True, crops=3))[0]
    threads(3)
    assert np.array_equal(run(paths, encoder(tiny, True, crops=3))[1].features, alone.features)
    assert torch.get_num_threads() == 3


@needs_int8
def test_the_error_is_small_and_does_not_grow_along_a_video(tiny, tmp_path):
    scene = numbered_frame(5, 32, 32) // 2
    dawn = [scene + number // 8 for number in range(1000)]  # too slow to notice from row to row
    path = write_video(tmp_path / "a.mp4", dawn, fps=1)
    encoders = [encoder(tiny, f, stride_seconds=1) for f in (True, False)]
    encoders[0].recipe = encoders[0].recipe.model_copy(update={"gate": False})  # it has an error of its own
    found, expected = (run([path], each)[0].features for each in encoders)
    errors = error(found, expected)
    assert 1e-4 < errors.min() < errors.max() < 0.03
    assert errors[-100:].mean() < 1.5 * errors[:100].mean()


@needs_int8
def test_outliers_spoil_nothing_and_the_class_token_is_nearest():
    torch.manual_seed(0)
    scale = torch.ones(129).index_fill(0, torch.tensor([3, 70]), 100)
    weight, bias = torch.randn(64, 129) / scale, torch.randn(64)
    layer = Int8Linear(weight, bias, OneDnnInt8Product, "cpu")
    layer(torch.randn(4, 50, 129) * scale)
    tokens = torch.randn(40, 50, 129) * scale
    tokens[:, 7] *= 1000
    errors = error(layer(tokens.clone()), functional.linear(tokens, weight, bias))
    assert errors.max() < 0.03
    assert errors[:, 0].mean() < 0.9 * errors[:, 1:].mean()


@needs_int8
def test_the_largest_products_do_not_saturate_without_vnni():
    script = """
import torch
from lasvad.models.accel.int8 import Int8Linear
from lasvad.models.accel.onednn import OneDnnInt8Product
weight = torch.tensor([[1.0, 1, 1, 1], [-1, -1, -1, -1], [1, -1, -1, 1], [1, 0, 0, 1]]).repeat(16, 32)
layer = Int8Linear(weight, torch.zeros(64), OneDnnInt8Product, "cpu")
layer(torch.tensor([[1.0, -1], [-1, 1]]).repeat(4, 25, 64))
tokens = torch.ones(4, 50, 128)
print(float((layer(tokens.clone()) - tokens @ weight.T).abs().max()))
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}  # read once, hence the process
    assert float(subprocess.check_output([sys.executable, "-c", script], env=environment)) < 3


@needs_int8
@pytest.mark.hub
def test_real_weights_stay_near_exact():
    frames = np.stack(
        [numbered_frame(1234, 224, 224), *(np.full((224, 224, 3), v, np.uint8) for v in (0, 255))]
    )
    crops = torch.from_numpy(frames).movedim(3, 1)[:, None]
    found, expected = (
        FeatureExtractor(load_recipe(fast=f), device="cpu").encode(crops) for f in (True, False)
    )
    assert 0.995 < torch.cosine_similarity(found, expected).min() < 0.99999


@given(zero=st.integers(0, 255), seed=st.integers(0, 9))
def test_the_product_for_a_gpu_equals_the_plain_one(zero, seed):
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randint(256, (21, 32), generator=generator, dtype=torch.uint8)
    weight = torch.randint(-63, 64, (16, 32), generator=generator, dtype=torch.int8)
    operands = weight, torch.rand(16, generator=generator), rows.shape
    assert torch.equal(SignedInt8Product(*operands)(rows, zero), Int8Product(*operands)(rows, zero))
