"""The centre square against three, on incidents pasted at the ends of wide and portrait frames."""

import numpy as np
from PIL import Image, ImageOps
from sklearn.metrics import roc_auc_score
from zero_shot_sets import DEFAULT_CLASSES, CentreOnly, Footage, Scorers, print_header, print_row

from lasvad.data import Timeline, Video
from lasvad.extract import VideoReader
from lasvad.extract.sequential import encode_frames
from lasvad.extract.video.memory import FramesInMemory

PATCH_PIXELS = 140  # all that lies beside the centre square
LAYOUTS = {
    "wide": ((640, 360), [(0, 110), (500, 110)]),
    "portrait": ((360, 640), [(110, 0), (110, 500)]),
}
"""The frame's size, and the corners of a patch at either end of it."""
ONE_SNIPPET = Timeline.strided(np.arange(2.0), 1)


def telling_frame(video: Video) -> Image.Image:
    """Read the middle frame of a video's first incident, or of the whole of a normal video."""
    with VideoReader(video.path) as reader:
        start, end = (video.events[0].start, video.events[0].end) if video.events else (0, len(reader))
        number = int(start + end) // 2
        return Image.fromarray(reader[number : number + 1].pixels[0].permute(1, 2, 0).numpy())


def report_pastes(crimes: Footage, street: Footage, scorers: Scorers) -> None:
    """Paste one incident of each class, and as many ordinary scenes, into the same places of a street."""
    incidents = list({video.labels: video for video in crimes.videos if video.labels}.values())
    ordinary = [video for video in crimes.videos if not video.labels][: len(incidents)]
    patches = [telling_frame(video).resize((PATCH_PIXELS, PATCH_PIXELS)) for video in incidents + ordinary]
    background = telling_frame(street.videos[0])
    is_incident = np.arange(len(patches)) < len(incidents)
    whole = scorers.offline(DEFAULT_CLASSES)

    print_header(
        f"{len(incidents)} incidents pasted at the edges: AUC against ordinary scenes",
        ["frame", "the centre square", "three squares"],
    )
    for name, (size, corners) in LAYOUTS.items():
        frames = []
        for number, patch in enumerate(patches):
            frame = ImageOps.fit(background, size)
            frame.paste(patch, corners[number % len(incidents) % 2])
            frames.append(np.array(frame))
        features = encode_frames(FramesInMemory(frames, fps=1), scorers.source.extractor(), name).features
        cells = []
        for scorer in (CentreOnly(whole), whole):
            scores = [scorer.score(snippet[None], ONE_SNIPPET).scores[0] for snippet in features]
            cells.append(f"{roc_auc_score(is_incident, scores):.2f}")
        print_row(name, *cells)
