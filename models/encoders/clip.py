"""CLIP's image and text towers, through open_clip."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ..checkpoints import WeightsError, load_strictly, read_tensors
from .vit import InferenceViT

_TEXT_BATCH = 64


class Clip:
    def __init__(self, name: str, weights: Path) -> None:
        import open_clip  # takes seconds, which commands that work on stored features should not pay

        config = open_clip.get_model_config(name)
        if config is None:
            raise WeightsError(f"unknown encoder '{name}'; use an open_clip name such as ViT-B-16-quickgelu")
        with torch.device("meta"):  # skips a random initialisation that the file would replace
            self._model = open_clip.CLIP(**config).eval().requires_grad_(False)
        load_strictly(self._model, read_tensors(weights), weights, name)
        self._tokenizer = open_clip.get_tokenizer(name)

    def image_tower(self, device: torch.device, dtype: torch.dtype) -> InferenceViT:
        return InferenceViT(self._model.visual, device, dtype)

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors (texts, dim), computed on the CPU. Words past CLIP's 77 tokens are cut."""
        model = self._model
        embeddings = []
        for tokens in self._tokenizer(list(texts)).split(_TEXT_BATCH):
            ends = tokens.argmax(dim=1)  # the end token has the highest id
            # Attention is causal, so the padding after the longest text, most of the 77, changes nothing.
            length = int(ends.max()) + 1
            hidden = model.token_embedding(tokens[:, :length]) + model.positional_embedding[:length]
            hidden = model.transformer(hidden, attn_mask=torch.full((length, length), -torch.inf).triu(1))
            embeddings.append(model.ln_final(hidden[torch.arange(len(ends)), ends]) @ model.text_projection)
        return functional.normalize(torch.cat(embeddings), dim=1)
