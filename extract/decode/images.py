"""A folder of numbered images as a video."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageOps

from ...data.errors import InputError
from ...data.frame_folders import numbered_images
from ...data.timeline import DEFAULT_FPS
from .container import require_supported_size
from .pictures import Geometry, Pictures, Tally
from .spans import Span


def read_images(span: Span) -> Iterator[Pictures[np.ndarray] | Tally]:
    """uint8 RGB (1, height, width, 3) for each wanted frame, then the folder's `Tally`."""
    paths = numbered_images(span.path)
    for path in (paths[number] for number in span.frame_numbers):
        try:
            with Image.open(path, formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP")) as image:
                require_supported_size(*image.size)
                upright = ImageOps.exif_transpose(image)
                if upright.mode.startswith("I;16"):  # `convert` would clip 16-bit grey instead of scaling it
                    upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
                pixels = np.asarray(upright.convert("RGB"))
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"{path.name} cannot be read ({error}); replace it") from error
        yield Pictures(pixels[None], Geometry())
    yield Tally(np.arange(len(paths) + 1) / DEFAULT_FPS)
