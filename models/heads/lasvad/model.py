"""The LAS-VAD head."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..base import Head, HeadInputs, Scores
from ..layers import TemporalConvolution, cosines
from ..motion import Motion
from ..registry import register_head
from ..sharing import Dropout
from . import losses
from .components import group_members, pseudo_labels
from .config import LasVadConfig
from .intention import Intention
from .temporal import SimilarityGraph, WindowTransformer, smoothing_weights, zeroed, zeroed_linear

_UNALIGNED_TEMPERATURE = 0.07


@dataclass(frozen=True, kw_only=True)
class LasVadScores(Scores):
    """The scores, of which `classes` is p_f, with the parts that the losses need."""

    features: Tensor  # X_f, (B, T, D)
    binary: Tensor  # q_b, (B, T, 2)
    category: Tensor  # q_m, (B, T, C + 1)
    text: Tensor  # q_l, (B, T, C + 1)
    intention: tuple[Tensor, Tensor] | None  # X_int, (B, T, D), and q_a, (B, T, C + 1)


@register_head("lasvad")
class LasVad(Head):
    """Scores and names each step, from its feature and the texts of the classes.

    On aligned features, the untrained head gives exactly the score of the class descriptions alone.
    The same holds if one of several streams is aligned: the head then works in that stream's space.
    """

    Config = LasVadConfig
    config: LasVadConfig
    learning_rate = 1e-3
    aligned_learning_rate = 1e-4  # it starts from the descriptions' scores, which a high rate would wipe out
    needs_texts = True
    graphable = True

    def __init__(self, config: LasVadConfig, inputs: HeadInputs) -> None:
        super().__init__(config, inputs)
        dim, aligned = inputs.dim, inputs.text_columns is not None
        class_count, _, text_dim = self.texts.shape
        usual_temperature = inputs.text_temperature if aligned else _UNALIGNED_TEMPERATURE
        self.temperature = config.text_temperature or usual_temperature
        inner = text_dim if aligned else config.width
        # A dropped value stays dropped for the whole video; noise from step to step would pass for change.
        self.dropout = Dropout(config.input_dropout, whole_video=True)
        self.embed = None if aligned or config.temporal_convolution else nn.Linear(dim, inner)
        self.temporal = TemporalConvolution(dim, inner, 3) if config.temporal_convolution else None
        if aligned and self.temporal is not None:
            zeroed(self.temporal)
        self.motion = Motion(dim, inner, config.motion_dropout, inputs.stream_dims) if config.motion else None
        if aligned and self.motion is not None:
            zeroed(self.motion.linear)
        # Per class, an offset and a weight for how much the picture changes: few enough to learn from little.
        self.calibration = zeroed_linear(1, class_count) if aligned and config.text_prior else None
        self.local = WindowTransformer(
            inner, config.width, config.layers, config.attention_heads, config.window_steps
        )
        self.graph = SimilarityGraph(inner, config.graph_temperature)
        self.text_projection = nn.Linear(2 * text_dim, inner, bias=False)
        if aligned:
            zeroed(self.text_projection)
        self.binary = zeroed_linear(inner, 1)
        self.category = zeroed_linear(inner, class_count)
        self.intention = Intention(inner, config.width, class_count) if config.iam else None
        self.other_streams = None
        if inputs.text_stream is not None:
            self.other_streams = nn.Linear(dim - inner, inner, bias=False)
            nn.init.normal_(self.other_streams.weight, std=inner**-0.5)  # this keeps their share of variance

    def fit_inputs(self, features: Tensor, mask: Tensor) -> None:
        super().fit_inputs(features, mask)
        if self.motion is not None:
            self.motion.fit(self.unit_streams(features, mask), mask)

    def calibration_parameters(self) -> list[nn.Parameter]:
        return [] if self.calibration is None else list(self.calibration.parameters())

    def _text_logits(self, steps: Tensor) -> Tensor:
        """Turn X_f, (B, T, D), into q_l's logits, (B, T, C + 1). Without attributes, the name stands in."""
        names = self.texts[:, 0]
        sentences = self.texts[:, 1:] if self.config.attributes else self.texts[:, :1]
        attributes = functional.normalize(sentences.sum(dim=1), dim=1)  # X_aux
        projected = self.text_projection(torch.cat([names, attributes], dim=1))
        columns = self.inputs.text_columns
        if columns is None:
            return cosines(steps, projected) / self.temperature
        # X_text is learned as an offset, so that weight decay pulls towards CLIP's own feature, not to zero.
        seen = self.standardiser.undo(steps, columns)
        if not self.config.text_prior:
            return cosines(seen, attributes + projected) / self.temperature
        # A step need only match one of a class's sentences: the mean of many scenes resembles none of them.
        present = sentences.any(dim=2)
        each = cosines(seen, (sentences + projected[:, None]).flatten(0, 1)).unflatten(-1, present.shape)
        logits = (each / self.temperature).masked_fill(~present, -torch.inf).logsumexp(dim=-1)
        # Normal starts as likely as all anomalies together, however many classes and sentences there are.
        is_anomaly = torch.arange(len(names), device=steps.device) > 0
        rival_classes = torch.where(is_anomaly, len(names) - 1, 1).to(logits.dtype)
        return logits - (present.sum(dim=1) * rival_classes).log()

    def _steps(self, unit_length: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return X_f and what the texts see of it, both (B, T, D), and each step's change, (B, T, 1)."""
        steps = standardised = self.dropout(self.standardiser(unit_length))
        columns, others = self.inputs.text_columns, None
        if columns is not None:
            steps = standardised[..., columns]
            if self.temporal is not None:
                steps = self.temporal(standardised, mask) + steps  # they must stay in the texts' space
            if self.other_streams is not None:
                before, after = standardised[..., : columns.start], standardised[..., columns.stop :]
                others = self.other_streams(torch.cat([before, after], dim=-1))
                steps = steps + others
        elif self.temporal is not None:
            steps = self.temporal(steps, mask)
        elif self.embed is not None:
            steps = self.embed(steps)
        change = torch.zeros_like(steps[..., :1])
        if self.motion is not None:
            moved, change = self.motion(unit_length, mask)
            steps = steps + moved
        steps = self.graph(self.local(steps, mask), mask)
        # The other streams mean nothing to the texts, which see only what the layers have learnt from them.
        return steps, steps if others is None else steps - others, change

    def forward(self, features: Tensor, mask: Tensor) -> LasVadScores:
        steps, text_steps, change = self._steps(self.unit_streams(features, mask), mask)
        smoothing = smoothing_weights(mask, self.config.smoothing_steps).to(steps.dtype)
        text_logits = self._text_logits(text_steps)
        prior = torch.zeros_like(text_logits)
        if self.calibration is not None:
            prior = text_logits = text_logits + self.calibration(change)
        smoothed_prior = smoothing @ prior
        prior_odds = smoothed_prior[..., 1:].logsumexp(dim=-1, keepdim=True) - smoothed_prior[..., :1]
        odds = smoothing @ self.binary(steps) + prior_odds
        binary = torch.cat([-odds, odds], dim=-1).sigmoid()
        category = (smoothing @ self.category(steps) + smoothed_prior).softmax(dim=-1)
        text = (smoothing @ text_logits).softmax(dim=-1)
        intention = None
        if self.intention is not None:
            intents, intent_logits = self.intention(steps, mask, prior)
            intention = intents, (smoothing @ intent_logits).softmax(dim=-1)
            classes = (category + text + intention[1]) / 3
        else:
            classes = (category + text) / 2
        # Summing the anomaly classes keeps the small scores that 1 - p_f[0] would round to zero.
        anomaly = ((classes[..., 1:].sum(dim=-1) + binary[..., 1]) / 2).clamp_max(1)
        return LasVadScores(
            anomaly, classes, features=steps, binary=binary, category=category, text=text, intention=intention
        )

    def training_step(self, features: Tensor, mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Compute the loss (Eq. 9 with the contrast of Eq. 11 added), and update the prototypes."""
        config = self.config
        scores = self(features, mask)
        hardest = config.normal_bag == "hardest"
        binary_labels = torch.stack([labels[:, 0], 1 - labels[:, 0]], dim=1)
        logged = {
            "binary": losses.bag_loss(scores.binary, mask, binary_labels, hardest, config.top_fraction),
            "category": losses.bag_loss(scores.classes, mask, labels, hardest, config.top_fraction),
            "consistency": losses.consistency_loss(scores.classes, scores.binary, mask),
        }
        loss = logged["binary"] + logged["category"] + config.consistency_weight * logged["consistency"]
        if config.sparsity_weight:
            logged["sparsity"] = losses.sparsity_loss(scores.anomaly, mask, labels)
            loss = loss + config.sparsity_weight * logged["sparsity"]
        if config.acc != "off":
            targets, groups = pseudo_labels(scores.features, scores.text, scores.classes, mask, config)
            logged["pseudo_label"] = losses.pseudo_label_loss(scores.category, targets, mask)
            logged["components_per_video"] = group_members(groups, mask).any(dim=2).sum() / len(mask)
            loss = loss + config.pseudo_label_weight * logged["pseudo_label"]
        if self.intention is not None:
            intents, intent_scores = scores.intention
            logged["contrast"] = losses.contrast_loss(
                intents, intent_scores.argmax(dim=-1), mask, config.negatives, config.contrast_temperature
            )
            loss = loss + config.contrast_weight * logged["contrast"]
            self.intention.update_prototypes(
                intents, intent_scores, mask, config.prototype_threshold, config.prototype_momentum
            )
        return {"loss": loss, **logged}
