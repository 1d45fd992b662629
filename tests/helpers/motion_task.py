"""Videos that only motion tells apart: a square drifts sideways, and in an anomaly it shakes for a while.

It keeps to an upper or a lower lane, and shaking takes it to and fro between them: no frame is unusual.
"""

import numpy as np
from helpers.videos import write_video

from lasvad.data import Video
from lasvad.data.datasets.video import Interval

SIDE = 64


def motion_videos(folder, counts, segments=4, seed=0):
    """`counts` maps each split to its number of videos. A segment has 16 frames, and an event lasts one."""
    random = np.random.default_rng(seed)
    videos = []
    for split, count in counts.items():
        for number in range(count):
            numbers = np.arange(16 * segments)
            start = 16 * int(random.integers(segments))
            shaking = (number % 2 == 1) & (numbers >= start) & (numbers < start + 16)
            lefts = random.integers(SIDE) + numbers * random.choice([-1, 1])
            tops = 22 + 10 * (-1) ** np.where(shaking, numbers, random.integers(2))
            frames = np.full((len(numbers), SIDE, SIDE, 3), 40, np.uint8)
            for frame, left, top in zip(frames, lefts, tops, strict=True):
                frame[top : top + 20, (left + np.arange(20)) % SIDE] = 220
            name = f"{split}-{number:02d}.mp4"
            path = write_video(folder / name, list(frames), options={"preset": "ultrafast", "g": "16"})
            labels, events = (("shaking",), (Interval(start, start + 16),)) if number % 2 else ((), ())
            videos.append(Video(name, path, labels, split, events))
    return videos
