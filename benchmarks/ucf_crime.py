"""The UCF-Crime table: the heads and their ablations, three seeds each, and what ACC's groups are worth.

Trains on the manifest's `train` rows, selects on its `val` rows and reports on its `test` rows.
Finished runs in the output folder are reused.
"""

import argparse
from pathlib import Path

import joblib
import numpy as np
import torch

from lasvad.data import Store, read_dataset
from lasvad.models.heads.lasvad.components import pseudo_labels
from lasvad.pipeline import evaluate, import_features, train
from lasvad.pipeline.detection.scorers.trained import padded
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.evaluation.cases import join
from lasvad.pipeline.evaluation.protocols import PROTOCOLS
from lasvad.pipeline.run.record import RunRecord, load_head

SEEDS = (0, 1, 2)
ROWS = {
    "LAS-VAD": {},
    "TACnet": {"head": "tacnet"},
    "TACnet without motion input": {"head": "tacnet", "config": {"tacnet": {"motion": False}}},
    "TACnet without clustering": {"head": "tacnet", "config": {"tacnet": {"clustering": "none"}}},
    "mil": {"head": "mil"},
    "LAS-VAD without attributes": {"config": {"lasvad": {"attributes": False}}},
    "LAS-VAD without ACC": {"config": {"lasvad": {"acc": "off"}}},
    "LAS-VAD without rectification": {"config": {"lasvad": {"rectification": 0}}},
    "LAS-VAD, k-means for ACC": {"config": {"lasvad": {"acc": "kmeans"}}},
    "LAS-VAD without IAM": {"config": {"lasvad": {"iam": False}}},
    "LAS-VAD without motion input": {"config": {"lasvad": {"motion": False}}},
    "LAS-VAD, paper preset": {"preset": "ucf-crime"},
}
GROUPINGS = {
    "default": {},
    "paper's threshold, 0.9": {"acc_quantile": None},
    "centred, threshold 0.5": {"acc_quantile": None, "acc_centred": True, "acc_threshold": 0.5},
    "k-means": {"acc": "kmeans"},
}


def figures(manifest: Path, output: Path, name: str, seed: int) -> list[float]:
    torch.set_num_threads(1)  # one run per core, and the same sums whatever the machine's size
    common = {"store": output / "store", "progress": False}
    training = train(manifest, output / f"{name} {seed}", seed=seed, **ROWS[name], **common)
    test = evaluate(manifest, model=training.run, resamples=0, **common)
    validation = training.outcome.validation
    named_map = test.map["avg"] if test.map else np.nan
    on_test = [
        test.auc,
        test.ap,
        test.within_video_auc,
        test.anomalous_auc,
        named_map,
        test.unnamed_map["avg"],
    ]
    return [*on_test, validation["auc"], validation["within_video_auc"]]


def explained(groups: np.ndarray, truth: np.ndarray) -> float:
    """The share of the variance of the steps' true labels that their groups' means account for."""
    means = np.bincount(groups, truth) / np.maximum(np.bincount(groups), 1)
    return 1 - np.var(truth - means[groups]) / np.var(truth)


@torch.no_grad()
def group_quality(manifest: Path, output: Path, seed: int) -> list[list[float]]:
    """On anomalous validation videos. Chance is the same groups, shifted in time."""
    run, store = output / f"LAS-VAD {seed}", Store(output / "store")
    head = load_head(run, RunRecord.read(run)).eval()
    rows: dict[str, list[list[float]]] = {name: [] for name in GROUPINGS}
    for video in read_dataset(manifest):
        if video.split != "val" or not video.events:
            continue
        stored = store[video.id]
        features, mask = padded([torch.from_numpy(stored.features[:256, 0])], torch.device("cpu"))
        scores = head(features, mask)
        blank = VideoScores(video.id, stored.timeline, np.zeros(len(stored.timeline)), None)
        counts = join(video, blank, PROTOCOLS["lasvad"]).counts
        truth = (counts.positives / np.maximum(counts.positives + counts.negatives, 1))[:256]
        for name, changes in GROUPINGS.items() if truth.var() else ():
            config = head.config.model_copy(update=changes)
            groups = pseudo_labels(scores.features, scores.text, scores.classes, mask, config)[1][0].numpy()
            chance = np.mean([explained(np.roll(groups, shift), truth) for shift in range(1, len(groups))])
            count = len(np.unique(groups))
            rows[name].append([count, 100 * (count == 1), 100 * explained(groups, truth), 100 * chance])
    return [np.mean(values, axis=0) for values in rows.values()]


def print_table(headings: list[str], names: list[str], values: np.ndarray) -> None:
    """`values` is (rows, seeds, columns)."""
    print(f"\n| | {' | '.join(headings)} |\n{'|---' * (len(headings) + 1)}|")
    for name, row in zip(names, values, strict=True):
        cells = ["-" if np.isnan(c).any() else f"{c.mean():.1f} ± {c.std(ddof=1):.1f}" for c in row.T]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("lasvad-ucf-crime"))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments = parser.parse_args()
    manifest, output = arguments.manifest, arguments.output
    import_features(manifest, output / "store", features=arguments.features)
    jobs = [
        joblib.delayed(figures)(manifest, output, name, seed) for name in arguments.rows for seed in SEEDS
    ]
    results = 100 * np.array(joblib.Parallel(n_jobs=-1)(jobs)).reshape(len(arguments.rows), len(SEEDS), -1)
    headings = [
        "AUC",
        "AP",
        "within-video AUC",
        "anomalous AUC",
        "mAP",
        "any-class mAP",
        "val AUC",
        "val within",
    ]
    print_table(headings, arguments.rows, results)
    if "LAS-VAD" in arguments.rows:
        quality = np.array([group_quality(manifest, output, seed) for seed in SEEDS]).swapaxes(0, 1)
        print_table(
            ["groups per video", "% left whole", "% of label variance explained", "by chance"],
            list(GROUPINGS),
            quality,
        )


if __name__ == "__main__":
    main()
