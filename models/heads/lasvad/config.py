"""LAS-VAD's settings. docs/method.md says where and why the defaults depart from the paper."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from ..base import HeadConfig


class LasVadConfig(HeadConfig):
    """LAS-VAD's sizes, loss weights and ablations."""

    width: int = Field(default=128, ge=4, le=4096)
    layers: int = Field(default=1, ge=1, le=24)
    attention_heads: int = Field(default=1, ge=1)
    window_steps: int = Field(default=8, ge=2, le=256, multiple_of=2)
    input_dropout: float = Field(default=0.8, ge=0, lt=1)
    temporal_convolution: bool = False
    """TACnet's front end in place of the linear map that features go through first."""
    motion: bool = True
    """Also feed each step's change from its neighbours, taken before any layer can drop it."""
    motion_dropout: float = Field(default=0.5, ge=0, lt=1)
    smoothing_steps: float = Field(default=1.5, ge=0, le=32)
    """Width (sigma) of the Gaussian that smooths every logit over time."""
    top_fraction: int = Field(default=16, ge=1)
    """K is this fraction of a video's steps."""
    graph_temperature: PositiveFloat = 1.0

    attributes: bool = True
    text_prior: bool = True
    """On CLIP features, every classifier learns a correction to the text logits, not logits from nothing."""
    text_temperature: PositiveFloat | None = None
    """Unset: the encoder's own on features that are aligned with the texts, and 0.07 on others."""
    normal_bag: Literal["hardest", "easiest"] = "hardest"
    """Which K steps of a normal video Eq. 3 and 5 constrain. As printed, they take the easiest."""
    consistency_weight: NonNegativeFloat = 0.3  # lambda
    sparsity_weight: NonNegativeFloat = 0.0
    """On anomalous videos' mean score, which the paper leaves free."""

    iam: bool = True
    prototype_threshold: float = Field(default=0.5, ge=0, le=1)  # alpha
    prototype_momentum: float = Field(default=0.1, ge=0, le=1)  # beta
    negatives: int = Field(default=5, ge=1)  # M
    contrast_temperature: PositiveFloat = 0.1
    contrast_weight: NonNegativeFloat = 0.1

    acc: Literal["components", "kmeans", "off"] = "components"
    acc_centred: bool = False
    """Subtract each video's mean before Eq. 12."""
    acc_quantile: float | None = Field(default=0.2, ge=0, le=1)
    """Each video's tau is this quantile of its neighbouring steps' similarities. Unset: `acc_threshold`."""
    acc_threshold: float = Field(default=0.9, ge=-1, le=2)  # tau
    rectification: NonNegativeFloat = 0.5  # eta
    pseudo_label_weight: NonNegativeFloat = 1.0

    @field_validator("acc", mode="before")
    @classmethod
    def _off_is_a_word(cls, value: object) -> object:
        return "off" if value is False else value  # YAML reads a bare `off` as false

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.attention_heads:
            raise ValueError(f"width {self.width} must be a multiple of attention_heads")
        return self
