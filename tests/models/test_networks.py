import json
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers.checkpoint_files import random_tensors, save_as_published, write_random_checkpoint
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.nn import functional

from lasvad.models.accel.conv_forms import FourFrameConv, PairedColumnsConv, TwoStepConv, quickest_conv
from lasvad.models.accel.onednn import choose_conv
from lasvad.models.accel.pooling import max_pool
from lasvad.models.encoders.layers import pad, same_padding
from lasvad.models.encoders.layouts import LayoutEncoder
from lasvad.models.encoders.pytorchvideo_import import import_pytorchvideo
from lasvad.models.encoders.registry import find_encoder
from lasvad.models.weights.checkpoints import WeightsError

CPU = torch.device("cpu")
NAMES = ["c3d-caffe", "i3d-inception", "i3d-resnet", "i3d-r50"]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As extraction runs them. On a busy machine it is also much the faster way."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def distance(actual, expected):
    assert actual.shape == expected.shape
    return float((actual.detach().cpu() - expected).norm() / expected.norm())


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def load(name, tensors, folder):
    save_as_published(name, tensors, folder / "weights")
    try:
        return find_encoder(name).load(name, folder / "weights")
    finally:
        (folder / "weights").unlink()  # hundreds of megabytes, and pytest keeps its folders


@pytest.fixture(scope="module", params=NAMES)
def case(request, tmp_path_factory):
    """A network, two clips, and the features that its plain form gives them."""
    name = request.param
    network = load(name, random_tensors(name), tmp_path_factory.mktemp(name))
    clips = noise(2, 3, 16, 112, 112) if name.startswith("c3d") else noise(2, 3, 16, 45, 64)
    with torch.no_grad():
        return name, network, clips, network(clips)


@pytest.mark.shared
@pytest.mark.parametrize(
    ("oracle", "name"),
    [
        ("c3d-davidea", "c3d"),
        ("c3d-openmmlab", "c3d"),
        ("i3d-inception", "i3d-inception"),
        ("i3d-r50-baseline", "i3d-resnet"),
        ("i3d-r50-nonlocal", "i3d-resnet"),
    ],
)
def test_features_match_the_original_code(oracle, name, shared, tmp_path):
    fill = runpy.run_path(str(shared / "oracles" / "fill.py"))
    layout = shared / "oracles" / f"{oracle}.json"
    facts = json.loads(layout.read_text())
    tensors = {key: torch.from_numpy(array) for key, array in fill["weights"](layout).items()}
    clip = torch.from_numpy(fill["clip"](facts["input_shape"]))
    expected = torch.from_numpy(np.load(layout.with_suffix(".npy")))
    network = load(name, tensors, tmp_path)
    with torch.no_grad():
        assert distance(network(clip)[0], expected) < 1e-4
    assert distance(network.for_inference(CPU, torch.float32)(clip)[0], expected) < 1e-4
    if oracle == "c3d-davidea":
        caffe = load("c3d-caffe", tensors, tmp_path).for_inference(CPU, torch.float32)(clip)[0]
        departure = facts["relative_l2_if_wrong"]["pool5 unpadded and rounded up, as in Caffe"]
        assert distance(caffe, expected) == pytest.approx(departure, abs=0.005)


def test_networks_load_trainable_in_eval_mode(case):
    _, network, _, features = case
    assert features.shape == (2, network.dim)
    assert 0.1 < features.std() < 30
    assert not any(module.training for module in network.modules())
    assert all(weight.requires_grad and weight.device == CPU for weight in network.parameters())


def test_the_fast_form_agrees_when_threads_share_it(case):
    _, network, clips, features = case
    before = clips.clone()
    encode = network.for_inference(CPU, torch.float32)
    with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        one_by_one = torch.cat(list(pool.map(encode, clips.split(1))))
    assert distance(one_by_one, features) < 1e-5
    assert distance(encode(clips), features) < 1e-5
    assert torch.equal(clips, before)


def test_the_fast_form_agrees_without_onednn(case, monkeypatch):
    _, network, clips, features = case
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert distance(network.for_inference(CPU, torch.float32)(clips[:1]), features[:1]) < 1e-5


@pytest.mark.gpu
def test_half_precision_agrees_on_a_gpu(case):
    _, network, clips, features = case
    halves = network.for_inference(torch.device("cuda"), torch.float16)(clips)
    assert functional.cosine_similarity(halves.float().cpu(), features).min() > 0.9999


def test_the_fast_form_leaves_the_network_where_it_was(case):
    _, network, clips, features = case
    elsewhere = network.for_inference(torch.device("meta"), torch.float16)(clips)
    assert (elsewhere.shape, elsewhere.dtype) == (features.shape, torch.float16)
    assert {(weight.device, weight.dtype) for weight in network.parameters()} == {(CPU, torch.float32)}


