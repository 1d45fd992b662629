"""One contract over every kind of encoder, and each family against its own library."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.plugins import temporary_encoders
from helpers.small_encoders import TRANSFORMERS, save_transformers_model
from helpers.videos import write_video
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional

from lasvad.data import InputError
from lasvad.extract import extract, load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.finetuning.backbone import Backbone
from lasvad.extract.transforms.preprocess import preprocess
from lasvad.extract.video.frame_batch import Geometry
from lasvad.models import load_plugin
from lasvad.models.encoders.pytorchvideo_import import import_pytorchvideo
from lasvad.models.encoders.pytorchvideo_models import ZOO
from lasvad.models.encoders.registry import find_encoder

SMALL = {"crops": 1, "short_side": 32, "crop_size": 32}
RECIPES = {
    "inception": {"base": "xd", **SMALL},
    "i3d": {"base": "i3d-8x8", **SMALL},
    "timm-resnet": "timm:test_resnet",
    "timm-vit": "timm:test_vit",
    "x3d": "pytorchvideo:x3d_xs",
    "plugin": "motion",
}
TEXTS = ["a fire", "two people fight " * 20]


def pixels(recipe, count=2):
    shape = count, recipe.clip_frames, 3, recipe.crop_size, recipe.crop_size
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def picture():
    coarse = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((331, 240), Image.BICUBIC)


def prepared(extractor, image):
    """The image as every frame of one clip, (1, frames, 3, size, size)."""
    frames = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
    return preprocess(frames, Geometry(), extractor.recipe).repeat(1, extractor.recipe.clip_frames, 1, 1, 1)


def assert_near(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    assert (found - expected).norm() < tolerance * expected.norm()


@pytest.fixture(scope="module", autouse=True)
def own_registry():
    with temporary_encoders():
        yield


@pytest.fixture(scope="module")
def repositories(tmp_path_factory):
    """Each small transformers model's folder, the model, and its processor."""
    pytest.importorskip("transformers")
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in TRANSFORMERS}
    return {kind: (folder, *save_transformers_model(kind, folder)) for kind, folder in folders.items()}


@pytest.fixture(scope="module", params=["open_clip", *RECIPES, *TRANSFORMERS])
def options(request, tiny):
    if request.param == "open_clip":
        return tiny
    if request.param in TRANSFORMERS:
        return {"recipe": f"hf:{request.getfixturevalue('repositories')[request.param][0]}", "weights": None}
    load_plugin(Path(__file__).parents[1] / "helpers" / "example_encoder.py")
    return {"recipe": RECIPES[request.param], "weights": "random"}


def test_every_encoder_keeps_the_contract(options, tmp_path):
    random_state = torch.get_rng_state()
    extractor = FeatureExtractor(load_recipe(options["recipe"]), options["weights"], "cpu")
    encoder, clips = extractor.load_encoder(), pixels(extractor.recipe)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not any(module.training for module in encoder.modules())
    with torch.no_grad():
        features = encoder(extractor.normalised(clips).contiguous())
    assert features.shape == (2, encoder.dim)
    assert not torch.equal(features[0], features[1])
    assert_near(extractor.encode(clips), features)

    if extractor.has_text_tower:
        texts = extractor.embed_texts(TEXTS)
        assert texts.shape == features.shape
        torch.testing.assert_close(texts.norm(dim=1), torch.ones(2))
        assert 0.01 < extractor.text_temperature < 2  # an untrained tower's own

    # DistributedDataParallel needs a gradient for every weight that asks for one.
    sizes = []
    for blocks in (None, 2, 1):
        backbone = Backbone(extractor, blocks)
        backbone.backpropagate(backbone.tail, lambda: [clips[:1]], lambda f: f.square().sum().backward())
        training = [weight for weight in backbone.tail.parameters() if weight.requires_grad]
        assert all(weight.grad is not None for weight in training)
        sizes.append(sum(weight.numel() for weight in training))
    assert sizes[0] >= sizes[1] > sizes[2] > 0

    with torch.no_grad():
        for weight in training:
            weight -= 0.01 * weight.grad.sign()
    save_file(dict(backbone.checkpoint()), tmp_path / "tuned")
    tuned = FeatureExtractor(extractor.recipe, tmp_path / "tuned", "cpu").encode(clips)
    assert_near(backbone.encoder(backbone.tail).encode(clips), tuned)
    assert (tuned - features).norm() > 1e-3 * features.norm()

    save_file({"other.weight": torch.zeros(3)}, tmp_path / "other")
    with pytest.raises(InputError, match="other: does not fit"):
        FeatureExtractor(extractor.recipe, tmp_path / "other", "cpu").load()


