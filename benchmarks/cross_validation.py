"""Cross-validate default training on a dataset's training rows, by group, against no training.

Test rows are never read, so this is the way to try a change to the defaults on a small dataset.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.model_selection import GroupKFold

from lasvad.data import read_dataset
from lasvad.extract import extract
from lasvad.pipeline import evaluate, train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--store", default="lasvad-cross-validation")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    videos = [
        replace(video, split=None) for video in read_dataset(arguments.dataset) if video.split != "test"
    ]
    extract(videos, arguments.store)
    common = {"store": arguments.store, "progress": False}
    aucs = []
    for seed in range(arguments.repeats):
        folds = GroupKFold(4, shuffle=True, random_state=seed)
        for kept, held in folds.split(videos, groups=[video.group or video.id for video in videos]):
            with tempfile.TemporaryDirectory() as run:
                train([videos[number] for number in kept], Path(run), seed=seed, **common)
                unseen = [videos[number] for number in held]
                aucs.append([evaluate(unseen, model=m, resamples=0, **common).video_auc for m in (None, run)])
    untrained, trained = np.mean(aucs, axis=0)
    print(f"video AUC over {len(aucs)} folds: untrained {untrained:.3f}, trained {trained:.3f}")


if __name__ == "__main__":
    main()
