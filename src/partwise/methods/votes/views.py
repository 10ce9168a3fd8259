"""Training views: mosaics of zoomed, turned and relit crops of the labelled pictures."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import centres, rotation, sides
from partwise.core.dataset import Sample
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.methods.votes.bands import band_fill, beyond_picture, in_band_groups
from partwise.methods.votes.working_scale import WorkingScale

_VIEW_SIDE = 256  # about; a view holds a whole number of crops
_ON_OBJECT = 0.65  # the share of the crops that are placed on an object
_ON_HARD_NEGATIVE = 0.15  # and at the most on a hard negative
_REACH = 0.35  # of a crop's side, from its centre to that object's
_STRETCH = 0.1  # the most between the two axes, as a logarithm
_TILT = 3.0  # degrees, the deviation
_CLOSE_UP_TILT = 6.0  # the same, for a second look
_CONTRAST = 0.35  # the most, as a logarithm
_BRIGHTNESS = 20.0  # grey levels, the most
_TINT = 6.0  # the same, for each band alone
_GREY_SHARE = 0.1  # of the colour crops, which are made grey
_BLENDING_SHARE = 0.3  # of the crops, whose blank beyond the picture has the border's tone
_FAR_SHARE = 0.3  # of the crops off the objects, which show a coarser level


class Crop(NamedTuple):
    """``matrix`` maps a crop's points to its picture's. ``seed`` draws its lighting."""

    picture: int
    matrix: Doubles
    seed: int


class HardNegative(NamedTuple):
    """A place where the head was wrongly sure, at this zoom, and how much that cost."""

    picture: int
    point: Doubles
    zoom: float
    loss: float


@dataclass(frozen=True)
class CropPlanner:
    """Draws where crops lie, from the labels alone. ``rotate`` is "none", "quarter" or "any".

    ``turned`` says that the labels are turned boxes, which stay exact at any angle.
    """

    samples: Sequence[Sample]
    scale: WorkingScale
    mirror: bool
    rotate: str
    turned: bool = False

    @property
    def crops_a_side(self) -> int:
        return round(_VIEW_SIDE / self.scale.crop)

    @property
    def view_area(self) -> float:
        """In views of the usual side."""
        return (self.crops_a_side * self.scale.crop / _VIEW_SIDE) ** 2

    def plan(
        self,
        pictures: Sequence[int],
        hard_negatives: Sequence[HardNegative],
        count: int,
        rng: np.random.Generator,
    ) -> list[Crop]:
        """Rare classes, and objects in sparse pictures, get more than their share."""
        objects = [
            (picture, row)
            for picture in pictures
            for row in np.flatnonzero(~self.samples[picture].ignore).tolist()
        ]
        labels = [self.samples[picture].labels[row] for picture, row in objects]
        of_class = Counter(labels)
        crowding = [len(self.samples[picture].boxes) for picture, _ in objects]
        chances = np.multiply([of_class[label] for label in labels], crowding) ** -0.5
        sizes = {
            picture: np.array(read_header(self.samples[picture].image).size) for picture in pictures
        }
        boxes = {picture: self.samples[picture].turned_boxes[0] for picture in pictures}
        on_objects = round(_ON_OBJECT * count) if objects else 0
        crops = []
        for choice in (
            rng.choice(len(objects), on_objects, p=chances / chances.sum()) if objects else ()
        ):
            picture, row = objects[choice]
            crops.append(self._on_object(picture, sizes[picture], boxes[picture][row], rng))
        hard_negatives = [negative for negative in hard_negatives if negative.picture in sizes]
        losses = np.array([negative.loss for negative in hard_negatives])
        retries = min(round(_ON_HARD_NEGATIVE * count), len(hard_negatives))
        for choice in (
            rng.choice(len(hard_negatives), retries, p=losses / losses.sum()) if retries else ()
        ):
            picture, point, zoom, _ = hard_negatives[choice]
            crops.append(self._around(picture, sizes[picture], point, zoom, rng))
        for picture in rng.choice(pictures, count - len(crops)).tolist():
            zoom = self.scale.zoom / (2 if rng.random() < _FAR_SHARE else 1)
            crops.append(
                self._around(picture, sizes[picture], rng.random(2) * sizes[picture], zoom, rng)
            )
        return [crops[row] for row in rng.permutation(count)]

    def close_up_turn(self, rng: np.random.Generator) -> Doubles:
        """A matrix that may mirror and turn. Objects that lie every way also lie askew."""
        degrees = rng.normal(0, _CLOSE_UP_TILT)
        if self.turned:  # it is stood upright, as far as its shape tells how
            degrees += 90 * rng.integers(4)
        elif self.rotate != "none":
            degrees += 90 * rng.integers(4) if rng.random() < 0.5 else rng.uniform(0, 360)
        return rotation(degrees) * [rng.choice([-1, 1]) if self.mirror else 1, 1]

    def _on_object(
        self, picture: int, size: Doubles, box: Doubles, rng: np.random.Generator
    ) -> Crop:
        side = float(sides(box))
        zoom = self.scale.zoom
        if zoom * side > self.scale.most:  # the levels that it will be sought on lie anywhere
            zoom = self.scale.most / side / 2 ** rng.random()
        return self._around(picture, size, centres(box), zoom, rng)

    def _around(
        self, picture: int, size: Doubles, middle: Doubles, zoom: float, rng: np.random.Generator
    ) -> Crop:
        steps = (
            np.exp(self.scale.jitter * rng.uniform(-1, 1) + rng.uniform(-_STRETCH, _STRETCH, 2))
            / zoom
        )
        # Little of a crop is wasted beyond the picture.
        margin = np.minimum(_REACH * self.scale.crop * steps, size / 2)
        middle = middle + _REACH * self.scale.crop * steps * rng.uniform(-1, 1, 2)
        middle = middle.clip(margin, size - margin)
        if self.mirror and rng.random() < 0.5:
            steps[0] *= -1
        degrees = rng.normal(0, _TILT) * (rng.random() < 0.5)
        if self.rotate != "none":
            degrees += 90 * rng.integers(4)
        if self.rotate == "any" and (self.turned or rng.random() < 0.5):
            degrees = rng.uniform(0, 360)
        linear = rotation(degrees) * steps
        origin = middle - linear.sum(axis=1) * self.scale.crop / 2
        return Crop(picture, np.column_stack([linear, origin]), int(rng.integers(1 << 31)))


def relit(pixels: Floats, rng: np.random.Generator) -> Floats:
    """Change contrast, brightness and tint, in place."""
    gain = math.exp(rng.uniform(-_CONTRAST, _CONTRAST))
    tints = rng.uniform(-_TINT, _TINT, len(pixels)) if len(pixels) > 1 else 0
    brightness = rng.uniform(-_BRIGHTNESS, _BRIGHTNESS)
    offsets = (1 - gain) * pixels[:, ::4, ::4].mean() + brightness + tints
    pixels *= np.float32(gain)
    pixels += np.float32(offsets).reshape(-1, 1, 1)
    return pixels.clip(0, 255, out=pixels)


def cut_crop(picture: Octaves, crop: Crop, side: int, groups: int) -> Floats:
    """The pixels of a crop, in shape (groups, 3, side, side). Beyond the picture they are blank."""
    rng = np.random.default_rng(crop.seed)
    pixels = picture.warp(crop.matrix[None], side, side)
    if len(pixels) == 3 and rng.random() < _GREY_SHARE:
        pixels = pixels.mean(axis=0, keepdims=True)
    bands = in_band_groups(relit(pixels, rng), groups)
    outside = beyond_picture(crop.matrix, picture.size, side, side)
    beyond = bands[..., ::4, ::4][..., outside[::4, ::4]]
    # Now and then the blank has the border's own tone, or objects would lean on its contrast.
    if beyond.size and rng.random() < _BLENDING_SHARE:
        return np.where(outside, np.median(beyond, axis=-1)[..., None, None], bands)
    return np.where(outside, band_fill(), bands) if outside.any() else bands