@pytest.mark.parametrize("kind", TRANSFORMERS)
@torch.no_grad()
def test_transformers_models_match_the_library(repositories, kind):
    import transformers

    folder, model, processor = repositories[kind]
    extractor = FeatureExtractor(load_recipe(f"hf:{folder}"), device="cpu")
    inputs = processor(picture(), return_tensors="pt").pixel_values
    ours = extractor.normalised(prepared(extractor, picture()))
    assert_near(ours[0, :, 0] if ours.ndim == 5 else ours[0], inputs.squeeze(), 0.01)

    clips = pixels(extractor.recipe)
    features, inputs = extractor.encode(clips), extractor.normalised(clips)
    inputs = inputs.transpose(1, 2) if inputs.ndim == 5 else inputs
    assert extractor.has_text_tower == (kind in ("clip", "siglip", "xclip"))
    if extractor.has_text_tower:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokens = tokenizer(TEXTS, padding="max_length", max_length=24, truncation=True, return_tensors="pt")
        outputs = model(**tokens, pixel_values=inputs)
        assert_near(
            functional.normalize(features), outputs["video_embeds" if kind == "xclip" else "image_embeds"]
        )
        texts = functional.normalize(model.get_text_features(**tokens).pooler_output)
        assert_near(extractor.embed_texts(TEXTS), texts)
        assert extractor.text_temperature == pytest.approx(1 / float(model.logit_scale.exp()))
    elif kind in ("resnet", "videomae"):
        assert_near(model.classifier(features), model(inputs).logits)
    elif kind == "videomae-bare":
        assert_near(features, model.videomae(inputs).last_hidden_state.mean(dim=1))
    else:
        assert_near(features, model(inputs).last_hidden_state[:, 0])


