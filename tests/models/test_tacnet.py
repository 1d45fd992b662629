import numpy as np
import pytest
import torch
from helpers.stores import video_features
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn import functional

from lasvad.models.heads.base import HeadInputs
from lasvad.models.heads.kmeans import two_means
from lasvad.models.heads.lasvad.config import LasVadConfig
from lasvad.models.heads.lasvad.model import LasVad
from lasvad.models.heads.tacnet import Tacnet, TacnetConfig, score_entropy
from lasvad.pipeline.detection.scorers.trained import padded, score_videos

DIM, CPU = 6, torch.device("cpu")
lengths = st.lists(st.integers(1, 40), min_size=1, max_size=3)


def random_head(**config):
    torch.manual_seed(0)
    head = Tacnet(TacnetConfig(width=8, **config), HeadInputs(DIM, 2))
    head.fit_inputs(*padded([torch.randn(50, DIM) + 1], CPU))
    head.temporal.weight.data.normal_(std=0.3)
    return head.double().eval()


def plain_tacnet(head, video, anomalous):
    """One video, as the description and the authors' settings have it."""
    inputs = head.standardiser(functional.normalize(video, dim=1))
    kernel = head.temporal.weight.unflatten(1, (3, DIM)).mT
    steps = functional.conv1d(inputs.T, kernel, head.temporal.bias, padding=1).T
    raw = head.salience(head.content(steps).tanh() * head.gate(steps).sigmoid())
    attention = raw[:, 0].softmax(dim=0)
    scores = head.segment_classifier(torch.cat([steps, raw], dim=1))[:, 0].sigmoid()
    second = two_means(steps[None], torch.ones(1, len(video), dtype=torch.bool), "cosine")[0]
    higher = max((~second, second), key=lambda cluster: scores[cluster].mean())
    whole = head.bag_classifier(attention @ steps)[0].sigmoid() / 2 + scores[higher].mean() / 2
    spread = scores.max() - scores.min()
    loss = (
        functional.binary_cross_entropy(whole, whole.new_tensor(anomalous))
        + 0.5 * functional.binary_cross_entropy(scores, higher.double() * anomalous)
        + 0.3 * (1 - spread if anomalous else spread)
        + 0.05 * score_entropy(scores[None], torch.ones_like(second)[None], 20)[0]
        + 0.05 * scores.sum()
    )
    return scores, attention, higher, loss


def test_scores_losses_and_gradients_match_the_plain_description():
    head, videos = random_head(motion=False), torch.randn(2, 32, DIM, dtype=torch.float64)
    mask = torch.ones(2, 32, dtype=torch.bool)
    found, loss = head(videos, mask), head.training_step(videos, mask, torch.eye(2))["loss"]
    *outputs, losses = map(torch.stack, zip(*map(plain_tacnet, [head] * 2, videos, (0, 1)), strict=True))
    torch.testing.assert_close([found.anomaly, found.attention, found.clusters], outputs)
    torch.testing.assert_close(loss, losses.mean(), atol=1e-6, rtol=0)
    gradients = (torch.autograd.grad(value, list(head.parameters())) for value in (loss, losses.mean()))
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=0)


@given(lengths, st.integers(1, 9), st.sampled_from(["cosine", "euclidean", "none"]))
def test_padding_changes_neither_scores_nor_losses(lengths, extra, clustering):
    head = random_head(clustering=clustering)
    videos = [torch.randn(length, DIM, dtype=torch.float64) for length in lengths]
    labels = torch.eye(2)[[1, 0, 1][: len(videos)]]
    batch, mask = padded(videos, CPU, max(lengths) + extra)
    batch[~mask] = torch.nan
    alone = [
        head.training_step(*padded([video], CPU), label[None])["loss"]
        for video, label in zip(videos, labels, strict=True)
    ]
    torch.testing.assert_close(head.training_step(batch, mask, labels)["loss"], torch.stack(alone).mean())
    torch.testing.assert_close(
        head(batch, mask).anomaly[0, : lengths[0]], head(*padded(videos[:1], CPU)).anomaly[0]
    )


