"""A small labelled video set, drawn from a seed: a street where a house may catch fire or be flooded."""

import math
from collections.abc import Iterable
from pathlib import Path
from random import Random

import av
from PIL import Image, ImageDraw, ImageFilter

from ...data.datasets.labels import NORMAL
from ...data.files.atomic import atomic_path
from ..reports.outputs import write_csv

WIDTH, HEIGHT, FPS, FRAME_COUNT = 320, 240, 24, 192
_GROUND = 170
_SPLITS = ["train"] * 8 + ["test"] * 3
DESCRIPTIONS = {
    NORMAL: ["a cartoon of houses beside a quiet road", "a drawing of a car driving past houses"],
    "fire": ["a cartoon of a house on fire, with orange flames and smoke", "a drawing of a burning building"],
    "flood": ["a cartoon of houses under water in a flood", "a drawing of blue waves covering a street"],
}


def draw_dataset(folder: Path) -> Path:
    """Write the videos and return their manifest. Each street is a group, filmed once per class."""
    rows = []
    for street, split in enumerate(_SPLITS):
        for label in DESCRIPTIONS:
            random = Random(f"{street}/{label}")
            start = random.randrange(32, 96)
            event = range(start, start + random.randrange(56, 88))
            name = f"{label}/street{street:02d}.mp4"
            if not (folder / name).exists():
                _write_video(folder / name, _film(Random(street), random, label, event))
            rows.append(
                (name, label, split, "" if label == NORMAL else f"{event.start}-{event.stop}", street)
            )
    write_csv(folder / "manifest.csv", ["video", "label", "split", "events", "group"], rows)
    return folder / "manifest.csv"


def _write_video(path: Path, frames: Iterable[Image.Image]) -> None:
    with atomic_path(path) as partial, av.open(f"file:{partial}", "w", format="mp4") as container:
        stream = container.add_stream("h264", rate=FPS, options={"preset": "veryfast", "threads": "1"})
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = (
            WIDTH,
            HEIGHT,
            "yuv420p",
        )
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def _film(layout: Random, random: Random, label: str, event: range) -> Iterable[Image.Image]:
    street, roofs = _street(layout)
    burning = random.choice(roofs)
    car_colour, car_start, car_speed = (
        _colour(random, 30, 220),
        random.randrange(WIDTH),
        random.uniform(1.5, 4),
    )
    for number in range(FRAME_COUNT):
        frame = street.copy()
        _car(ImageDraw.Draw(frame), (car_start + car_speed * number) % (WIDTH + 80) - 70, car_colour)
        if number in event and label == "fire":
            _fire(frame, *burning, random)
        elif number in event and label == "flood":
            _flood(ImageDraw.Draw(frame, "RGBA"), number)
        yield frame


def _colour(random: Random, low: int, high: int) -> tuple[int, int, int]:
    return random.randint(low, high), random.randint(low, high), random.randint(low, high)


def _street(random: Random) -> tuple[Image.Image, list[tuple[int, int]]]:
    """The still background, and the middle of each house's eaves."""
    image = Image.new("RGB", (WIDTH, HEIGHT), (random.randint(150, 210), random.randint(190, 225), 240))
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, _GROUND, WIDTH, HEIGHT), (90, random.randint(140, 180), 80))
    pen.rectangle((0, 188, WIDTH, 232), (80, 80, 85))
    for x in range(0, WIDTH, 40):
        pen.rectangle((x, 210, x + 20, 212), "white")
    roofs = []
    for middle in (random.randint(80, 115), random.randint(205, 240)):
        half, eaves = random.randint(32, 42), random.randint(95, 120)
        pen.rectangle((middle - half, eaves, middle + half, _GROUND), _colour(random, 170, 250), "black")
        pen.polygon(
            [(middle - half - 8, eaves), (middle + half + 8, eaves), (middle, eaves - 34)],
            _colour(random, 50, 120),
        )
        pen.rectangle((middle - 7, _GROUND - 28, middle + 7, _GROUND), (100, 60, 30))
        for x in (middle - 26, middle + 12):
            pen.rectangle((x, eaves + 8, x + 14, eaves + 22), (200, 230, 250), "black")
        roofs.append((middle, eaves))
    return image, roofs


def _car(pen: ImageDraw.ImageDraw, x: float, colour: tuple[int, int, int]) -> None:
    pen.rounded_rectangle((x + 12, 186, x + 46, 204), 6, (200, 230, 250), colour, 3)
    pen.rounded_rectangle((x, 198, x + 60, 214), 4, colour)
    for wheel in (x + 8, x + 40):
        pen.ellipse((wheel, 208, wheel + 12, 220), "black")


def _fire(frame: Image.Image, x: int, y: int, random: Random) -> None:
    smoke = Image.new("L", frame.size)
    for puff in range(8):
        ImageDraw.Draw(smoke).circle(
            (x + puff * 4 + random.randint(-9, 9), y - 40 - puff * 11), 16 + puff * 2, 220
        )
    frame.paste((50, 50, 50), mask=smoke.filter(ImageFilter.BoxBlur(4)))
    pen = ImageDraw.Draw(frame)
    for size, colour in ((1.0, (225, 45, 10)), (0.72, (255, 140, 0)), (0.42, (255, 230, 60))):
        for offset in range(-36, 37, 12):
            middle, height, half = (
                x + offset,
                size * random.randint(60, 105) * (1 - abs(offset) / 90),
                14 * size,
            )
            base = y + 25
            tip = (middle + random.randint(-8, 8), base - height)
            pen.polygon(
                [(middle - half, base - half), tip, (middle + half, base - half), (middle, base)], colour
            )


def _flood(pen: ImageDraw.ImageDraw, number: int) -> None:
    for level in range(138, HEIGHT, 22):
        crest = [(x, level + 5 * math.sin(x / 11 + number / 4 + level)) for x in range(0, WIDTH + 1, 4)]
        pen.polygon([*crest, (WIDTH, HEIGHT), (0, HEIGHT)], (30, 110, 200, 170))
        pen.line(crest, (230, 245, 255, 255), 2)