def test_a_repositorys_code_is_never_run(repositories, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": auto_map}))
    with pytest.raises(InputError, match="without remote code"):
        load_recipe(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


def test_a_repository_that_would_give_wrong_features_is_refused(repositories, tmp_path):
    _, processor = save_transformers_model("vit", tmp_path)
    recipe, tensors = load_recipe(f"hf:{tmp_path}"), load_file(tmp_path / "model.safetensors")
    deeper = tensors | {key.replace(".1.", ".2."): tensor.clone() for key, tensor in tensors.items()}
    save_file(deeper, tmp_path / "deeper")
    with pytest.raises(InputError, match="an unknown tensor"):
        FeatureExtractor(recipe, tmp_path / "deeper", "cpu").load()
    for change in ({"resample": Image.NEAREST}, {"do_resize": False}):
        type(processor)(size={"height": 32, "width": 32}, **change).save_pretrained(tmp_path)
        with pytest.raises(InputError, match="no recipe prepares images as"):
            load_recipe(f"hf:{tmp_path}")


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet"])
@torch.no_grad()
def test_timm_models_match_the_library(name, tmp_path):
    import timm

    torch.manual_seed(1)
    model = timm.create_model(name).eval()
    save_file(model.state_dict(), tmp_path / "weights")
    extractor = FeatureExtractor(load_recipe(f"timm:{name}"), tmp_path / "weights", "cpu")
    assert extractor.recipe.encoder == f"timm:{name}.{model.pretrained_cfg['tag']}"
    clip = prepared(extractor, picture())
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert_near(extractor.normalised(clip)[0], transform(picture()), 0.01)
    assert_near(model.get_classifier()(extractor.encode(clip)), model(extractor.normalised(clip)))


@pytest.mark.parametrize("name", ["x3d_xs", "slowfast_r50", "mvit_base_16x4"])
@torch.no_grad()
def test_pytorchvideo_models_match_the_library(name, tmp_path):
    torch.manual_seed(1)
    model = getattr(import_pytorchvideo("models.hub"), name)(head_activation=None).eval()
    torch.save({"model_state": model.state_dict()}, tmp_path / "weights.pyth")
    extractor = FeatureExtractor(load_recipe(f"pytorchvideo:{name}"), tmp_path / "weights.pyth", "cpu")
    clip = pixels(extractor.recipe, 1)
    inputs = extractor.normalised(clip)
    if name == "slowfast_r50":
        inputs = [inputs[:, :, [0, 4, 8, 13, 17, 22, 26, 31]], inputs]
    head = model.head if name.startswith("mvit") else model.blocks[-1]
    assert_near(head.proj(extractor.encode(clip)) - head.proj.bias, model(inputs) - head.proj.bias, 1e-3)


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_has_pytorchvideos_addresses_and_clips(name):
    recipe = load_recipe(f"pytorchvideo:{name}")
    encoder_class = find_encoder(recipe.encoder)
    modules = ("resnet", "slowfast", "csn", "r2plus1d", "x3d", "vision_transformers")
    addresses = {}
    for module in modules:
        addresses |= import_pytorchvideo(f"models.hub.{module}").checkpoint_paths
    assert encoder_class.published_weights(recipe.encoder, recipe.pretrained).url == addresses[name]
    assert recipe.stride_frames == recipe.clip_frames * recipe.frame_step
    if name.startswith("mvit"):  # which cannot be built without storage
        assert encoder_class.finetune_learning_rate == 1e-5
        return
    with torch.device("meta"), torch.no_grad():
        encoder = encoder_class.build(recipe.encoder).eval()
        features = encoder(torch.zeros(2, 3, recipe.clip_frames, recipe.crop_size, recipe.crop_size))
    assert features.shape in [(2, 2048), (2, 2304)]
    assert len(encoder.blocks()) == 5 if name.startswith("slowfast") else len(encoder.blocks()) >= 16


def test_features_of_the_first_edition_keep_their_temperature(tiny):
    recipe = load_recipe(tiny["recipe"])
    assert FeatureExtractor(recipe, tiny["weights"], "cpu").text_temperature == pytest.approx(0.07)
    released = recipe.model_copy(update={"zero_shot": 1})
    assert FeatureExtractor(released, tiny["weights"], "cpu").text_temperature == 0.01


def test_a_crop_that_the_network_cannot_take_is_explained(tmp_path):
    path = write_video(tmp_path / "v.mp4", 5)
    with pytest.raises(InputError, match=r"given inputs shaped \(1, 3, 4, 32, 32\), fails"):
        extract(
            path,
            tmp_path / "store",
            recipe={"encoder": "pytorchvideo:x3d_xs", **SMALL},
            weights="random",
            device="cpu",
        )


@pytest.mark.hub
@pytest.mark.parametrize("name", ["timm:resnet18.a1_in1k", "hf:facebook/dinov2-small"])
@torch.no_grad()
def test_real_weights_give_the_librarys_features(name):
    if name.startswith("timm:"):
        import timm

        model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        expected = model(transform(picture())[None])
    else:
        transformers = pytest.importorskip("transformers")
        processor = transformers.AutoImageProcessor.from_pretrained("facebook/dinov2-small")
        model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        expected = model(**processor(picture(), return_tensors="pt")).pooler_output
    extractor = FeatureExtractor(load_recipe(name), device="cpu")
    assert_near(extractor.encode(prepared(extractor, picture())), expected, 0.02)
