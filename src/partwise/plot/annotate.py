"""Pictures with their detections drawn in."""

import functools
import importlib.util
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from partwise.core.arrays import Bools, Doubles
from partwise.core.boxes import Size, areas, centres, corners, intersections, sides, turned_corners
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
_SIZES_A_LINE = 30  # an object's size over its line's width, at the least
_RING = 0.3  # the radius of a dot's mark, in nominal sizes
_TINT = 30  # the opacity inside a mask, of 255
_CAPTION_SHARE = 0.4  # of the objects' area, that their captions may have
_MOST_CAPTIONS = 20  # more are not read, unless they tell tracks apart
_MOST_COVERED = 0.08  # and of the picture's
JPEG_SUFFIXES = (".jpg", ".jpeg")


def as_rgb(image: ImageLike) -> Image.Image:
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,):
        return Image.fromarray(image)
    planes = as_colour(as_image(image)).round().astype(np.uint8)
    return Image.merge("RGB", [Image.fromarray(plane) for plane in planes])


def annotate(
    image: ImageLike, found: Detections, classes: Sequence[str] = (), *, parts: bool = False
) -> Image.Image:
    """Draw detections on a copy of their picture, with a legend of their counts.

    An object gets its mask's outline, or else its box, or a ring if its size is only nominal.
    Lines suit the objects' size. Captions are left out where they would hide the objects.

    Parameters
    ----------
    image : path, PIL image or array
        The picture that was searched.
    found : Detections
        What to draw.
    classes : sequence of str, optional
        Their order fixes the colours, so that a class has the same one in every picture.
        Default: the model's.
    parts : bool, default False
        Also draw the boxes of the objects' parts. Keypoints are always drawn.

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
    if not len(found):
        return picture
    names = dict.fromkeys([*classes, *found.classes, *found.labels.tolist()])
    palette = {label: _COLOURS[number % len(_COLOURS)] for number, label in enumerate(names)}
    unit = max(1, round(max(picture.size) / 500))
    line = int(np.clip(np.median(sides(found.boxes)) / _SIZES_A_LINE, 1, unit + 1))
    for index in reversed(range(len(found))):  # the best on top
        _draw_object(picture, found, index, palette[found.labels[index]], line)
    pen = ImageDraw.Draw(picture)
    if found.parts is not None and (parts or found.parts.shape[2] == 2):
        for index, placed in enumerate(found.parts):
            _draw_parts(pen, placed, 0 if found.angles is None else found.angles[index], unit)
    font = _font(7 + 4 * unit)
    _draw_captions(picture, found, palette, font)
    _draw_legend(picture, found, palette, font)
    return picture


def draw_counting_line(picture: Image.Image, ends: Sequence[float]) -> None:
    pen = ImageDraw.Draw(picture)
    pen.line(ends, "black", 4)
    pen.line(ends, "white", 2)


def _draw_object(
    picture: Image.Image, found: Detections, index: int, colour: str, line: int
) -> None:
    if found.figures is not None and _outline(picture, found.figures[index], colour, line):
        return
    pen = ImageDraw.Draw(picture)
    box = found.boxes[index]
    if found.nominal:
        radius = max(_RING * float(sides(box)), 2)
        pen.circle(centres(box).tolist(), radius + 1, outline="black", width=line + 2)
        pen.circle(centres(box).tolist(), radius, outline=colour, width=line)
        return
    points = corners(box[None])[0] if found.corners is None else found.corners[index]
    # Two corners again, so that every joint is rounded.
    ring = np.concatenate([points, points[:2]]).ravel().tolist()
    pen.line(ring, "black", line + 2, joint="curve")
    pen.line(ring, colour, line, joint="curve")


def _draw_captions(
    picture: Image.Image, found: Detections, palette: dict[str, str], font: ImageFont.FreeTypeFont
) -> None:
    """The fullest kind of caption that is small beside the objects and beside the picture."""
    pen = ImageDraw.Draw(picture)
    height = font.size + 4
    room = min(_CAPTION_SHARE * areas(found.boxes).sum(), _MOST_COVERED * math.prod(picture.size))
    if len(found) > _MOST_CAPTIONS and found.ids is None:
        return
    captions = [_caption(found, index) for index in range(len(found))]
    if height * sum(map(font.getlength, captions)) > room:
        briefs = np.char.mod("%.2f", found.scores) if found.ids is None else found.ids
        captions = list(map(str, briefs))
        if height * sum(map(font.getlength, captions)) > room and found.ids is None:
            return
    for index in reversed(range(len(found))):
        width = font.getlength(captions[index]) + 4
        left, top = found.boxes[index, :2]
        if found.corners is not None:
            left, top = min(found.corners[index].tolist(), key=lambda corner: corner[1])
        x = max(min(left, picture.width - width), 0)
        y = max(min(top, picture.height) - height, 0)
        pen.rectangle((x, y, x + width, y + height), palette[found.labels[index]])
        pen.text((x + 2, y + 1), captions[index], "black", font)


def _draw_legend(
    picture: Image.Image, found: Detections, palette: dict[str, str], font: ImageFont.FreeTypeFont
) -> None:
    """In the corner where it hides the least."""
    counts = found.counts()
    pitch = int(font.size) + 4
    most = max(picture.height // (2 * pitch), 1)
    lines = [
        (f"{counts[label]} {' '.join(label.split())}", colour)
        for label, colour in palette.items()
        if label in counts
    ]
    if len(lines) > most:
        lines[most - 1 :] = [(f"{len(found)} in all", "white")]
    extent = np.array([max(font.getlength(text) for text, _ in lines) + 8, pitch * len(lines) + 2])
    starts = np.array([[0, 1], [1, 1], [1, 0], [0, 0]]) * (picture.size - extent).clip(0)
    places = np.hstack([starts, starts + extent])
    x0, y0, x1, y1 = places[intersections(places, found.boxes).sum(axis=1).argmin()].tolist()
    pen = ImageDraw.Draw(picture, "RGBA")
    pen.rectangle((x0, y0, x1, y1), (0, 0, 0, 190))
    for number, (text, colour) in enumerate(lines):
        pen.text((x0 + 4, y0 + 2 + number * pitch), text, colour, font)


def _caption(found: Detections, index: int) -> str:
    """On one line, whatever a label holds."""
    words = [*found.labels[index].split(), f"{found.scores[index]:.2f}"]
    if found.ids is not None:
        words.insert(0, f"#{found.ids[index]}")
    if found.poses is not None:
        words += found.poses[index].split()
    if found.angles is not None and found.angles.any():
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


def _outline(picture: Image.Image, mask: SoftMask, colour: str, line: int) -> bool:
    """With a dark rim, to be seen on any ground. Returns whether there was anything to draw."""
    (rows, columns), probability = mask.window()
    inside = np.pad(probability > 0.5, 1)
    if not inside.any():
        return False
    corner = columns.start - 1, rows.start - 1
    rim = ~_eroded(~inside, 1, beyond=True) & ~inside
    picture.paste("black", corner, Image.fromarray(rim.astype(np.uint8) * 140))
    opacity = np.where(_eroded(inside, line), _TINT, 255).astype(np.uint8) * inside
    picture.paste(colour, corner, Image.fromarray(opacity))
    return True


def _eroded(mask: Bools, depth: int, beyond: bool = False) -> Bools:
    padded = np.pad(mask, depth, constant_values=beyond)
    core = padded[2 * depth :, depth:-depth] & padded[: -2 * depth, depth:-depth]
    return core & padded[depth:-depth, 2 * depth :] & padded[depth:-depth, : -2 * depth]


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
