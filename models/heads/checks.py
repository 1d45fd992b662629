"""Trying a head on one batch, so that a breach of the contract is named before training starts."""

import copy

import torch
from torch import Tensor

from ..registry import PluginError
from .base import Head, Scores


def check_head(head: Head, features: Tensor, mask: Tensor, labels: Tensor) -> None:
    """Raise a `PluginError` unless a copy of `head` scores this batch and gives a loss, as `Head` says."""
    trial = copy.deepcopy(head)
    try:
        with torch.no_grad():
            _check_scores(trial.eval()(features, mask), mask, labels.shape[1])
        _check_terms(trial.train().training_step(features, mask, labels))
    except NotImplementedError as error:
        raise PluginError(str(error)) from error


def _check_scores(scores: object, mask: Tensor, class_count: int) -> None:
    if not isinstance(scores, Scores):
        raise PluginError(f"forward returns {_described(scores)}, not Scores(anomaly)")
    for name in ("anomaly", "classes", "attention", "clusters"):
        values = getattr(scores, name)
        if values is None and name != "anomaly":
            continue
        axes, shape = "videos, steps", tuple(mask.shape)
        if name == "classes":
            axes, shape = f"{axes}, classes with normal", (*shape, class_count)
        if not isinstance(values, Tensor) or values.shape != shape:
            raise PluginError(f"Scores.{name} is {_described(values)}, not ({axes}), which is {shape} here")
    anomaly = scores.anomaly[mask]
    if anomaly.min() < 0 or anomaly.max() > 1:
        raise PluginError(
            f"Scores.anomaly runs from {anomaly.min():.3g} to {anomaly.max():.3g}, not within 0 to 1"
        )
    if scores.classes is not None:
        classes = scores.classes[mask]
        if classes.min() < 0 or (classes.sum(dim=1) - 1).abs().max() > 0.01:
            raise PluginError("Scores.classes are not probabilities that sum to 1 at each step")


def _check_terms(terms: object) -> None:
    if not isinstance(terms, dict) or "loss" not in terms:
        raise PluginError(f"training_step returns {_described(terms)}, not a dict with a 'loss'")
    for name, value in terms.items():
        if not isinstance(value, Tensor) or value.ndim:
            raise PluginError(f"training_step's '{name}' is {_described(value)}, not a scalar tensor")
    if not terms["loss"].requires_grad:
        raise PluginError("training_step's 'loss' has no gradient with respect to any parameter")


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    if isinstance(value, dict):
        return f"a dict of {list(value)}"
    return f"of type {type(value).__name__}"
