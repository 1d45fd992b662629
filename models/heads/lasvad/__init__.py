"""LAS-VAD: anomaly-connected components and intention reasoning. Equation numbers are the paper's."""
