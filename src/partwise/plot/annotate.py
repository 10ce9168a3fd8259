"""Pictures with their detections drawn in."""

import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from partwise.core.arrays import Doubles
from partwise.core.boxes import Size, corners, turned_corners
from partwise.core.dataset import ImageLike
from partwise.core.detections import Detections
from partwise.core.errors import PictureError, skip_picture
from partwise.core.files import replacing
from partwise.core.soft_mask import SoftMask
from partwise.imaging.decode import as_image
from partwise.imaging.filters import as_colour

# After Okabe and Ito: distinct under the common kinds of colour blindness.
_COLOURS = ("#F0E442", "#56B4E9", "#E69F00", "#2FCB9E", "#E58FBF", "#FF7A33", "#FFFFFF")
_MASK_COLOURS = _COLOURS[1:-1]
_PART_COLOUR = "#7FE9FF"
JPEG_SUFFIXES = (".jpg", ".jpeg")


def as_rgb(image: ImageLike) -> Image.Image:
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,):
        return Image.fromarray(image)
    planes = as_colour(as_image(image)).round().astype(np.uint8)
    return Image.merge("RGB", [Image.fromarray(plane) for plane in planes])


def annotate(image: ImageLike, found: Detections, classes: Sequence[str] = ()) -> Image.Image:
    """Draw detections on a copy of their picture: masks, parts, boxes, labels and scores.

    Parameters
    ----------
    image : path, PIL image or array
        The picture that was searched.
    found : Detections
        What to draw.
    classes : sequence of str, optional
        Their order fixes the colours, so that a class has the same one in every picture.

    Returns
    -------
    PIL.Image.Image
        In RGB.

    Examples
    --------
    >>> found = pw.load("model.pw").detect("photo.png")
    >>> pw.annotate("photo.png", found).size
    (200, 160)
    """
    picture = as_rgb(image)
    pen = ImageDraw.Draw(picture)
    unit = max(1, round(max(picture.size) / 500))
    font = _font(7 + 4 * unit)
    palette = {
        label: _COLOURS[k % len(_COLOURS)]
        for k, label in enumerate(dict.fromkeys([*classes, *found.labels]))
    }
    if found.figures is not None:
        for number, mask in reversed(list(enumerate(found.figures))):
            _tint(picture, mask, _MASK_COLOURS[number % len(_MASK_COLOURS)], unit)
    outlines = corners(found.boxes) if found.corners is None else found.corners
    for index in reversed(range(len(found))):  # the best on top
        colour = palette[found.labels[index]]
        if found.parts is not None:
            angle = 0 if found.angles is None else found.angles[index]
            _draw_parts(pen, found.parts[index], angle, unit)
        # Two corners again, so that every joint is rounded.
        ring = np.concatenate([outlines[index], outlines[index, :2]]).ravel().tolist()
        pen.line(ring, "black", unit + 3, joint="curve")
        pen.line(ring, colour, unit + 1, joint="curve")
        caption = _caption(found, index)
        width, height = pen.textlength(caption, font) + 4, font.size + 4
        left, top = outlines[index, 0]
        x = max(min(left, picture.width - width), 0)
        y = max(min(top, picture.height) - height, 0)
        pen.rectangle((x, y, x + width, y + height), colour)
        pen.text((x + 2, y + 1), caption, "black", font)
    return picture


def _caption(found: Detections, index: int) -> str:
    """On one line, whatever a label holds."""
    words = [*found.labels[index].split(), f"{found.scores[index]:.2f}"]
    if found.poses is not None:
        words += found.poses[index].split()
    if found.angles is not None:
        words.append(f"{round(found.angles[index])}°")
    return " ".join(words)


def _draw_parts(pen: ImageDraw.ImageDraw, parts: Doubles, angle: float, unit: int) -> None:
    parts = parts[np.isfinite(parts).all(axis=1)]
    if parts.shape[1] == 2:
        for x, y in parts.tolist():
            pen.circle((x, y), unit - 0.4, _PART_COLOUR)
    else:
        for ring in turned_corners(parts, np.full(len(parts), angle)):
            pen.polygon(ring.ravel().tolist(), outline=_PART_COLOUR)


def _tint(picture: Image.Image, mask: SoftMask, colour: str, line: int) -> None:
    (rows, columns), probability = mask.window()
    if probability.size:
        inside = probability > 0.5
        padded = np.pad(inside, line)
        core = padded[2 * line :, line:-line] & padded[: -2 * line, line:-line]
        core &= padded[line:-line, 2 * line :] & padded[line:-line, : -2 * line]
        opacity = np.where(core, 90, 255).astype(np.uint8) * inside
        picture.paste(colour, (columns.start, rows.start), Image.fromarray(opacity))


def numbered_masks(found: Detections, size: Size) -> Image.Image:
    """k where the k-th detection lies, the better on top. Up to 255 get a palette, to be seen."""
    numbers = np.zeros(size[::-1], np.uint16)
    masks = () if found.figures is None else found.figures
    for number, mask in reversed(list(enumerate(masks, 1))):
        place, probability = mask.window()
        numbers[place][probability > 0.5] = number
    if len(found) > 255:
        return Image.fromarray(numbers)
    picture = Image.fromarray(numbers.astype(np.uint8))
    colours = np.resize([ImageColor.getrgb(colour) for colour in _MASK_COLOURS], (255, 3))
    colours[:, 1] -= np.arange(255) // len(_MASK_COLOURS)  # no two alike, so they read back apart
    picture.putpalette([0, 0, 0, *colours.ravel().tolist()])
    return picture


def contact_sheet(
    tiles: Sequence[tuple[ImageLike, str]], columns: int = 6, side: int = 180
) -> Image.Image:
    """Small pictures with a caption each. One that cannot be read is named, and stays blank."""
    columns = min(columns, len(tiles))
    pitch = side + 24  # from row to row, with room for a caption
    sheet = Image.new("RGB", (columns * (side + 6), -(-len(tiles) // columns) * pitch), "white")
    for number, (image, caption) in enumerate(tiles):
        tile = Image.new("RGB", (side, pitch), "white")
        try:
            tile.paste(ImageOps.pad(as_rgb(image), (side, side), color="#EEEEEE"))
        except PictureError as error:
            skip_picture(error)
        ImageDraw.Draw(tile).text((0, side + 3), " ".join(caption.split()), "black", _font(11))
        sheet.paste(tile, (number % columns * (side + 6) + 3, number // columns * pitch))
    return sheet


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
