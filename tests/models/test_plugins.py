"""A user's own encoder: registering it, its weights' identity, and working with and without its file."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.motion_task import motion_videos
from helpers.plugins import temporary_encoders
from safetensors.torch import load_file
from torch import nn

from lasvad.data import InputError
from lasvad.extract import extract, load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.models import Encoder, PluginError, Preprocessing, load_plugin, register_encoder
from lasvad.models.registry import Registry
from lasvad.pipeline import Detector, inspect, train

EXAMPLE = Path(__file__).parents[1] / "helpers" / "example_encoder.py"
QUIET = {"device": "cpu", "progress": False}
CLIPS = torch.randint(256, (2, 1, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


class MeanColour(Encoder):
    preprocessing = Preprocessing(crop_size=8)

    def forward(self, images):
        return images.view(len(images), 3, -1).mean(dim=2)


def extractor_of(name, weights=None):
    return FeatureExtractor(load_recipe(name), weights, "cpu")


def python(script, **options):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module", autouse=True)
def own_registry():
    with temporary_encoders():
        yield


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    load_plugin(EXAMPLE)
    return motion_videos(tmp_path_factory.mktemp("motion"), {"train": 4, "val": 2})


def test_an_encoder_needs_no_weights():
    register_encoder("mean-colour")(MeanColour)
    extractor = extractor_of("mean-colour")
    torch.testing.assert_close(extractor.encode(CLIPS), CLIPS[:, 0].float().mean(dim=(2, 3)) / 255)
    assert load_recipe({"encoder": "mean-colour"}) == load_recipe("mean-colour")
    with pytest.raises(InputError, match="no weights that can train"):
        extractor.require_finetunable("all")


def test_the_weights_of_init_are_the_identity():
    @register_encoder("tied")
    class Tied(MeanColour):
        gain = 1.0

        def __init__(self):
            super().__init__()
            self.module = self.again = nn.Linear(3, 3)
            self.unused = nn.Linear(3, 3)
            nn.init.constant_(self.module.bias, self.gain)

        def forward(self, images):
            return self.again(self.module(super().forward(images)))

    first = extractor_of("tied")
    torch.rand(1)
    assert extractor_of("tied").recipe == first.recipe
    assert not torch.equal(extractor_of("tied", "random").encode(CLIPS), first.encode(CLIPS))
    assert sum(weight.requires_grad for weight in first.split(None).tail.parameters()) == 2
    with pytest.raises(InputError, match="no blocks to count; use --blocks all"):
        first.require_finetunable(1)
    Tied.gain = 2.0
    with pytest.raises(InputError, match="not the recipe's weights"):
        FeatureExtractor(first.recipe, device="cpu").load()


def test_a_text_tower_is_recorded_and_brings_its_temperature():
    @register_encoder("colour-words")
    class ColourWords(MeanColour):
        text_temperature = 0.5

        def embed_texts(self, texts):
            return torch.tensor([[text.count(letter) for letter in "rgb"] for text in texts])

    extractor = extractor_of("colour-words")
    assert (extractor.recipe.text_tower, extractor.text_temperature) == (True, 0.5)
    assert extractor.embed_texts(["rr"]).tolist() == [[1, 0, 0]]


def _name_a_layer_blocks(self):
    Encoder.__init__(self)
    self.blocks = nn.Sequential()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"preprocessing": None}, "needs a line such as"),
        ({"preprocessing": Preprocessing(resize="cubic")}, "resize is 'cubic'"),
        ({"forward": lambda self, images: images}, r"returns \(4, 3, 8, 8\); make its `forward` return"),
        ({"forward": lambda self, images: 1 / 0}, "fails .ZeroDivisionError"),
        ({"__init__": lambda self, width: None}, "cannot be built .TypeError"),
        ({"__init__": _name_a_layer_blocks}, "give that layer another name"),
    ],
)
def test_a_faulty_encoder_gets_one_line(fault, message):
    register_encoder("faulty")(type("Faulty", (MeanColour,), fault))
    with pytest.raises(InputError, match=message) as caught:
        extractor_of("faulty").encode(CLIPS)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("embed_texts", "message"),
    [
        (lambda self, texts: np.ones((len(texts), 3)), "returns ndarray; make its `embed_texts`"),
        (lambda self, texts: torch.ones(1, 3), r"given 2 texts, returns \(1, 3\)"),
        (lambda self, texts: {}["fire"], "fails .KeyError"),
    ],
)
def test_a_faulty_text_tower_gets_one_line(embed_texts, message):
    register_encoder("faulty")(type("Faulty", (MeanColour,), {"embed_texts": embed_texts}))
    with pytest.raises(InputError, match=message):
        extractor_of("faulty").embed_texts(["fire", "fall"])


def test_the_registry_refuses_taken_names_and_other_classes():
    registry = Registry("encoder", Encoder, "lasvad.models.encoders")
    with pytest.raises(PluginError, match="give the encoder a name"):
        registry.register(MeanColour)
    with pytest.raises(PluginError, match="must be a subclass of Encoder"):
        registry.register("linear")(nn.Linear)
    with pytest.raises(PluginError, match=r"'c3d' is already .*C3D; rename yours"):
        register_encoder("c3d")(MeanColour)


def test_a_file_that_does_not_load_is_named_with_its_line(tmp_path):
    (tmp_path / "mine.py").write_text("import math\nmath.nothing\n")
    with pytest.raises(PluginError, match=r"mine\.py, line 2: AttributeError"):
        load_plugin(tmp_path / "mine.py")
    with pytest.raises(PluginError, match="not a Python file"):
        load_plugin(tmp_path / "absent.py")


def test_a_finetuned_plugin_is_reloaded_from_its_run(videos, tmp_path):
    config = {"backbone": {"epochs": 1, "batch_size": 4, "learning_rate": 1e-2, "always_keep": True}}
    options = {"head": "mil", "epochs": 2, "config": config, "finetune": True, "blocks": 1}
    train(videos, tmp_path, recipe="motion", **options, **QUIET)
    assert inspect(tmp_path)["backbone"] == "finetuned"
    before, after = (
        load_file(extractor_of("motion").weights_file()),
        load_file(tmp_path / "backbone.safetensors"),
    )
    assert {key for key in before if not before[key].equal(after[key])} == {"layers.2.weight"}
    assert np.isfinite(Detector(tmp_path, **QUIET)(videos[0].path).scores).all()


def test_workers_load_the_plugin_and_stored_features_do_without_it(videos, tmp_path):
    result = extract(videos, tmp_path / "store", recipe="motion", device="cpu,cpu", progress=False)
    assert len(result.extracted) == len(videos)
    rows = [f"{video.id},{''.join(video.labels) or 'normal'},{video.split}\n" for video in videos]
    (tmp_path / "videos.csv").write_text("video,label,split\n" + "".join(rows))

    # An installed package registers the same encoder through its entry point.
    (tmp_path / "site" / "mine-1.dist-info").mkdir(parents=True)
    (tmp_path / "site" / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "site" / "mine-1.dist-info" / "entry_points.txt").write_text(
        "[lasvad.plugins]\nmine = mine\n"
    )
    (tmp_path / "site" / "mine.py").write_text(EXAMPLE.read_text())
    python(
        f"""
        import sys, pytest
        from lasvad.data import InputError, Store
        from lasvad.pipeline import Detector, train

        train("videos.csv", "run", store="store", head="mil", epochs=1, device="cpu")
        detector = Detector("run", device="cpu")
        assert len(list(detector.detect([Store("store")["{videos[0].id}"]]))) == 1
        assert not {{"open_clip", "timm", "transformers", "pytorchvideo"}} & sys.modules.keys()
        with pytest.raises(InputError, match="unknown encoder 'motion'.*--plugin"):
            detector({str(videos[0].path)!r})
        """,
        cwd=tmp_path,
    )
    python(
        """
        from lasvad.extract import doctor, load_recipe

        assert load_recipe("motion").clip_frames == 4
        assert doctor(device="cpu").weights["motion"].works
        """,
        cwd=tmp_path / "site",
    )
