"""Trying a faster way to compute something on a small input, before any real input depends on it."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

# Relative, and far above each type's rounding.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 0.03, torch.bfloat16: 0.05}

Trial = Callable[[], Iterable[tuple[Tensor, Tensor]]]
"""Gives pairs of a result by the faster way and the same result by the plain way."""


def trial_failure(trial: Trial, dtype: torch.dtype = torch.float32) -> str | None:
    """Run `trial` and say what goes wrong, as a clause of a message, or return None if every pair agrees."""
    try:
        with torch.no_grad():
            for found, expected in trial():
                is_near = (found - expected).norm() <= _TOLERANCES[dtype] * expected.norm()
                if found.shape != expected.shape or not is_near:
                    return "a trial gave wrong values"
    except Exception as error:  # what a library keeps private may change in any way
        reason = str(error).partition("\n")[0]
        return f"a trial raised {type(error).__name__}: {reason}"
    return None
