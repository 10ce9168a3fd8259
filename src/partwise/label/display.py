"""A picture as a browser can show it, and a person can see it."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves

_MOST_SIDE = 8192  # that browsers draw
_LOSSLESS_PIXELS = 500_000  # up to which PNG is quick enough
_DIM = 128  # a picture whose bright end is below this is brightened
_BRIGHT_END = 99.8  # percentile


def encode_for_browser(path: Path) -> tuple[bytes, str]:
    """The bytes and their media type. It is upright, and in the range that the model sees."""
    picture = Octaves.of(path)
    scale = min(_MOST_SIDE / max(picture.size), 1)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    planes = picture.resize(scale, height, width)
    planes = planes if len(planes) == 1 else as_colour(planes)
    step = max(width, height) // 512 + 1
    brightest = float(np.percentile(planes[:, ::step, ::step], _BRIGHT_END))
    if 0 < brightest < _DIM:
        planes = np.minimum(planes * np.float32(240 / brightest), 255)
    bands = [Image.fromarray(plane.astype(np.uint8)) for plane in planes]
    image = bands[0] if len(bands) == 1 else Image.merge("RGB", bands)
    stream = io.BytesIO()
    if width * height <= _LOSSLESS_PIXELS:
        image.save(stream, "PNG", compress_level=1)
        return stream.getvalue(), "image/png"
    image.save(stream, "JPEG", quality=93, subsampling=0)
    return stream.getvalue(), "image/jpeg"
