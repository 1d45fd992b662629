"""Encoders, and the heads that score their features."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the command line can ask about plugins without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