@given(st.lists(st.integers(0, 19), min_size=1, max_size=32))
def test_at_the_bins_centres_the_soft_entropy_is_the_histograms(bins):
    scores = (torch.tensor([bins], dtype=torch.float64) + 0.5) / 20
    found = score_entropy(scores, scores > 0, 20)
    assert float(found) == pytest.approx(stats.entropy(np.bincount(bins), base=2), abs=1e-4)


def test_the_entropy_loss_gathers_scores_without_blurring_an_edge():
    torch.manual_seed(0)
    start = torch.cat([0.1 + 0.15 * torch.rand(16), 0.75 + 0.15 * torch.rand(16)])[None]
    scores, mask = start.clone().requires_grad_(), start > 0
    optimiser = torch.optim.Adam([scores], 0.003)
    for _ in range(100):
        optimiser.zero_grad()
        score_entropy(scores, mask, 20).backward()
        optimiser.step()
    hard = [stats.entropy(np.histogram(s.detach(), 20, (0, 1))[0], base=2) for s in (start, scores)]
    assert hard[1] < hard[0] - 0.5
    assert scores[0, :16].max() < 0.3 < 0.7 < scores[0, 16:].min()


@given(st.lists(st.booleans(), min_size=2, max_size=30), st.sampled_from(["cosine", "euclidean"]))
def test_two_means_finds_two_groups_of_any_sizes(sides, distance):
    sides = torch.tensor([True, False, *sides])
    torch.manual_seed(len(sides))
    points = torch.eye(DIM)[sides.long()] + 0.05 * torch.randn(len(sides), DIM)
    found = two_means(*padded([points], CPU, 40), distance)[0]
    assert torch.equal(found[: len(sides)] ^ found[1], sides)
    assert not found[len(sides) :].any()


def test_only_the_euclidean_distance_sees_length():
    points = torch.tensor([[[1.0, 0.1], [9, 1], [0.9, 0.6], [8, 5]]])
    mask = torch.ones(1, 4, dtype=torch.bool)
    cosine, euclidean = (two_means(points, mask, distance)[0] for distance in ("cosine", "euclidean"))
    assert (cosine ^ cosine[0]).tolist() == [False, False, True, True]
    assert (euclidean ^ euclidean[0]).tolist() == [False, True, False, True]


@pytest.mark.parametrize("length", [1, 32])
def test_equal_segments_give_no_cluster_and_a_finite_loss(length):
    head = random_head(kernel_steps=1)
    batch = padded([torch.ones(length, DIM, dtype=torch.float64)], CPU)
    assert not head(*batch).clusters.any()
    head.training_step(*batch, torch.tensor([[0.0, 1]]))["loss"].backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_attention_and_clusters_come_out_with_the_scores():
    head, random = random_head().float(), np.random.default_rng(0)
    short, long = (
        video_features(str(n), random.normal(size=(n, crops, DIM))) for n, crops in ((32, 1), (99, 3))
    )
    found = list(score_videos(head, [short, long], chunk_steps=32))
    direct = head(*padded([torch.from_numpy(short.features[:, 0])], CPU))
    np.testing.assert_allclose(found[0].attention, direct.attention[0].detach(), rtol=1e-5)
    assert found[0].clusters.tolist() == direct.clusters[0].tolist()
    assert found[1].attention.sum() == pytest.approx(1)
    assert (found[1].attention.shape, set(found[1].clusters)) == ((99,), {0, 1})


def test_the_temporal_convolution_leaves_untrained_lasvad_at_the_descriptions_score():
    texts, batch = torch.randn(3, 2, DIM), padded([torch.randn(9, DIM)], CPU)
    heads = (
        LasVad(LasVadConfig(temporal_convolution=on), HeadInputs(DIM, 3, texts, aligned=True))
        for on in (False, True)
    )
    torch.testing.assert_close(*(head.eval()(*batch).classes for head in heads))
