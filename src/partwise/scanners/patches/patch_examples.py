"""Window shapes, positive windows, and the search for false alarms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import Size, around, centres, clip, log_aspects, rotation, sizes
from partwise.core.dataset import Sample
from partwise.core.errors import PictureError
from partwise.core.workers import cluster, parallel_map
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.patch_view import Patches, PatchView, cut_patches
from partwise.training.mining import are_negative
from partwise.training.sizes import choose_aspects, least_side, small_side

_SIDES = 18, 30  # the root of an object's area in its window, in pixels
_LONGEST, _SHORTEST = 96, 6
_CONTEXT = 0.12  # of the side, all round
_SHIFT, _ZOOM, _TURN, _STRETCH = 1.0, 0.06, 5.0, 0.04  # pixels, log scale, degrees, log aspect
_PICTURES_A_PASS = 500
_PASSES = 4  # as given, mirrored, upside down, and both
_LEAST_VISITS = 24


def plan_views(
    label: int, extents: Doubles, cropped: bool, shapes: int | None, wanted_side: int | None
) -> list[PatchView]:
    """One class's windows, with empty cascades."""
    aspects, views = choose_aspects(extents, shapes, refine=False), []
    nearest = np.abs(log_aspects(extents)[:, None] - aspects).argmin(axis=1)
    for index, aspect in enumerate(aspects):
        own = extents[nearest == index]
        side = wanted_side or float(np.clip(0.8 * small_side(own), *_SIDES))
        extent = side * np.exp([aspect / 2, -aspect / 2])
        extent *= min(1, _LONGEST / extent.max())
        # A crop has no real surroundings to learn from.
        window = np.round(extent + (0 if cropped else 2 * _CONTEXT * side)).clip(_SHORTEST)
        least = least_side(own, math.sqrt(extent.prod())) * math.exp(-aspect / 2)
        size = int(window[0]), int(window[1])
        views.append(PatchView(label, around(window / 2, extent), least, 1.0, Cascade(size)))
    return views


def read_grey(sample: Sample) -> Octaves:
    return Octaves.of(sample.image).grey()


def jitter(
    view: PatchView, boxes: Doubles, mirror: bool, strength: float, rng: np.random.Generator
) -> Doubles:
    """Matrices from the window's pixels to the picture's. Every second one is mirrored."""
    zoom, *shift = rng.uniform(-strength, strength, (3, len(boxes)))
    turn, stretch = rng.normal(0, strength, (2, len(boxes)))
    steps = sizes(boxes) / sizes(view.box)
    # The scan cannot stretch, so half of the difference in shape stays.
    steps = np.sqrt(steps * np.sqrt(steps.prod(axis=1, keepdims=True)))
    steps *= np.exp(_ZOOM * zoom[:, None] + _STRETCH * np.outer(stretch, [1, -1]))
    steps[1::2, 0] *= -1 if mirror else 1
    linear = rotation(_TURN * turn) * steps[:, None]
    middles = centres(view.box) + _SHIFT * np.transpose(shift)
    origins = centres(boxes) - np.einsum("nij,nj->ni", linear, middles)
    return np.concatenate([linear, origins[..., None]], axis=2)


def warp_patches(picture: Octaves, matrices: Doubles, size: Size) -> Patches:
    pixels = picture.warp(matrices, size[1], size[0]).reshape(-1, size[1], size[0])
    return (pixels + np.float32(0.5)).astype(np.uint8)


class Mined(NamedTuple):
    """``supply`` estimates how many false alarms all passes over all pictures would give."""

    windows: Patches
    supply: float


class Miner:
    """Draws a view's false alarms evenly from the pictures, and from their mirror images."""

    def __init__(self, samples: Sequence[Sample], name: str, jobs: int | None) -> None:
        self.samples, self.name, self.jobs = samples, name, jobs
        self._areas = np.array([math.prod(read_header(own.image).size) for own in samples])

    def mine(self, view: PatchView, quota: int, rng: np.random.Generator, title: str) -> Mined:
        """Stop at the quota, or after four passes over at most 500 pictures."""
        count, chances = min(len(self.samples), _PICTURES_A_PASS), self._areas / self._areas.sum()
        visits = [
            (int(picture), (turn + picture) % _PASSES, int(rng.integers(1 << 30)))
            for turn in range(_PASSES)
            for picture in rng.permutation(
                rng.choice(len(chances), count, replace=False, p=chances)
            )
        ]
        each = math.ceil(quota / min(max(_LEAST_VISITS, len(visits) // 8), len(visits)))

        def look(visit: tuple[int, int, int]) -> tuple[Patches, float]:
            return self._look(view, each, *visit)

        found, held, supply = [], 0, 0.0
        for windows, alarms in parallel_map(look, visits, self.jobs, title, cluster.get()):
            found.append(windows)
            held, supply = held + len(windows), supply + alarms
            if held >= quota:
                break
        return Mined(np.concatenate(found)[:quota], supply * len(visits) / len(found))

    def _look(
        self, view: PatchView, quota: int, number: int, flips: int, seed: int
    ) -> tuple[Patches, float]:
        """Up to ``quota`` of one picture's false alarms, and an estimate of their number."""
        sample, rng, size = self.samples[number], np.random.default_rng(seed), view.cascade.size
        found = [np.empty((0, size[1], size[0]), np.uint8)]
        try:
            planes = read_grey(sample).planes
        except PictureError:  # it was named when the positives were cut
            return found[0], 0
        signs = np.array([-1 if flips & 1 else 1, -1 if flips & 2 else 1])
        picture = Octaves(planes[:, :: signs[1], :: signs[0]])
        extent = picture.width, picture.height
        bands = view.bands(picture, phase=rng.random())
        alarms = seen = 0
        for index in rng.permutation(len(bands)):
            band = bands[index]
            places, _ = view.scan(plane := band.pixels(picture))
            alarms, seen = alarms + len(places), seen + plane.size
            places = places[rng.permutation(len(places))[: 2 * quota]]
            corners = clip(view.boxes(band, places), extent).reshape(-1, 2, 2)
            boxes = np.sort(corners * signs + (signs < 0) * extent, axis=1).reshape(-1, 4)
            wrong = are_negative(boxes, sample, self.name)
            alarms -= int(np.sum(~wrong))
            found.append(cut_patches(plane, places[wrong][: math.ceil(quota / 2)], size))
            if sum(map(len, found)) >= 2 * quota:
                break
        windows = np.concatenate(found)
        total = alarms * sum(own.height * own.width for own in bands) / max(seen, 1)
        return windows[rng.permutation(len(windows))[:quota]], total
