"""What ACC's groups are worth: how well four rules group the steps of anomalous validation videos.

The runs are LAS-VAD's with several seeds, such as those that `lasvad experiment` leaves in a row's folder.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from lasvad.data import Store, read_dataset
from lasvad.models.heads.lasvad.components import pseudo_labels
from lasvad.pipeline.detection.scorers.trained import padded
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.evaluation.cases import join
from lasvad.pipeline.evaluation.protocols import PROTOCOLS
from lasvad.pipeline.evaluation.wording import Table
from lasvad.pipeline.experiments.tables import as_markdown
from lasvad.pipeline.run.record import RunRecord, load_head

GROUPINGS = {
    "default": {},
    "paper's threshold, 0.9": {"acc_quantile": None},
    "centred, threshold 0.5": {"acc_quantile": None, "acc_centred": True, "acc_threshold": 0.5},
    "k-means": {"acc": "kmeans"},
}


def explained(groups: np.ndarray, truth: np.ndarray) -> float:
    """The share of the variance of the steps' true labels that their groups' means account for."""
    means = np.bincount(groups, truth) / np.maximum(np.bincount(groups), 1)
    return 1 - np.var(truth - means[groups]) / np.var(truth)


@torch.no_grad()
def group_quality(manifest: Path, store: Store, run: Path) -> list[list[float]]:
    """Measure each grouping on anomalous validation videos. Chance is the same groups, shifted in time."""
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("store", type=Store)
    parser.add_argument("runs", type=Path, nargs="+")
    arguments = parser.parse_args()
    quality = np.array([group_quality(arguments.manifest, arguments.store, run) for run in arguments.runs])
    rows = []
    for name, by_run in zip(GROUPINGS, quality.swapaxes(0, 1), strict=True):
        rows.append([name, *(f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in by_run.T)])
    headings = ["", "groups per video", "% left whole", "% of label variance explained", "by chance"]
    print(as_markdown(Table(headings, rows, f"Mean ± standard deviation over {len(quality)} runs.")))


if __name__ == "__main__":
    main()
