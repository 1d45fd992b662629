"""The contract of a head: what it is built from, what it declares, and what it returns.

Shapes: B videos, T steps, D feature values, C anomaly classes. Class 0 is `normal`. A `mask` is
(B, T) bool, True on a video's own steps, which come first; values at padded steps mean nothing.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from ..encoders.base import CLIP_TEXT_TEMPERATURE
from .layers import Standardiser, unit_features


class HeadConfig(BaseModel):
    """A head's settings: the section of the training config that is named after the head."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, eq=False)
class HeadInputs:
    """What a head is told of the features and the classes."""

    dim: int
    """D, the length of a feature vector."""
    class_count: int
    """C + 1: `normal` counts."""
    texts: Tensor | None = None
    """For a head that `needs_texts`, (C + 1, 1 + sentences, text dim): the feature of each class's name,
    then those of the sentences that describe it, padded with zeros."""
    aligned: bool = False
    """Whether the video features share a space with the texts, as CLIP's do."""
    text_temperature: float = CLIP_TEXT_TEMPERATURE
    """Where they are aligned, what the encoder divides their cosines by."""
    stream_dims: tuple[int, ...] = ()
    """Where several stores were joined, the width of each stream. They lie side by side and sum to D."""
    text_stream: int | None = None
    """The number of the stream that shares a space with the texts. Joined features are never `aligned`."""

    @property
    def text_columns(self) -> slice | None:
        """The values of a feature vector that share a space with the texts: all, one stream's, or none."""
        if self.text_stream is None:
            return slice(0, self.dim) if self.aligned else None
        start = sum(self.stream_dims[: self.text_stream])
        return slice(start, start + self.stream_dims[self.text_stream])


@dataclass(frozen=True)
class Scores:
    """What a head says of every step of a batch."""

    anomaly: Tensor  # (B, T) in 0..1
    classes: Tensor | None = None  # (B, T, C + 1), summing to 1, from a head that names anomalies
    _: KW_ONLY
    attention: Tensor | None = None  # (B, T), summing to 1: each step's part in the video's own score
    clusters: Tensor | None = None  # (B, T) bool: the steps that the head takes for the event


class Head(nn.Module):
    """Turns features into scores. A subclass is built as `cls(config, inputs)`.

    A run keeps the head's state dict. Whatever else the constructor makes is made again, from the run's
    seed, when the run is loaded.
    """

    Config: ClassVar[type[HeadConfig]] = HeadConfig
    learning_rate: ClassVar[float] = 5e-4
    """The default of the `learning_rate` setting."""
    aligned_learning_rate: ClassVar[float | None] = None
    """Another default, for features that are aligned with the texts, or have a stream that is."""
    needs_texts: ClassVar[bool] = False
    """Whether it is given `inputs.texts`, which it then also has as the buffer `texts`."""
    graphable: ClassVar[bool] = False
    """Whether a GPU may replay `training_step` as a CUDA graph. The step must then never read a tensor's
    value in Python, nor index with a boolean mask."""

    texts: Tensor

    def __init__(self, config: Any, inputs: HeadInputs) -> None:
        super().__init__()
        self.config, self.inputs = config, inputs
        self.standardiser = Standardiser(inputs.dim, inputs.stream_dims)
        if self.needs_texts:
            if inputs.texts is None:
                raise ValueError(f"{type(self).__name__} needs the texts of the classes")
            self.register_buffer("texts", inputs.texts.clone())

    @property
    def device(self) -> torch.device:
        return self.standardiser.mean.device

    def fit_inputs(self, features: Tensor, mask: Tensor) -> None:
        """Learn the scale of the features from a sample of them, (B, T, D), before training."""
        self.standardiser.fit(self.unit_streams(features, mask), mask)

    def unit_streams(self, features: Tensor, mask: Tensor) -> Tensor:
        """Scale each stream of each step of (B, T, D) to length one. Padded steps become zero."""
        return unit_features(features, mask, self.inputs.stream_dims)

    def standardised(self, features: Tensor, mask: Tensor) -> Tensor:
        """Bring features, (B, T, D), to a mean of 0 and a spread of 1, whichever encoder made them.

        Several streams are each standardised on their own, and share the variance equally.
        """
        return self.standardiser(self.unit_streams(features, mask))

    def calibration_parameters(self) -> list[nn.Parameter]:
        """List the parameters that are too few to overfit. They train first, alone, and at a high rate."""
        return []

    def forward(self, features: Tensor, mask: Tensor) -> Scores:
        """Score every step of `features`, (B, T, D)."""
        raise NotImplementedError(f"{type(self).__name__} has no forward(features, mask)")

    def training_step(self, features: Tensor, mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return `loss` and any other scalars to log. `labels` is (B, C + 1), multi-hot.

        Each is a mean over the videos, or else is computed on `sharing.whole_batch`.
        """
        raise NotImplementedError(f"{type(self).__name__} has no training_step(features, mask, labels)")