def test_the_smallest_clip_is_as_stated_and_trains(case):
    name, network, _, _ = case
    frames, size = network.min_frames, network.min_size
    network.require_input(name, frames, size)
    for smaller in ((frames - 1, size), (frames, size - 1)):
        with pytest.raises(WeightsError, match="change clip_frames or crop_size"):
            network.require_input(name, *smaller)
    if network.fixed_clip:
        return
    network.require_input(name, 32, 224)
    clip = noise(1, 3, frames, size, size)
    features = network(clip)
    assert distance(network.for_inference(CPU, torch.float32)(clip), features.detach()) < 1e-5
    assert torch.autograd.grad(features.sum(), next(network.parameters()))[0].any()
    for smaller in (clip[:, :, 1:], clip[..., 1:, 1:]):
        with pytest.raises(RuntimeError):
            network(smaller)


def test_i3d_r50_gives_what_pytorchvideo_classifies(tmp_path):
    original = import_pytorchvideo("models.hub").i3d_r50(head_pool_kernel_size=(4, 2, 2)).eval()
    original.load_state_dict(random_tensors("i3d-r50"), strict=False)
    torch.save({"epoch": 195, "cfg": "text", "model_state": original.state_dict()}, tmp_path / "r50.pyth")
    clip = noise(1, 3, 8, 64, 64)
    with torch.no_grad():
        features = find_encoder("i3d-r50").load("i3d-r50", tmp_path / "r50.pyth")(clip)
        assert distance(original.blocks[-1].proj(features), original(clip)) < 1e-5


def test_hassony2_has_its_own_names_and_epsilon(tmp_path):
    tensors = random_tensors("i3d-inception", layout=1)
    assert tensors["conv3d_2c_3x3.batch3d.running_var"].shape == (192,)
    assert tensors["mixed_3b.branch_1.1.conv3d.weight"].shape == (128, 96, 3, 3, 3)
    assert tensors["mixed_5c.branch_3.1.batch3d.bias"].shape == (128,)
    network = load("i3d-inception", {**tensors, "conv3d_0c_1x1.conv3d.bias": torch.zeros(400)}, tmp_path)
    assert {module.eps for module in network.modules() if hasattr(module, "eps")} == {1e-5}


@pytest.mark.parametrize(("layout", "blocks"), [(0, 5), (1, 0)])
def test_keys_decide_whether_a_resnet_is_non_local(layout, blocks, tmp_path):
    training_state = {"lr": torch.tensor(0.1), "conv1_w_momentum": torch.zeros(3), "pred_b": torch.zeros(400)}
    network = load("i3d-resnet", random_tensors("i3d-resnet", layout=layout) | training_state, tmp_path)
    assert sum(name.endswith("non_local") for name, _ in network.named_modules()) == blocks


def test_a_changed_network_can_be_saved_and_loaded_again(tmp_path):
    network = load("i3d-inception", random_tensors("i3d-inception", layout=1), tmp_path).train()
    network(noise(2, 3, 4, 32, 32))  # moves the batch norms' statistics
    save_file(network.checkpoint(), tmp_path / "tuned.safetensors")
    again = find_encoder("i3d-inception").load("i3d-inception", tmp_path / "tuned.safetensors")
    clip = noise(1, 3, 4, 32, 32)
    assert distance(again(clip), network.eval()(clip).detach()) < 1e-6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Mixed_4c.b0.bn.bias": None}, "no tensor Mixed_4c.b0.bn.bias"),
        ({"extra": torch.zeros(1)}, "an unknown tensor extra"),
        ({"Conv3d_1a_7x7.conv3d.weight": torch.zeros(64, 2, 7, 7, 7)}, r"shaped \(64, 2, 7, 7, 7\)"),
    ],
)
def test_loading_is_strict(change, message, tmp_path):
    tensors = {k: t for k, t in (random_tensors("i3d-inception") | change).items() if t is not None}
    with pytest.raises(WeightsError, match=f"weights: does not fit piergiaj's.*{message}"):
        load("i3d-inception", tensors, tmp_path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["conv3a.conv.weight"], "looks like MMAction2's C3D, for the encoder c3d"),
        (["res_conv1_bn_s"], "looks like Caffe2's plain ResNet-50 I3D, for the encoder i3d-resnet"),
        (["visual.proj"], "looks like a CLIP model"),
        (["head.weight"], "no known layout; its first tensor is 'head.weight'"),
        ([], "no known layout"),
    ],
)
def test_weights_of_another_network_are_named(keys, message, tmp_path):
    with pytest.raises(WeightsError, match=message):
        load("i3d-r50", dict.fromkeys(keys, torch.zeros(1)), tmp_path)


