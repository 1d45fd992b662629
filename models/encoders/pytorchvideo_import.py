"""Importing pytorchvideo, whose last release predates the removal of TorchScript from PyTorch."""

import importlib
import threading
import warnings
from types import ModuleType
from typing import Any

import torch

_SCRIPTING = ("script", "script_method")  # the functions of `torch.jit` that pytorchvideo and fvcore call
_LOCK = threading.Lock()  # or one thread could remove the stand-ins while another still needs them


def import_pytorchvideo(module: str) -> ModuleType:
    """Import `pytorchvideo.<module>`, such as "models.hub", quietly and with any version of PyTorch.

    As they are imported, pytorchvideo and its dependency fvcore script a few functions, which work
    unscripted too. Where PyTorch cannot script, stand-ins take its place until the import ends.
    """
    with _LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # scripting is deprecated where it still exists
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", SyntaxWarning)  # one of its patterns is not a raw string
        missing = [name for name in _SCRIPTING if not hasattr(torch.jit, name)]
        for name in missing:
            setattr(torch.jit, name, _unscripted)
        try:
            return importlib.import_module(f"pytorchvideo.{module}")
        finally:
            for name in missing:
                delattr(torch.jit, name)


def _unscripted(function: Any) -> Any:
    return function
