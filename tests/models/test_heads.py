import numpy as np
import pytest
import torch
from helpers import reference_lasvad as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph
from torch.nn import functional

from lasvad.models.heads.base import HeadInputs
from lasvad.models.heads.kmeans import cosine_kmeans
from lasvad.models.heads.lasvad.components import connected_components, pseudo_labels
from lasvad.models.heads.lasvad.config import LasVadConfig
from lasvad.models.heads.lasvad.model import LasVad
from lasvad.models.heads.mil import Mil, MilConfig, ranking_loss
from lasvad.pipeline.detection.scorers.trained import padded

DIM, CLASSES, CPU = 14, 4, torch.device("cpu")
LABELS = torch.tensor([[1.0, 0, 0, 0], [0, 1, 0, 1], [0, 0, 1, 0]], dtype=torch.float64)
VARIANTS = {
    "sparse": {"sparsity_weight": 2},
    "default": {},
    "paper": {
        "motion": False,
        "smoothing_steps": 0,
        "text_prior": False,
        "normal_bag": "easiest",
        "acc_quantile": None,
    },
    "centred": {
        "acc_centred": True,
        "acc_quantile": None,
        "acc_threshold": 0.5,
        "layers": 2,
        "window_steps": 4,
    },
    "ablated": {"attributes": False, "iam": False, "rectification": 0},
}
lengths = st.lists(st.integers(1, 40), min_size=1, max_size=3)


def random_head(aligned, **config):
    """With no zero left from the initialisation, so that every path counts; one prototype is still unset."""
    torch.manual_seed(0)
    texts = torch.randn(CLASSES, 4, DIM)
    texts[1, 2:] = 0  # a class with fewer sentences
    head = LasVad(
        LasVadConfig(width=10, text_temperature=0.2, **config), HeadInputs(DIM, CLASSES, texts, aligned)
    )
    head.fit_inputs(*padded([torch.randn(50, DIM) + 1], CPU))
    for parameter in head.parameters():
        parameter.data.normal_(std=0.3)
    if head.intention:
        head.intention.prototypes[1:].normal_()
    return head.double().eval()


def random_videos(lengths):
    generator = torch.Generator().manual_seed(sum(lengths))
    return [torch.randn(length, DIM, generator=generator, dtype=torch.float64) for length in lengths]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("aligned", [True, False])
def test_scores_losses_gradients_and_prototypes_match_the_plain_equations(variant, aligned):
    head, videos = random_head(aligned, **VARIANTS[variant]), random_videos([33, 2, 11])
    scores = head(*padded(videos, CPU))
    for number, video in enumerate(videos):
        expected = reference.forward(head, video)
        ours = {
            "anomaly": scores.anomaly,
            "p_f": scores.classes,
            "q_b": scores.binary,
            "q_m": scores.category,
        }
        for name, values in (ours | {"q_l": scores.text, "x": scores.features}).items():
            torch.testing.assert_close(
                values[number, : len(video)], expected[name], msg=name, atol=1e-6, rtol=1e-6
            )

    each = [reference.losses(head, video, labels) for video, labels in zip(videos, LABELS, strict=True)]
    expected = {name: sum(terms[name] for terms in each) / 3 for name in each[0]}
    expected_gradients = torch.autograd.grad(expected["loss"], list(head.parameters()))
    prototypes = head.intention and reference.updated_prototypes(head, videos)
    terms = head.training_step(*padded(videos, CPU), LABELS)
    assert {name: terms[name].item() for name in terms} == pytest.approx(
        {n: torch.as_tensor(v).item() for n, v in expected.items()}, rel=1e-5
    )
    torch.testing.assert_close(
        torch.autograd.grad(terms["loss"], list(head.parameters())), expected_gradients, atol=1e-5, rtol=1e-5
    )
    if head.intention:
        torch.testing.assert_close(head.intention.prototypes, prototypes)


