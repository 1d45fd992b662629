"""A folder of numbered images as a video."""

import re
from pathlib import Path

from .files import visible_entries

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def numbered_images(folder: Path) -> list[Path]:
    """The frames of an image folder, in numeric order whether or not the numbers are zero-padded."""
    images = [
        entry
        for entry in visible_entries(folder)
        if entry.suffix.lower() in IMAGE_SUFFIXES and re.search(r"\d", entry.stem)
    ]
    return sorted(images, key=lambda image: [int(number) for number in re.findall(r"\d+", image.stem)])
