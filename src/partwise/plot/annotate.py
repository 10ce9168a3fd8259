"""Pictures with their detections drawn in."""

import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from partwise.core.boxes import corners
from partwise.core.dataset import ImageLike
from partwise.core.detections import Detections
from partwise.core.files import replacing
from partwise.imaging.decode import as_image

# After Okabe and Ito: distinct under the common kinds of colour blindness.
_COLOURS = ("#F0E442", "#56B4E9", "#E69F00", "#2FCB9E", "#E58FBF", "#FF7A33", "#FFFFFF")
JPEG_SUFFIXES = (".jpg", ".jpeg")


def as_rgb(image: ImageLike) -> Image.Image:
    planes = as_image(image).round().astype(np.uint8)
    return Image.merge("RGB", [Image.fromarray(planes[k % len(planes)]) for k in range(3)])


def annotate(image: ImageLike, found: Detections, classes: Sequence[str] = ()) -> Image.Image:
    """Draw boxes, labels and scores. The order of ``classes`` fixes their colours."""
    picture = as_rgb(image)
    pen = ImageDraw.Draw(picture)
    unit = max(1, round(max(picture.size) / 500))
    font = _font(7 + 4 * unit)
    palette = {
        label: _COLOURS[k % len(_COLOURS)]
        for k, label in enumerate(dict.fromkeys([*classes, *found.labels]))
    }
    outlines = corners(found.boxes) if found.corners is None else found.corners
    for index in reversed(range(len(found))):  # the best on top
        colour, points = palette[found.labels[index]], outlines[index]
        ring = np.concatenate([points, points[:2]]).ravel().tolist()
        pen.line(ring, "black", unit + 3, joint="curve")
        pen.line(ring, colour, unit + 1, joint="curve")
        text = f"{' '.join(found.labels[index].split())} {found.scores[index]:.2f}"
        if found.angles is not None:
            text += f" {round(found.angles[index])}°"
        width, height = pen.textlength(text, font) + 4, font.size + 4
        x = max(min(points[0, 0], picture.width - width), 0)
        y = max(min(points[0, 1], picture.height) - height, 0)
        pen.rectangle((x, y, x + width, y + height), colour)
        pen.text((x + 2, y + 1), text, "black", font)
    return picture


def save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as stream:
        if path.suffix.lower() in JPEG_SUFFIXES:
            picture.save(stream, "JPEG", quality=92, subsampling=0)
        else:
            picture.save(stream, "PNG", compress_level=3)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's font covers more scripts than Pillow's. Finding it needs no slow import."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(
        Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size
    )
