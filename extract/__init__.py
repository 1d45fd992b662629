"""From video files to features: decode, sample, preprocess, encode."""

import lazy_loader

# The names in __init__.pyi load on first use, so that decoder processes never import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
