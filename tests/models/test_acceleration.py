"""Faster forms lean on private names of PyTorch and open_clip, and must give way when those change."""

from functools import partial

import open_clip
import pytest
import torch
from torch import nn

from lasvad.models.accel.compiling import compiled
from lasvad.models.accel.convolutions import fuse
from lasvad.models.accel.onednn import OneDnnConv, OneDnnLinear, choose_conv, choose_linear, fast_obstacle
from lasvad.models.encoders.clip import OpenClip
from lasvad.models.weights.checkpoints import WeightsError

CPU = torch.device("cpu")
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
needs_x86 = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs an x86 CPU with AVX2"
)


class Faulty:
    """An operator, with its overloads, whose results pass through `spoil`."""

    def __init__(self, operator, spoil):
        self.operator, self.spoil = operator, spoil

    def __call__(self, *arguments):
        return self.spoil(self.operator(*arguments))

    def __getattr__(self, overload):
        return Faulty(getattr(self.operator, overload), self.spoil)


def refuse(_):
    raise RuntimeError("expected at most 5 arguments\nDeclaration: ...")


@pytest.fixture(params=["missing", "raises", "wrong", "not a number"])
def break_operator(request, monkeypatch):
    def apply(namespace, name):
        operators = getattr(torch.ops, namespace)
        if request.param == "missing":
            monkeypatch.setattr(torch.ops, namespace, object())
            return
        spoil = {"raises": refuse, "wrong": lambda x: x * 1.01, "not a number": lambda x: x * torch.nan}
        monkeypatch.setattr(operators, name, Faulty(getattr(operators, name), spoil[request.param]))

    return apply


def assert_one_line(caplog, words):
    (message,) = caplog.messages
    assert words in message and "\n" not in message


@needs_x86
def test_the_installed_kernels_pass_and_the_trials_leave_no_trace(caplog):
    random_state = torch.get_rng_state()
    with torch.autocast("cpu"):
        assert choose_linear(CPU, torch.float32) is OneDnnLinear
    assert choose_conv(CPU, torch.float32) is OneDnnConv
    assert fast_obstacle(CPU) is None
    assert not caplog.records and torch.equal(torch.get_rng_state(), random_state)


@needs_x86
def test_clip_runs_on_plain_layers(break_operator, tiny, caplog):
    clip = OpenClip.load("tiny-clip", tiny["weights"])
    expected = clip.for_inference(CPU, torch.float32)(IMAGES)
    break_operator("mkldnn", "_linear_pointwise")
    torch.testing.assert_close(clip.for_inference(CPU, torch.float32)(IMAGES), expected)
    assert_one_line(caplog, "using plain ones")


@needs_x86
@pytest.mark.parametrize("operator", ["_convolution_pointwise", "_convolution_pointwise_"])
def test_video_networks_run_on_plain_layers(operator, break_operator, caplog):
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv3d(3, 64, 3, padding=1), nn.ReLU(), nn.Conv3d(64, 8, 3, padding=1), nn.ReLU()
    )
    clips = torch.randn(2, 3, 4, 6, 6)
    break_operator("mkldnn", operator)
    torch.testing.assert_close(fuse(layers, CPU, torch.float32)(clips), layers(clips))
    assert_one_line(caplog, "using plain ones")


@needs_x86
def test_fast_features_keep_their_values_without_the_kernels(break_operator, tiny, caplog):
    clip = OpenClip.load("tiny-clip", tiny["weights"])
    exact, fast = clip.for_inference(CPU, torch.float32)(IMAGES), clip.fast_form(CPU)(IMAGES)
    break_operator("onednn", "qlinear_pointwise")
    plain = clip.fast_form(CPU)(IMAGES)
    assert (plain - fast).norm() < 0.5 * (plain - exact).norm()
    assert_one_line(caplog, "slower than exact ones here")


def test_an_open_clip_that_differs_runs_its_own_code(tiny, monkeypatch, caplog):
    familiar = OpenClip.load("tiny-clip", tiny["weights"])
    features, texts = familiar.for_inference(CPU, torch.float32)(IMAGES), familiar.embed_texts(["a fire"])
    renamed = type("Renamed", (open_clip.model.QuickGELU,), {})  # which would pass for plain GELU
    monkeypatch.setattr("open_clip.model.QuickGELU", renamed)
    clip = OpenClip.load("tiny-clip", tiny["weights"])
    torch.testing.assert_close(clip.for_inference(CPU, torch.float32)(IMAGES), features)
    torch.testing.assert_close(clip.embed_texts(["a fire"]), texts)
    assert_one_line(caplog, "its own, slower code")
    with pytest.raises(WeightsError, match="finetuning only the last blocks needs a plain ViT"):
        clip.split(1, 1, 32, CPU, torch.float32)
    with pytest.raises(WeightsError, match="--fast needs"):
        clip.fast_form(CPU)


def test_the_image_tower_compiles_as_one_graph_for_one_shape(tiny, monkeypatch, caplog):
    """In float64, which takes the plain layers, as a GPU does."""
    network = OpenClip.load("tiny-clip", tiny["weights"]).for_inference(CPU, torch.float64)
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    quick = compiled(network, IMAGES)
    with torch.inference_mode():
        for images in (IMAGES + 1, IMAGES[:1]):
            torch.testing.assert_close(quick(images), network(images))
    assert len(graphs) == 1 and "cannot" not in caplog.text


@pytest.mark.parametrize("faulty", [refuse, lambda images: images * 3], ids=["raises", "wrong"])
def test_a_network_that_does_not_compile_runs_as_it_is(faulty, monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: faulty)
    assert compiled(torch.relu, IMAGES) is torch.relu
    assert_one_line(caplog, "cannot be compiled")
