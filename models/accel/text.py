"""open_clip's causal text tower, rearranged to encode what several texts begin with only once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .onednn import choose_linear
from .vit import Attention, Block, has_quick_gelu, normed_qkv

_TOKENS_AT_ONCE = 384  # every token is compared with every other of its batch, if only to be masked


class _PrefixTree:
    """Some texts, with one node for each distinct beginning. A causal tower sees nothing after a token."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, ...], int] = {}
        """The number of each beginning."""
        self.paths: list[list[int]] = []
        """The nodes of each text."""

    def add(self, text: Sequence[int]) -> None:
        beginnings = (tuple(text[:length]) for length in range(1, len(text) + 1))
        self.paths.append([self.nodes.setdefault(beginning, len(self.nodes)) for beginning in beginnings])

    def mask(self) -> Tensor:
        """Say which nodes each node follows, itself included: bool (nodes, nodes)."""
        together = torch.zeros(len(self.nodes), len(self.nodes), dtype=torch.bool)
        for path in map(torch.tensor, self.paths):
            together[path[:, None], path] = True
        return together.tril()  # a node is numbered after those that it follows


class InferenceText:
    """Maps tokens (texts, context length) to embeddings (texts, dim), as a plain `encode_text` does."""

    @torch.no_grad()
    def __init__(self, model: Any) -> None:
        self._model = model
        dtype = model.positional_embedding.dtype
        linear = choose_linear(model.positional_embedding.device, dtype)
        self._blocks = []
        for block in model.transformer.resblocks:
            weights = block.state_dict()
            attention = Attention(linear(*normed_qkv(weights)), block.attn.num_heads, dtype)
            self._blocks.append(Block(weights, attention, linear, has_quick_gelu(block), block.ln_1.eps))

    @torch.no_grad()
    def __call__(self, tokens: Tensor) -> Tensor:
        ends = tokens.argmax(dim=1).tolist()  # the end token has the highest id
        texts = [row[: end + 1] for row, end in zip(tokens.tolist(), ends, strict=True)]
        order = sorted(range(len(texts)), key=texts.__getitem__)  # which brings like beginnings together
        trees = [_PrefixTree()]
        for number in order:
            if len(trees[-1].nodes) >= _TOKENS_AT_ONCE:
                trees.append(_PrefixTree())
            trees[-1].add(texts[number])
        return torch.cat([self._encode(tree) for tree in trees])[torch.tensor(order).argsort()]

    def _encode(self, tree: _PrefixTree) -> Tensor:
        model = self._model
        tokens, positions = torch.tensor([(beginning[-1], len(beginning) - 1) for beginning in tree.nodes]).T
        hidden = (model.token_embedding(tokens) + model.positional_embedding[positions])[None]
        hidden, mask = hidden - hidden.mean(dim=2, keepdim=True), tree.mask()
        for block in self._blocks:
            hidden = block(hidden, mask)
        return model.ln_final(hidden[0, [path[-1] for path in tree.paths]]) @ model.text_projection
