"""Picking some of a batch of frames."""

import numpy as np
import torch
from torch import Tensor

from ...data.timeline import runs


def frames_where(frames: Tensor, is_kept: np.ndarray) -> Tensor:
    """Keep one or more of some frames. Whole slices are copied several times as fast as by an index."""
    parts = [frames[start:end] for start, end in runs(is_kept).tolist()]
    return parts[0] if len(parts) == 1 else torch.cat(parts)
