import json

import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.nn.functional import normalize

from lasvad.models.accel import text
from lasvad.models.accel.vit import InferenceViT
from lasvad.models.encoders.clip import OpenClip
from lasvad.models.weights.checkpoints import HubFile, WeightsError

CPU = torch.device("cpu")
VISION = {"image_size": 32, "layers": 2, "width": 64, "head_width": 32, "patch_size": 8}
TEXT = {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2}
TEXTS = ["a fire", "two people fighting in a car park at night", "smoke " * 100]
CONFIGS = {  # what differs from a plain model, and whether InferenceViT can run its images
    "gelu": ({}, True),
    "quick-gelu": ({"quick_gelu": True}, True),
    "narrow-mlp": ({"vision_cfg": VISION | {"mlp_ratio": 2.5}}, True),
    "custom-text": ({"custom_text": True, "init_logit_bias": -10}, True),
    "two-way-text": ({"text_cfg": TEXT | {"no_causal_mask": True, "pool_type": "last"}}, True),
    "mean-pooled": ({"vision_cfg": VISION | {"pool_type": "avg", "no_ln_pre": True}}, False),
    "layer-scale": ({"vision_cfg": VISION | {"ls_init_value": 0.5}}, False),
    "resnet": ({"vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8}}, False),
    "timm": ({"vision_cfg": {"image_size": 32, "timm_model_name": "test_convnext", "timm_pool": ""}}, False),
    "coca": (
        {
            "custom_text": True,
            "vision_cfg": VISION | {"attentional_pool": True, "output_tokens": True},
            "text_cfg": TEXT | {"context_length": 76, "embed_cls": True, "output_tokens": True},
            "multimodal_cfg": TEXT | {"context_length": 76},
        },
        False,
    ),
}


def create(kind, folder):
    """A registered name and its model. Norms and biases are random too, or folding them would go untested."""
    name = f"tiny-{kind}"
    config = {"embed_dim": 16, "vision_cfg": VISION, "text_cfg": TEXT} | CONFIGS[kind][0]
    (folder / f"{name}.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / f"{name}.json")
    torch.manual_seed(0)
    model = open_clip.create_model(name).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight += 0.3 * torch.randn_like(weight)
    return name, model


def assert_agrees(clip, name, model):
    images = torch.randn(3, 3, 32, 32)
    tower = clip.for_inference(CPU, torch.float32)
    torch.testing.assert_close(tower(images), model.encode_image(images, normalize=False), atol=2e-5, rtol=0)
    expected = model.encode_text(open_clip.get_tokenizer(name)(TEXTS), normalize=True)
    torch.testing.assert_close(normalize(clip.embed_texts(TEXTS)), expected)
    torch.testing.assert_close(normalize(clip.embed_texts(TEXTS[:2])), expected[:2])  # by a shortcut
    assert clip.text_temperature == pytest.approx(1 / float(model.logit_scale.exp()))
    return tower


@pytest.mark.parametrize("kind", CONFIGS)
def test_towers_agree_with_open_clip(kind, tmp_path, caplog):
    name, model = create(kind, tmp_path)
    save_file(model.state_dict(), tmp_path / "weights")
    caplog.clear()
    random_state = torch.get_rng_state()
    clip = OpenClip.load(name, tmp_path / "weights")
    assert not caplog.records and torch.equal(torch.get_rng_state(), random_state)
    assert isinstance(assert_agrees(clip, name, model), InferenceViT) == CONFIGS[kind][1]

    outline = json.loads(json.dumps(clip.outline()))
    if kind != "coca":  # whose text decoder may insist on its text tower
        assert outline
    if outline:
        images = torch.randn(2, 3, 32, 32)
        alone = OpenClip.from_outline(outline, tmp_path / "weights").for_inference(CPU, torch.float32)
        assert torch.equal(alone(images), clip.for_inference(CPU, torch.float32)(images))


def test_texts_that_begin_alike_keep_their_own_embeddings(tmp_path, monkeypatch):
    _, model = create("quick-gelu", tmp_path)
    monkeypatch.setattr(text, "_TOKENS_AT_ONCE", 12)
    encode = text.InferenceText(model)

    @given(st.lists(st.lists(st.integers(1, 3), max_size=6), min_size=1, max_size=12))
    def check(texts):
        tokens = torch.tensor([[49406, *words, 49407] + [0] * (75 - len(words)) for words in texts])
        torch.testing.assert_close(encode(tokens), model.encode_text(tokens), atol=2e-5, rtol=0)

    check()


@pytest.mark.skipif(not hasattr(torch.jit, "trace_module"), reason="this PyTorch cannot write TorchScript")
@pytest.mark.filterwarnings("ignore")
def test_a_torchscript_archive_like_openais_loads(tmp_path):
    name, model = create("quick-gelu", tmp_path)
    model.half()  # as published
    for key, value in {"input_resolution": 32, "context_length": 77, "vocab_size": 49408}.items():
        vars(model).pop(key, None)
        model.register_buffer(key, torch.tensor(value))
    example = {"encode_image": torch.zeros(1, 3, 32, 32).half()}
    torch.jit.trace_module(model, example, check_trace=False).save(str(tmp_path / "ViT.pt"))
    assert_agrees(OpenClip.load(name, tmp_path / "ViT.pt"), name, model.float())


def test_older_spellings_of_a_state_dict_load(tmp_path):
    name, model = create("custom-text", tmp_path)
    tensors = {key.removeprefix("text."): tensor for key, tensor in model.state_dict().items()}
    torch.save(tensors | {"logit_scale": tensors["logit_scale"][None]}, tmp_path / "weights")
    assert_agrees(OpenClip.load(name, tmp_path / "weights"), name, model)


def test_weights_of_another_network_are_refused(tmp_path):
    _, model = create("gelu", tmp_path)
    save_file(model.state_dict(), tmp_path / "small")
    with pytest.raises(WeightsError, match="small: does not fit ViT-B-16"):
        OpenClip.load("ViT-B-16", tmp_path / "small")
    save_file({"conv3a.weight": torch.zeros(1)}, tmp_path / "c3d")
    with pytest.raises(WeightsError, match="looks like DavideA's C3D"):
        OpenClip.load("ViT-B-16", tmp_path / "c3d")


def test_a_pretrained_tag_gives_its_file_and_preprocessing():
    file = OpenClip.published_weights("ViT-B-16-quickgelu", "openai")
    assert file == HubFile("timm/vit_base_patch16_clip_224.openai", "open_clip_model.safetensors")
    openai = OpenClip.preprocessing_of("ViT-B-16-quickgelu", "openai")
    assert (openai.crop_size, openai.resize, openai.frame_size) == (224, "bicubic-antialias", None)
    assert (openai.mean, openai.std) == (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    siglip = OpenClip.preprocessing_of("ViT-B-16-SigLIP-256", "webli")
    assert (siglip.crop_size, siglip.mean, siglip.frame_size) == (256, (0.5, 0.5, 0.5), (256, 256))


@pytest.mark.parametrize(
    ("name", "tag", "message"),
    [
        ("ViT-Z", "openai", "unknown encoder 'ViT-Z'"),
        ("ViT-B-16", "nope", "no pretrained tag 'nope'; use one of openai, "),
        ("ViT-B-16", "openai", "use the encoder ViT-B-16-quickgelu"),
        ("naflexgenlip_b16", "any", "gives no image embeddings"),
    ],
)
def test_a_wrong_name_or_tag_is_explained(name, tag, message):
    with pytest.raises(WeightsError, match=message):
        OpenClip.preprocessing_of(name, tag)
