"""RTFM against the same network and losses written as loops over one video's steps."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lasvad.models.heads.base import HeadInputs
from lasvad.models.heads.rtfm import Rtfm, RtfmConfig
from lasvad.pipeline.detection.scorers.trained import padded

DIM, CPU = 6, torch.device("cpu")


def convolved(layer, steps, dilation):
    outputs = []
    for step in range(len(steps)):
        total = layer.bias
        for offset, tap in zip((-dilation, 0, dilation), layer.weight.chunk(3, dim=1), strict=True):
            if 0 <= step + offset < len(steps):
                total = total + tap @ steps[step + offset]
        outputs.append(total)
    return torch.stack(outputs)


def attended(layer, steps):
    outputs = []
    for step in steps:
        context = sum(layer.query(step) @ layer.key(other) * layer.value(other) for other in steps)
        outputs.append(step + layer.output(context / len(steps)))
    return torch.stack(outputs)


def scores_and_magnitudes(head, video):
    network = head.temporal
    steps = head.embed(head.standardised(*padded([video], CPU))[0])
    pyramid = zip(network.pyramid, (1, 2, 4), strict=True)
    branches = [convolved(layer, steps, dilation).relu() for layer, dilation in pyramid]
    branches.append(attended(network.attention, network.narrow(steps).relu()))
    steps = steps + convolved(network.fuse, torch.cat(branches, dim=1), 1).relu()
    return head.classifier(steps)[:, 0].sigmoid(), steps.square().sum(dim=1).sqrt()


def losses(head, videos, anomalous):
    config = head.config
    errors, roughness, sums, top_magnitudes = [], [], [], {True: [], False: []}
    for video, is_anomalous in zip(videos, anomalous, strict=True):
        scores, magnitudes = scores_and_magnitudes(head, video)
        by_magnitude = sorted(range(len(video)), key=lambda step: -magnitudes[step].item())
        top = by_magnitude[: max(len(video) // config.top_fraction, 1)]
        top_magnitudes[is_anomalous].append(magnitudes[top].mean())
        errors.append(-(scores if is_anomalous else 1 - scores)[top].log().mean())
        if is_anomalous:
            jumps = [(scores[step] - scores[step - 1]) ** 2 for step in range(1, len(video))]
            roughness.append(32 * mean(jumps))
            sums.append(32 * scores.mean())
    gaps = [high - low for high in top_magnitudes[True] for low in top_magnitudes[False]]
    terms = {
        "classification": mean(errors),
        "magnitude": mean([max(config.margin - gap, 0) for gap in gaps]),
        "smoothness": mean(roughness),
        "sparsity": mean(sums),
    }
    weights = (1, config.magnitude_weight, config.smoothness_weight, config.sparsity_weight)
    return terms | {"loss": sum(w * term for w, term in zip(weights, terms.values(), strict=True))}


def mean(values):
    return sum(values, torch.zeros((), dtype=torch.float64)) / max(len(values), 1)


@settings(max_examples=15)
@given(
    batch=st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=4),
    margin=st.sampled_from([0.01, 100]),
    top_fraction=st.integers(1, 5),
)
def test_scores_and_losses_equal_a_plain_loop(batch, margin, top_fraction):
    torch.manual_seed(0)
    config = RtfmConfig(width=8, margin=margin, top_fraction=top_fraction)
    head = Rtfm(config, HeadInputs(DIM, 2)).double().eval()
    for parameter in head.temporal.parameters():  # some start at zero, which would hide what they see
        parameter.data += 0.2 * torch.randn_like(parameter)
    videos = [torch.randn(length, DIM, dtype=torch.float64) for length, _ in batch]
    anomalous = [is_anomalous for _, is_anomalous in batch]
    labels = torch.tensor([[not flag, flag] for flag in anomalous], dtype=torch.float64)
    features, mask = padded(videos, CPU, 14)
    features[~mask] = torch.nan

    for scores, video in zip(head(features, mask).anomaly, videos, strict=True):
        torch.testing.assert_close(scores[: len(video)], scores_and_magnitudes(head, video)[0])
    found, expected = head.training_step(features, mask, labels), losses(head, videos, anomalous)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(terms["loss"], list(head.parameters())) for terms in (found, expected))
    for own, plain in zip(*gradients, strict=True):
        torch.testing.assert_close(own, plain)
