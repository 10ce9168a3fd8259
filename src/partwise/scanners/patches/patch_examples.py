"""Window shapes, positive windows, and the search for false positives."""

import math
from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import Size, around, clip, log_aspects, sizes
from partwise.core.dataset import Sample
from partwise.core.workers import cluster, parallel_map
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.patch_view import Patches, PatchView, cut_patches
from partwise.training.augment import area_preserving_stretch, window_matrices
from partwise.training.mining import are_negative
from partwise.training.sizes import choose_aspects, least_side, small_side

_SIDES = 18, 30  # the root of an object's area in its window, in pixels
_LONGEST = 96  # side of an object in its window, in pixels
_SHORTEST = 6  # side of a window
_CONTEXT = 0.12  # of the side, all round
_SHIFT = 1.0  # of jitter, in the window's pixels
_ZOOM = 0.06  # of jitter, in log scale
_TURN = 5.0  # of jitter, in degrees
_STRETCH = 0.08  # of jitter, in log aspect
_PICTURES_A_PASS = 500  # at the most
_PASSES = 4  # as given, mirrored, upside down, and both
_LEAST_VISITS = 24  # among which a quota of negatives is shared out


def plan_views(
    label: int, extents: Doubles, cropped: bool, shapes: int | None, wanted_side: int | None
) -> list[PatchView]:
    """One class's windows, with empty cascades."""
    aspects = choose_aspects(extents, shapes, refine=False)
    nearest = np.abs(log_aspects(extents)[:, None] - aspects).argmin(axis=1)
    views = []
    for index, aspect in enumerate(aspects):
        members = extents[nearest == index]
        side = wanted_side or float(np.clip(0.8 * small_side(members), *_SIDES))
        extent = side * area_preserving_stretch(aspect)
        extent *= min(1, _LONGEST / extent.max())
        # A crop has no real surroundings to learn from.
        window = np.round(extent + (0 if cropped else 2 * _CONTEXT * side)).clip(_SHORTEST)
        least = least_side(members, math.sqrt(extent.prod())) * math.exp(-aspect / 2)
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
    steps *= np.exp(_ZOOM * zoom[:, None]) * area_preserving_stretch(_STRETCH * stretch)
    shifts = _SHIFT * np.transpose(shift)
    mirrored = mirror & (np.arange(len(boxes)) % 2 == 1)
    return window_matrices(
        boxes, view.box, steps=steps, shifts=shifts, turns=_TURN * turn, mirrored=mirrored
    )


def warp_patches(picture: Octaves, matrices: Doubles, size: Size) -> Patches:
    pixels = picture.warp(matrices, size[1], size[0]).reshape(-1, size[1], size[0])
    return (pixels + np.float32(0.5)).astype(np.uint8)


class PatchMiner:
    """Draws a view's false positives evenly from the pictures, and from their mirror images."""

    def __init__(self, samples: Sequence[Sample], name: str, jobs: int | None) -> None:
        self.samples = samples
        self.name = name
        self.jobs = jobs
        areas = np.array([math.prod(read_header(sample.image).size) for sample in samples])
        self._chances = areas / areas.sum()

    def mine(
        self, view: PatchView, quota: int, rng: np.random.Generator, title: str
    ) -> tuple[Patches, float]:
        """Up to ``quota`` false positives, and an estimate of how many all passes would give."""
        count = min(len(self.samples), _PICTURES_A_PASS)
        visits = []
        for turn in range(_PASSES):
            pictures = rng.choice(len(self.samples), count, replace=False, p=self._chances)
            for number in rng.permutation(pictures).tolist():
                visits.append((number, (turn + number) % _PASSES, int(rng.integers(1 << 30))))
        visit_quota = math.ceil(quota / min(max(_LEAST_VISITS, len(visits) // 8), len(visits)))

        def search(visit: tuple[int, int, int]) -> tuple[Patches, float]:
            return self._search(view, visit_quota, *visit)

        found = []
        supply = 0.0
        for windows, estimate in parallel_map(search, visits, self.jobs, title, cluster.get()):
            found.append(windows)
            supply += estimate
            if sum(map(len, found)) >= quota:
                break
        return np.concatenate(found)[:quota], supply * len(visits) / len(found)

    def _search(
        self, view: PatchView, quota: int, number: int, flips: int, seed: int
    ) -> tuple[Patches, float]:
        """Up to ``quota`` of one picture's false positives, and an estimate of their number."""
        sample = self.samples[number]
        rng = np.random.default_rng(seed)
        size = view.cascade.size
        signs = np.array([-1 if flips & 1 else 1, -1 if flips & 2 else 1])
        picture = Octaves(read_grey(sample).planes[:, :: signs[1], :: signs[0]])
        bands = view.bands(picture, phase=rng.random())
        found = [np.empty((0, size[1], size[0]), np.uint8)]
        false_positives = scanned = 0
        for index in rng.permutation(len(bands)):
            plane = bands[index].pixels(picture)
            passing, _ = view.scan(plane)
            places = passing[rng.permutation(len(passing))[: 2 * quota]]
            corners = clip(view.boxes(bands[index], places), picture.size).reshape(-1, 2, 2)
            unflipped = np.sort(corners * signs + (signs < 0) * picture.size, axis=1)
            negative = are_negative(unflipped.reshape(-1, 4), sample, self.name)
            false_positives += len(passing) - int(np.sum(~negative))
            scanned += plane.size
            found.append(cut_patches(plane, places[negative][: math.ceil(quota / 2)], size))
            if sum(map(len, found)) >= 2 * quota:
                break
        windows = np.concatenate(found)
        total = false_positives * sum(band.height * band.width for band in bands) / max(scanned, 1)
        return windows[rng.permutation(len(windows))[:quota]], total
