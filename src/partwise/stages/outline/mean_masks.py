"""Masks that a star's root and parts carry, and their back-projection into a picture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import around, bounds, centres, rotation, sizes, turned_corners
from partwise.core.dataset import Sample
from partwise.core.soft_mask import SoftMask
from partwise.core.workers import parallel_map
from partwise.imaging.octaves import Octaves
from partwise.stages.outline.back_projection import PATCH_SIDE, back_project
from partwise.stages.outline.mask_frames import (
    MASK_SIDE,
    close_up,
    frame_around,
    labelled_mask,
    stretch_into,
)
from partwise.stages.outline.snapping import Snapper, learn_snapping

_SIDE = 80  # pixels, at which an object is outlined
_ROOT_WEIGHT = 0.5  # beside each part's 1
_OBJECTS = 120  # of a class


@dataclass(frozen=True, eq=False)
class Masks:
    """The mean mask over the object's box, a patch for each part, and the weights of `Snapper`.

    A star that never met a mask has no patches.
    """

    mean: Floats
    patches: NDArray[np.uint8]
    snap_rounds: Doubles

    def mirrored(self) -> Self:
        return replace(self, mean=self.mean[:, ::-1].copy(), patches=self.patches[..., ::-1].copy())

    def project(self, box: Doubles, parts: Doubles) -> tuple[Doubles, Floats]:
        """A frame around the box, and each of its pixels' chance of lying on the object."""
        frame, (rows, columns) = frame_around(box, _SIDE)
        shape, numbers = (rows // 2, columns // 2), np.arange(len(self.patches))
        squares = np.column_stack([centres(parts) - frame[:2], sizes(parts)[:, 0]])[numbers]
        squares *= shape[0] / sizes(frame)[1]
        weights = np.ones(len(numbers), np.float32)
        masses = back_project(squares, numbers, numbers, weights, self.patches, shape)
        root = _ROOT_WEIGHT * stretch_into(self.mean, box, frame, shape)
        return frame, (masses[0] + root) / (masses.sum(axis=0) + _ROOT_WEIGHT)

    def figure(
        self, picture: Octaves, box: Doubles, parts: Doubles, angle: float, snap: bool
    ) -> SoftMask:
        if angle:
            return self._turned_figure(picture, box, parts, angle, snap)
        frame, probability = self.project(box, parts)
        if snap:
            snapper, figure, prior = close_up(picture, box, frame, probability, self.mean)
            probability = snapper.snap(figure, prior, self.snap_rounds)
        return SoftMask(probability, tuple(frame.tolist()), (picture.width, picture.height))

    def _turned_figure(
        self, picture: Octaves, box: Doubles, parts: Doubles, angle: float, snap: bool
    ) -> SoftMask:
        """Outline an upright copy of the object's frame, and turn the result."""
        frame, (rows, columns) = frame_around(box, 2 * _SIDE)
        middle, pixel, turn = np.array([columns, rows]) / 2, sizes(frame)[1] / rows, rotation(angle)
        matrix = np.column_stack([turn * pixel, centres(box) - turn @ middle * pixel])
        places = around(
            (centres(parts) - centres(box)) @ turn / pixel + middle, sizes(parts) / pixel
        )
        copy = Octaves(picture.warp(matrix[None], rows, columns))
        upright = self.figure(
            copy, around(middle, sizes(box) / pixel), places, 0, snap
        ).confidence()
        (outer,) = bounds(turned_corners(frame[None], np.array([angle])))
        width, height = np.ceil(sizes(outer) / pixel).astype(int).tolist()
        back = np.column_stack([turn.T, (outer[:2] - centres(box)) @ turn / pixel + middle + 1])
        probability = Octaves(np.pad(upright, 1)[None]).warp(back[None], height, width)[0]
        corners = (*outer[:2], *(outer[:2] + pixel * np.array([width, height])))
        return SoftMask(probability, corners, (picture.width, picture.height))


class Choice(NamedTuple):
    """A component's window on a picture's object."""

    picture: int
    number: int
    box: Doubles
    flipped: bool
    refined: Doubles
    parts: Doubles


class _Example(NamedTuple):
    star: int
    choice: Choice
    mean: Floats
    patches: Floats


def learn_masks(
    samples: Sequence[Sample], choices: Sequence[list[Choice]], seed: int, jobs: int | None
) -> list[Masks]:
    """The masks of one class's stars, given where each lay on the objects; or none at all."""
    pairs = [(star, own) for star, chosen in enumerate(choices) for own in chosen]
    pairs = [pair for pair in pairs if samples[pair[1].picture].outlines]
    some = np.sort(np.random.default_rng(seed).permutation(len(pairs))[:_OBJECTS])

    def read(choice: Choice) -> tuple[Octaves, Octaves | None]:
        picture = Octaves.of(samples[choice.picture].image)
        mask = labelled_mask(samples[choice.picture], choice.number, picture)
        return picture, None if mask is None else Octaves(mask[None].astype(np.float32))

    def cut(row: int) -> _Example | None:
        star, choice = pairs[row]
        if not (mask := read(choice)[1]):
            return None
        step = -1 if choice.flipped else 1
        mean = mask.crop(choice.refined.tolist(), MASK_SIDE, MASK_SIDE)[0]
        patches = [mask.crop(part, PATCH_SIDE, PATCH_SIDE)[0] for part in choice.parts.tolist()]
        patches_array = np.reshape(patches, (-1, PATCH_SIDE, PATCH_SIDE))
        return _Example(star, choice, mean[:, ::step], patches_array[..., ::step])

    examples = [own for own in parallel_map(cut, some.tolist(), jobs, "Learning masks") if own]
    if not examples:
        return []
    masks = [
        _average([own for own in examples if own.star == star], examples)
        for star in range(len(choices))
    ]

    def look(example: _Example) -> tuple[Snapper, Floats, Floats, Bools]:
        choice, (picture, mask) = example.choice, read(example.choice)
        assert mask
        own = masks[example.star].mirrored() if choice.flipped else masks[example.star]
        frame, probability = own.project(choice.refined, choice.parts)
        snapper, figure, prior = close_up(picture, choice.refined, frame, probability, own.mean)
        return snapper, figure, prior, mask.crop(frame.tolist(), *figure.shape)[0] > 0.5

    rounds = learn_snapping(list(parallel_map(look, examples[::2], jobs, "Outlining")), jobs)
    return [replace(own, snap_rounds=rounds) for own in masks]


def _average(own: list[_Example], every: list[_Example]) -> Masks:
    mean = np.mean([example.mean for example in own or every], axis=0)
    patches = np.empty((0, PATCH_SIDE, PATCH_SIDE))
    if own:
        patches = np.mean([example.patches for example in own], axis=0)
    return Masks(mean, np.round(255 * patches).astype(np.uint8), np.empty(0))
