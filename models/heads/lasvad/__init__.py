"""LAS-VAD: anomaly-connected components and intention reasoning. Equation numbers are the paper's."""

from .config import LasVadConfig
from .model import LasVad

__all__ = ["LasVad", "LasVadConfig"]
