"""What every registered head must do, the example plugin included."""

from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lasvad.models.heads.base import HeadInputs
from lasvad.models.heads.checks import check_head
from lasvad.models.heads.registry import HEADS
from lasvad.models.registry import load_plugin
from lasvad.pipeline.detection.scorers.trained import padded

load_plugin(Path(__file__).parents[1] / "helpers" / "example_head.py")

DIM, CPU = 12, torch.device("cpu")
LABELS = torch.tensor([[1.0, 0, 0], [0, 1, 1], [0, 0, 1]], dtype=torch.float64)


def build(name, aligned):
    head = HEADS.find(name)
    torch.manual_seed(0)
    texts = torch.randn(3, 2, DIM) if head.needs_texts else None
    return head(head.Config(), HeadInputs(DIM, 3, texts, aligned, text_temperature=0.2)).double().eval()


@pytest.mark.parametrize("name", sorted(HEADS.classes()))
@settings(max_examples=6)
@given(lengths=st.lists(st.integers(1, 20), min_size=3, max_size=3), aligned=st.booleans())
def test_a_head_keeps_the_contract(name, lengths, aligned):
    head = build(name, aligned)
    videos = [torch.randn(length, DIM, dtype=torch.float64) + 1 for length in lengths]
    tight, loose = padded(videos, CPU), padded(videos, CPU, max(lengths) + 5)
    loose[0][~loose[1]] = torch.nan
    head.fit_inputs(*loose)
    for parameter in head.parameters():  # some start at zero, which would hide what they see
        parameter.data += 0.02 * torch.randn_like(parameter)
    check_head(head, *loose, LABELS)

    # Neither padding nor the other videos change a score, and the state dict is all that scores need.
    restored = build(name, aligned)
    restored.load_state_dict(head.state_dict())
    together = head(*loose).anomaly
    for scores, video in zip(together, videos, strict=True):
        torch.testing.assert_close(scores[: len(video)], restored(*padded([video], CPU)).anomaly[0])

    loss = head.training_step(*loose, LABELS)["loss"]
    torch.testing.assert_close(loss, restored.training_step(*tight, LABELS)["loss"])
    loss.backward()
    gradients = [parameter.grad for parameter in head.parameters() if parameter.grad is not None]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert any(gradient.any() for gradient in gradients)
