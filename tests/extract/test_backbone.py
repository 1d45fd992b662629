"""The parts that finetuning is made of: samples, their loading, and gradients in chunks."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers.videos import shown_numbers, write_video
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from lasvad.data import Video
from lasvad.extract import load_recipe
from lasvad.extract.engine.messages import Decoded, Request
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.finetuning import spool
from lasvad.extract.finetuning.backbone import Backbone
from lasvad.extract.finetuning.loader import load_clips
from lasvad.extract.transforms.augmentation import Augmentation
from lasvad.extract.transforms.preprocess import preprocess
from lasvad.extract.transforms.sampling import BLACK, sample
from lasvad.extract.video.frame_batch import Geometry
from lasvad.models.heads.base import HeadInputs
from lasvad.models.heads.tacnet import Tacnet, TacnetConfig

CPU = torch.device("cpu")
SMALL = {"crops": 1, "short_side": 32, "crop_size": 32}


@pytest.mark.parametrize(
    ("name", "blocks"),
    [("clip", 1), ("clip", 2), ("clip", None), ("xd", 2), ("xd", None), ("i3d", 3), ("rtfm", 5)],
)
def test_gradients_in_chunks_equal_the_direct_ones(tiny, tmp_path, monkeypatch, name, blocks):
    import open_clip

    monkeypatch.setattr(spool, "_CPU_BYTES", 20_000)  # some of the front's outputs go through the disk
    if name == "clip":
        encoder = FeatureExtractor(load_recipe(tiny["recipe"]), tiny["weights"], "cpu")
        whole = open_clip.create_model("tiny-clip", str(tiny["weights"])).eval()
        direct, parameters = whole.encode_image, whole.state_dict(keep_vars=True)
    else:
        encoder = FeatureExtractor(load_recipe({"base": name, **SMALL}), "random", "cpu")
        direct = encoder.load_encoder()
        parameters = {direct.layout.file_key(key): value for key, value in direct.layers.named_parameters()}
    torch.manual_seed(0)
    clips = torch.randint(256, (6, encoder.recipe.clip_frames, 3, 32, 32), dtype=torch.uint8)
    features = direct(encoder.normalised(clips))
    head = Tacnet(TacnetConfig(width=8, motion=False), HeadInputs(features.shape[1], 2)).eval()
    head.fit_inputs(features.detach()[None], torch.ones(1, 6, dtype=torch.bool))

    def backward(features):
        head.training_step(features.view(2, 3, -1), torch.ones(2, 3, dtype=torch.bool), torch.eye(2))[
            "loss"
        ].backward()

    backward(features)
    backbone = Backbone(encoder, blocks)
    backbone.activation_bytes = 2**31 if blocks == 2 else 0  # every chunk keeps its activations, or one
    backbone.backpropagate(backbone.tail, lambda: clips.split(4), backward)
    names = {tensor.data_ptr(): key for key, tensor in backbone.checkpoint().items()}
    found, expected = (
        torch.cat([gradient.flatten() for gradient in gradients])
        for gradients in zip(
            *((p.grad, parameters[names[p.data_ptr()]].grad) for p in backbone.tail.parameters()), strict=True
        )
    )
    assert (found - expected).norm() < 2e-3 * expected.norm()
    assert (len(found) == sum(p.numel() for p in parameters.values() if p.grad is not None)) == (
        blocks is None
    )

    # The checkpoint holds the changed weights, and loads like any other.
    torch.optim.SGD(backbone.tail.parameters(), 0.01 / float(expected.abs().max())).step()
    save_file(dict(backbone.checkpoint()), tmp_path / "tuned")
    tuned = FeatureExtractor(encoder.recipe, tmp_path / "tuned", "cpu").encode(clips)
    torch.testing.assert_close(backbone.encoder(backbone.tail).encode(clips), tuned, atol=1e-4, rtol=1e-3)
    assert not torch.allclose(tuned, features, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("blocks", [1, None])
def test_only_chunks_beyond_the_budget_run_twice_and_the_gradients_are_the_same(tiny, blocks):
    backbone = Backbone(FeatureExtractor(load_recipe(tiny["recipe"]), tiny["weights"], "cpu"), blocks)
    clips = torch.randint(256, (40, 1, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()
    keeps_graph = []
    backbone.tail.register_forward_hook(lambda _, __, output: keeps_graph.append(output.requires_grad))

    def step(activation_bytes):
        """Return how many of the ten chunks held their activations until the loss, and the gradients."""
        held = []
        keeps_graph.clear()
        backbone.tail.zero_grad()
        backbone.activation_bytes = activation_bytes
        backbone.backpropagate(
            backbone.tail,
            lambda: clips.split(4),
            lambda features: (held.append(sum(keeps_graph)), features.square().sum().backward()),
        )
        assert len(keeps_graph) == 20 - held[0]
        return held[0], [weight.grad.clone() for weight in backbone.tail.parameters()]

    counts, gradients = zip(*map(step, (0, 300_000 if blocks else 3_000_000, 2**31)), strict=True)
    assert 1 == counts[0] < counts[1] < counts[2] == 10
    for others in gradients[1:]:
        torch.testing.assert_close(others, gradients[0], atol=1e-3, rtol=1e-4)


@given(
    st.sampled_from(["clip", "c3d", "c3d-snippets", "tacnet", "rtfm", "i3d-8x8"]),
    st.integers(1, 3000),
    st.integers(1, 40),
    st.floats(0, 0.999),
)
def test_a_sample_takes_one_of_the_recipes_clips_from_each_segment(name, frame_count, segments, delay):
    recipe = load_recipe(name)
    planned = sample(recipe, np.arange(frame_count + 1) / 30)
    still, moved = (Augmentation(segments, frame_count, d).clips(planned, recipe) for d in (0, delay))
    edges = np.arange(len(still) + 1) * max((planned.clips[:, 0] != BLACK).sum(), len(still)) // len(still)
    assert len(still) == min(segments, len(planned.clips))
    for clip, (start, end) in zip(still, pairwise(edges), strict=True):
        assert clip.tolist() in planned.clips[start:end].tolist()
    assert np.array_equal(moved == BLACK, still == BLACK)
    assert moved.max() < frame_count
    shifts = np.ma.masked_array(moved - still, still == BLACK)
    assert (shifts.min(axis=1) == shifts.max(axis=1)).all()
    assert 0 <= shifts.min() <= shifts.max() < max(recipe.stride_frames or 16, frame_count / 32 + 1)


@given(start=st.integers(0, 40), segments=st.integers(1, 40))
def test_a_window_is_consecutive_clips_inside_the_video(start, segments):
    recipe = load_recipe("clip")
    planned = sample(recipe, np.arange(16 * 30 + 1) / 30)
    first = max(min(start, 30 - segments), 0)
    clips = Augmentation(segments, start_snippet=start).clips(planned, recipe)
    assert np.array_equal(clips, planned.clips[first : first + segments])


def test_jitter_reaches_every_frame():
    recipe = load_recipe("clip")
    planned = sample(recipe, np.arange(65) / 30)
    reached = [Augmentation(32, delay=delay).clips(planned, recipe) for delay in np.arange(16) / 16]
    assert sorted(np.ravel(reached)) == list(range(64))
    recipe = load_recipe("c3d")
    assert Augmentation(32, delay=0.5).clips(sample(recipe, np.arange(321) / 30), recipe)[0, 0] == 5


def test_augmentation_is_the_same_for_every_frame():
    recipe = load_recipe({"short_side": 32, "crop_size": 32, "crops": 3})
    frames = torch.randint(256, (1, 3, 48, 64), dtype=torch.uint8).repeat(3, 1, 1, 1)
    plain = preprocess(frames, Geometry(), recipe)
    assert torch.equal(Augmentation(32, crop=2).preprocess(frames, Geometry(), recipe), plain[:, 2:])
    for change in ({"zoom": 0.8}, {"mirrored": True}, {"brightness": 1.2}, {"contrast": 0.8}):
        pixels = Augmentation(32, **change).preprocess(frames, Geometry(), recipe)
        assert torch.equal(pixels[0], pixels[2])
        assert not torch.equal(pixels, plain[:, :1])


@pytest.mark.parametrize("budget_bytes", [0, 2**30])
def test_steps_get_their_own_frames_in_order(tmp_path, monkeypatch, budget_bytes):
    monkeypatch.setattr(spool, "_CPU_BYTES", budget_bytes)
    files = {"long.mp4": 400, "short.avi": 40, "one.mp4": 1}
    videos = [
        Video(name, write_video(tmp_path / name, count, options={"g": "20"})) for name, count in files.items()
    ]
    missing, recipe = Video("gone", tmp_path / "gone.mp4"), load_recipe({"short_side": 64, "crop_size": 64})
    steps = [
        [Request(video, Augmentation(8, seed, delay=seed / 4)) for video in order]
        for seed, order in enumerate([videos, [missing, *videos[::-1]], [], videos[:1] * 2])
    ]
    with load_clips(steps, recipe, CPU, "auto") as loaded:
        for requests, clips in zip(steps, loaded, strict=True):
            attempts = [
                outcome.attempt for outcome in clips.outcomes.values() if isinstance(outcome, Decoded)
            ]
            wanted = [
                number
                for request in requests
                if request.video.id in files
                for number in request.augmentation.clips(
                    sample(recipe, np.arange(files[request.video.id] + 1)), recipe
                )[:, 0]
            ]
            chunks = list(clips.chunks(attempts, 5))
            assert [number for chunk in chunks for number in shown_numbers(chunk[:, 0])] == wanted
            assert all(len(chunk) == 5 for chunk in chunks[:-1])
