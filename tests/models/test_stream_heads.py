"""Heads on several streams."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lasvad.models.heads.base import Head, HeadConfig, HeadInputs
from lasvad.models.heads.checks import check_head
from lasvad.models.heads.lasvad.model import LasVad
from lasvad.models.heads.registry import HEADS

MASK = torch.arange(12) < torch.tensor([[12], [9], [12], [5]])


def streams(*dims):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(4, 12, dim, generator=generator) + 1 for dim in dims]


def fitted(head_class, features, config=None, **inputs):
    torch.manual_seed(0)
    described = HeadInputs(features.shape[2], 3, torch.randn(3, 4, 16), **inputs)
    head = head_class(config or head_class.Config(), described).eval()
    head.fit_inputs(features, MASK)
    return head


@given(st.lists(st.integers(2, 200), min_size=2, max_size=4))
def test_streams_share_the_variance_equally(dims):
    features = torch.cat([own * 10**number for number, own in enumerate(streams(*dims))], dim=2)
    head = fitted(Head, features, HeadConfig(), stream_dims=tuple(dims))
    for own in head.standardised(features, MASK)[MASK].split(dims, dim=1):
        assert own.square().sum(dim=1).mean().item() == pytest.approx(sum(dims) / len(dims), rel=1e-3)


@pytest.mark.parametrize("name", sorted(HEADS.classes()))
def test_a_streams_scale_changes_no_score(name):
    first, second = streams(16, 6)
    scores = []
    for scale in (1, 1000):
        features = torch.cat([first, second * scale], dim=2)
        head = fitted(HEADS.find(name), features, stream_dims=(16, 6))
        with torch.no_grad():
            for parameter in head.parameters():  # some start at zero
                parameter += 0.05 * torch.randn_like(parameter)
            scores.append(head(features, MASK).anomaly[MASK])
    torch.testing.assert_close(*scores, atol=1e-4, rtol=0)


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("convolution", [False, True])
def test_a_clip_stream_keeps_its_text_prior_and_the_others_can_learn(position, convolution):
    clip, *parts = streams(16, 40, 3)
    parts.insert(position, clip)
    features, dims = torch.cat(parts, dim=2), tuple(part.shape[2] for part in parts)
    config = LasVad.Config(temporal_convolution=convolution, motion=False)
    alone = fitted(LasVad, clip, config, aligned=True)
    joined = fitted(LasVad, features, config, stream_dims=dims, text_stream=position)
    expected, found = alone(clip, MASK), joined(features, MASK)
    torch.testing.assert_close(found.anomaly[MASK], expected.anomaly[MASK], atol=1e-4, rtol=0)
    torch.testing.assert_close(found.classes[MASK], expected.classes[MASK], atol=1e-4, rtol=0)
    assert not torch.allclose(found.features, expected.features, atol=0.1)
    check_head(joined, features, MASK, torch.eye(3)[[0, 1, 2, 0]])