@settings(max_examples=20)
@given(
    lengths=lengths,
    extra=st.integers(0, 20),
    filler=st.sampled_from([0.0, 1e6, float("nan")]),
    aligned=st.booleans(),
)
def test_padding_changes_neither_scores_nor_losses(lengths, extra, filler, aligned):
    videos = random_videos(lengths)
    features, mask = padded(videos, CPU)
    features, mask = functional.pad(features, (0, 0, 0, extra)), functional.pad(mask, (0, extra))
    features[~mask] = filler
    for head in (random_head(aligned), Mil(MilConfig(), HeadInputs(DIM, CLASSES)).double().eval()):
        together = head(features, mask).anomaly
        for number, video in enumerate(videos):
            torch.testing.assert_close(together[number, : len(video)], head(*padded([video], CPU)).anomaly[0])
    labels = LABELS[: len(videos)]
    tight = random_head(aligned).training_step(*padded(videos, CPU), labels)
    head = random_head(aligned)
    loose = head.training_step(features, mask, labels)
    torch.testing.assert_close(loose, tight)
    loose["loss"].backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_the_untrained_head_gives_the_score_of_the_descriptions_alone():
    torch.manual_seed(1)
    texts, features = torch.randn(CLASSES, 2, DIM), torch.randn(25, DIM) + 1
    head = LasVad(LasVadConfig(text_temperature=0.2), HeadInputs(DIM, CLASSES, texts, aligned=True)).eval()
    head.fit_inputs(*padded([torch.randn(50, DIM) + 1], CPU))
    logits = functional.normalize(features, dim=1) @ functional.normalize(texts[:, 1], dim=1).T / 0.2
    scores = head(*padded([features], CPU))
    logits[:, 1:] -= np.log(CLASSES - 1)
    classes = reference.smooth(logits, 1.5).softmax(dim=1)
    torch.testing.assert_close(scores.classes[0], classes)
    torch.testing.assert_close(scores.anomaly[0], 1 - classes[:, 0])


def test_scoring_leaves_the_prototypes_alone():
    head = random_head(True)
    before = head.intention.prototypes.clone()
    head(*padded(random_videos([20]), CPU))
    assert torch.equal(head.intention.prototypes, before)


@given(length=st.integers(1, 70), density=st.floats(0, 0.1), chain=st.booleans(), seed=st.integers(0, 99))
def test_components_are_scipys(length, density, chain, seed):
    random = np.random.default_rng(seed)
    linked = random.random((length, length)) < density
    if chain:  # the longest path there can be, in a shuffled order
        order = random.permutation(length)
        linked[order[:-1], order[1:]] = True
    linked |= linked.T
    ours = connected_components(torch.from_numpy(linked)[None], torch.ones(1, length, dtype=torch.bool))[
        0
    ].numpy()
    theirs = csgraph.connected_components(linked, directed=False)[1]
    np.testing.assert_array_equal(ours[:, None] == ours, theirs[:, None] == theirs)


def test_default_components_split_a_video_that_the_papers_threshold_leaves_whole():
    torch.manual_seed(0)
    features = (5 * torch.randn(64) + 0.1 * torch.randn(30, 64))[None]
    features[0, 12:18] += torch.randn(64)
    scores, mask = torch.full((1, 30, CLASSES), 1 / CLASSES), torch.ones(1, 30, dtype=torch.bool)
    assert (
        pseudo_labels(features, scores, scores, mask, LasVadConfig(acc_quantile=None))[1].unique().numel()
        == 1
    )
    groups = pseudo_labels(features, scores, scores, mask, LasVadConfig())[1][0].tolist()
    assert not set(groups[12:18]) & set(groups[:12] + groups[18:])
    assert len(set(groups)) <= 6


def test_kmeans_finds_clusters_and_copes_with_equal_steps():
    two = torch.eye(DIM)[[0, 0, 0, 1, 1, 0, 1, 1]] + 0.01
    features, mask = padded([two, torch.ones(3, DIM)], CPU)
    assigned = cosine_kmeans(features, mask, torch.tensor([2, 3]))
    assert assigned[0].tolist() == [0, 0, 0, 1, 1, 0, 1, 1]
    assert assigned[1, :3].tolist() == [0, 0, 0]


def test_the_ranking_loss_is_sultanis():
    scores = torch.tensor([[0.1, 0.7, 0.2], [0.3, 0.4, 9.0]])
    mask = torch.tensor([[True, True, True], [True, True, False]])
    terms = ranking_loss(scores, mask, torch.tensor([True, False]), MilConfig())
    assert terms["loss"].item() == pytest.approx((1 - 0.7 + 0.4) + 8e-5 * (0.6**2 + 0.5**2) + 8e-5 * 1.0)
