"""Very small seeded models of the libraries that encoders wrap, and what each library makes of an input."""

import json
import string

import torch

LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
TEXT = LAYERS | {"vocab_size": 54, "max_position_embeddings": 24, "bos_token_id": 52, "eos_token_id": 53}
MIT = {f"mit_{key}": value for key, value in LAYERS.items()}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
SQUASHED = {"size": {"height": 32, "width": 32}}
TOWERS = {"text_config": TEXT, "vision_config": VISION}

# The model's class and config, and the processor's class and settings.
TRANSFORMERS = {
    "dinov2": ("Dinov2Model", VISION, "BitImageProcessor", CROPPED),
    "vit": ("ViTModel", VISION, "ViTImageProcessor", SQUASHED),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2], "layer_type": "basic"},
        "ConvNextImageProcessor",
        {"size": {"shortest_edge": 32}},
    ),
    "videomae": (
        "VideoMAEForVideoClassification",
        VISION | {"num_frames": 4},
        "VideoMAEImageProcessor",
        CROPPED,
    ),
    "videomae-bare": (
        "VideoMAEForPreTraining",
        VISION | {"num_frames": 4},
        "VideoMAEImageProcessor",
        CROPPED,
    ),
    "clip": ("CLIPModel", TOWERS | {"projection_dim": 16}, "CLIPImageProcessor", CROPPED),
    "siglip": ("SiglipModel", TOWERS, "SiglipImageProcessor", SQUASHED),
    "xclip": (
        "XCLIPModel",
        TOWERS | {"vision_config": VISION | MIT | {"num_frames": 4}, "projection_dim": 16},
        "VideoMAEImageProcessor",
        CROPPED,
    ),
}


def save_transformers_model(kind, folder):
    """Save a model as a repository holds it, and return it with its image processor."""
    import transformers

    model_name, config, processor_name, settings = TRANSFORMERS[kind]
    model_class = getattr(transformers, model_name)
    torch.manual_seed(1)
    model = model_class(model_class.config_class(**config)).eval()
    with torch.no_grad():
        for weight in model.parameters():  # or biases and norms would do nothing
            weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    processor = getattr(transformers, processor_name)(**settings)
    processor.save_pretrained(folder)
    if "text_config" in config:
        letters = string.ascii_lowercase
        tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
        (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
        (folder / "merges.txt").write_text("#version: 0.2\n")
        (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')
    return model, processor
