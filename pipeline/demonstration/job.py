"""`demo`: every stage, on videos that it draws itself."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...data.datasets.reading import read_dataset
from ...data.files.atomic import PathLike
from ...data.files.ownership import claim_folder
from ...extract.job import extract
from ..detection.job import Detections, detect
from ..evaluation.job import evaluate
from ..evaluation.result import Evaluation
from ..reports.outputs import write_json
from ..training.job import Training, train
from .videos import DESCRIPTIONS, draw_dataset

log = logging.getLogger(__name__)

CONTENTS = {
    "videos": "the drawn videos, their manifest and class descriptions",
    "store": "their CLIP features",
    "run": "the trained detector",
    "evaluation": "its figures on the test videos; open report.html",
    "detections": "its events and scores for them; open report.html",
}


@dataclass(frozen=True)
class Demo:
    """The result of each stage of `demo`."""

    folder: Path
    training: Training
    evaluation: Evaluation
    detections: Detections

    def to_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        stages = {name: result.to_json() for name, result in vars(self).items() if name != "folder"}
        return {"folder": str(self.folder), **stages}

    def __repr__(self) -> str:
        return f"Demo({str(self.folder)!r}, {self.evaluation!r})"


def demo(
    output: PathLike = "lasvad-demo",
    *,
    weights: PathLike | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Demo:
    """Draw a labelled video set, then extract, train, evaluate and detect on it, all under `output`."""
    folder = Path(output)
    claim_folder(folder, "demo", CONTENTS)
    log.info("drawing videos in %s", folder / "videos")
    manifest = draw_dataset(folder / "videos")
    test_videos = [video for video in read_dataset(manifest) if video.split == "test"]
    descriptions = folder / "videos" / "descriptions.json"
    write_json(descriptions, DESCRIPTIONS)
    store, run = folder / "store", folder / "run"
    common: dict[str, Any] = {"weights": weights, "device": device, "progress": progress}
    extract(manifest, store, crops=1, **common)  # all happens in the middle, so one view of three will do
    training = train(manifest, run, store=store, descriptions=descriptions, **common)
    evaluation = evaluate(manifest, folder / "evaluation", model=run, store=store, **common)
    detections = detect(test_videos, folder / "detections", model=run, store=store, **common)
    return Demo(folder, training, evaluation, detections)