def test_each_layout_is_told_from_the_others_by_its_keys():
    layouts = [layout for name in NAMES for layout in find_encoder(name).layouts]
    for layout in layouts:
        with torch.device("meta"):
            keys = LayoutEncoder(layout).checkpoint()
        assert next(other for other in layouts if other.marker in keys) is layout


def test_random_checkpoints_depend_on_the_seed_alone(tmp_path):
    first, same, other = (
        write_random_checkpoint("i3d-inception", tmp_path / name, seed).read_bytes()
        for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert first == same != other


@pytest.mark.parametrize("removed", [[], ["script", "script_method"]], ids=["as installed", "no scripting"])
def test_pytorchvideo_is_imported_late_and_quietly_and_leaves_torch_as_it_was(removed):
    script = f"""
import sys, torch
for name in {removed}:
    vars(torch.jit).pop(name, None)
from lasvad.models.encoders import pytorchvideo_models, resnet
from lasvad.models.encoders.pytorchvideo_import import import_pytorchvideo
assert "pytorchvideo" not in sys.modules
before = dict(vars(torch.jit))
resnet.caffe2_i3d(non_local=True)
with torch.device("meta"):
    import_pytorchvideo("models.hub").x3d_xs()
assert all(vars(torch.jit).get(name) is before.get(name) for name in ("script", "script_method"))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def triples(largest):
    return st.tuples(*[st.integers(1, largest)] * 3)


@given(
    shape=triples(7),
    kernel=triples(3),
    stride=triples(2),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_max_pool_equals_pytorch(shape, kernel, stride, dtype):
    clips = noise(2, 3, *shape).relu().to(dtype)
    padding = same_padding(shape, kernel, stride)
    expected = functional.max_pool3d(pad(clips, padding), kernel, stride)
    assert torch.equal(max_pool(clips, kernel, stride, padding), expected)


@pytest.mark.parametrize("shape", [(4, 1, 1), (12, 5, 7), (6, 3, 3)])
def test_winograd_equals_a_direct_convolution(shape):
    clips, weight, bias = noise(2, 5, *shape), noise(7, 5, 3, 3, 3), noise(7)
    expected = functional.conv3d(clips, weight, bias, padding=1).relu()
    assert distance(FourFrameConv(weight, bias)(clips), expected) < 1e-5


@given(shape=triples(8), axis=st.integers(0, 2), others=st.sampled_from([1, 3]), step=st.integers(1, 2))
def test_two_steps_at_once_equal_a_direct_convolution(shape, axis, others, step):
    kernel = [3 if number == axis else others for number in range(3)]
    stride, padding = [1 if number == axis else step for number in range(3)], [size // 2 for size in kernel]
    clips, weight, bias = noise(2, 5, *shape), noise(7, 5, *kernel), noise(7)
    expected = functional.conv3d(clips, weight, bias, stride, padding).relu()
    found = TwoStepConv(weight, bias, stride, padding, axis)(clips)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@given(width=st.integers(7, 12), taps=st.integers(1, 7), margin=st.integers(0, 3))
def test_paired_columns_equal_a_direct_convolution(width, taps, margin):
    clips, weight, bias = noise(2, 3, 3, 5, width), noise(4, 3, 3, 2, taps), noise(4)
    geometry = (1, 2, 2), (1, 0, margin)
    expected = functional.conv3d(clips, weight, bias, *geometry).relu()
    torch.testing.assert_close(PairedColumnsConv(weight, bias, *geometry)(clips), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("shape", "stride", "form"),
    [
        ((96, 8, 3, 3, 3), 1, TwoStepConv),
        ((96, 8, 1, 3, 3), 1, TwoStepConv),
        ((8, 3, 5, 7, 7), 2, PairedColumnsConv),
    ],
)
def test_the_forms_for_bfloat16_bear_its_rounding(shape, stride, form):
    clips, weight, bias = noise(2, shape[1], 4, 8, 10), noise(*shape), noise(shape[0])
    geometry = (1, stride, stride), [size // 2 for size in shape[2:]]
    kernel = choose_conv(torch.device("cpu"), torch.bfloat16)
    conv = quickest_conv(weight.bfloat16(), bias.bfloat16(), *geometry, kernel)
    assert isinstance(conv, form)
    expected = functional.conv3d(clips, weight, bias, *geometry).relu()
    assert (conv(clips.bfloat16()) - expected).norm() < 0.01 * expected.norm()
