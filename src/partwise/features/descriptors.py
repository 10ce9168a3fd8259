"""Descriptions of the squares around keypoints. Each has unit length, or is zero where flat."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    LANES,
    WIDE,
    Lanes,
    absolute,
    lane_numbers,
    load,
    load_wide,
    maximum,
    minimum,
    peek,
    poke,
    splat,
    sqrt,
    store,
    total,
)
from partwise.features.checked import CheckedExtractor
from partwise.features.orientation import BINS_IN_HALF_TURN, angle_in_bins
from partwise.imaging.scale_space import ScaleSpace

WIDTH_IN_SIGMAS = 12  # of the square that a descriptor covers
_SIDE = WIDE + 2  # sixteen samples, and a frame for their gradients
_DIRECTIONS = 36  # bins in which a keypoint's angle is sought
_FLAT = 1e-2  # the length of a raw descriptor, below which it is zero


class Descriptor(Protocol):
    """Turns keypoints, as rows of (x, y, sigma), and angles in radians into float32 rows.

    Examples
    --------
    >>> def thumbnails(space, keypoints, angles):
    ...     return space.patches(keypoints, angles, 4, 3.0).reshape(-1, 16)
    >>> pw.LocalFeatures(descriptor=thumbnails)(pw.as_image("photo.png")).descriptors.shape[1]
    16
    """

    def __call__(self, space: ScaleSpace, keypoints: Doubles, angles: Doubles) -> Floats: ...


@step
def polar_gradients(patches: Floats, at: int, pitch: int, bins: int) -> tuple[Lanes, Lanes]:
    """The magnitude and the direction, in bins, of the sixteen gradients from a flat place on."""
    dx = load_wide(patches, at + 1) - load_wide(patches, at - 1)
    dy = load_wide(patches, at + pitch) - load_wide(patches, at - pitch)
    return sqrt(dx * dx + dy * dy), angle_in_bins(dx, dy) * (bins / (2 * BINS_IN_HALF_TURN))


@step
def direction_votes(position: float, magnitude: float) -> Lanes:
    """A gradient's share for each of eight directions: one minus the distance round the circle."""
    return maximum(absolute(absolute(position - lane_numbers()) - 4) - 3, 0) * magnitude


@kernel
def _direction_histograms(patches: Floats, window: Floats, polar: Floats, out: Floats) -> None:
    for index in range(len(patches)):
        for y in range(WIDE):
            start = (index * _SIDE + y + 1) * _SIDE + 1
            magnitude, position = polar_gradients(patches, start, _SIDE, _DIRECTIONS)
            store(polar, y * WIDE, magnitude * load_wide(window, y * WIDE))
            store(polar, (WIDE + y) * WIDE, minimum(maximum(position + 0.5, 0), _DIRECTIONS))
        for pixel in range(WIDE * WIDE):
            at = index * (_DIRECTIONS + 1) + int(peek(polar, WIDE * WIDE + pixel))
            poke(out, at, peek(out, at) + peek(polar, pixel))


@functools.cache
def _gaussian_window(sigma: float) -> Floats:
    profile = np.exp(-0.5 * ((np.arange(WIDE) - (WIDE - 1) / 2) / sigma) ** 2)
    return np.outer(profile, profile).astype(np.float32)


def dominant_angles(space: ScaleSpace, keypoints: Doubles) -> tuple[Ints, Doubles]:
    """Each peak of a keypoint's gradient directions that reaches 0.8 of its highest.

    Returns the keypoints' indices and the angles in radians, from the x axis towards the y axis.
    """
    spacing = 0.6
    patches = space.patches(keypoints, np.zeros(len(keypoints)), _SIDE, spacing)
    counts = np.zeros((len(keypoints), _DIRECTIONS + 1), np.float32)
    polar = np.empty(2 * WIDE * WIDE, np.float32)
    _direction_histograms(patches, _gaussian_window(1.5 / spacing), polar, counts)
    counts[:, 0] += counts[:, -1]
    here = counts[:, :-1]
    for _ in range(2):
        here = np.roll(here, 1, axis=1) + 2 * here + np.roll(here, -1, axis=1)
    before, after = np.roll(here, 1, axis=1), np.roll(here, -1, axis=1)
    highest = here.max(axis=1, keepdims=True)
    peaks = (here > before) & (here >= after) & (here >= 0.8 * highest)
    peaks[:, 0] |= ~peaks.any(axis=1)  # a flat patch stays upright
    indices, bins = np.nonzero(peaks)
    before, here, after = before[peaks], here[peaks], after[peaks]
    bins = bins + 0.5 * (after - before) / np.maximum(2 * here - before - after, 1e-12)
    return indices, bins * (2 * math.pi / _DIRECTIONS)


@kernel
def _sift(patches: Floats, shares: Floats, polar: Floats, out: Floats) -> None:
    """The eight directions are the lanes. ``shares[i, c]`` is sample i's weight in cell c."""
    for index in range(len(patches)):
        for y in range(WIDE):
            start = (index * _SIDE + y + 1) * _SIDE + 1
            magnitude, position = polar_gradients(patches, start, _SIDE, LANES)
            store(polar, y * WIDE, magnitude)
            store(polar, (WIDE + y) * WIDE, position)
        first = index * 128
        for y in range(WIDE):
            a = b = c = d = splat(0)
            for x in range(WIDE):
                pixel = y * WIDE + x
                vote = direction_votes(peek(polar, WIDE * WIDE + pixel), peek(polar, pixel))
                a, b = a + vote * peek(shares, 4 * x), b + vote * peek(shares, 4 * x + 1)
                c, d = c + vote * peek(shares, 4 * x + 2), d + vote * peek(shares, 4 * x + 3)
            for row in range(4):
                share, at = peek(shares, 4 * y + row), first + 32 * row
                store(out, at, load(out, at) + share * a)
                store(out, at + 8, load(out, at + 8) + share * b)
                store(out, at + 16, load(out, at + 16) + share * c)
                store(out, at + 24, load(out, at + 24) + share * d)
        for clip in (0.2, 1.0):
            squares = splat(0)
            for at in range(first, first + 128, LANES):
                squares += load(out, at) * load(out, at)
            norm = np.sqrt(total(squares))
            scale = 1 / norm if norm > _FLAT else 0.0
            for at in range(first, first + 128, LANES):
                store(out, at, minimum(load(out, at) * scale, clip))


@dataclass(frozen=True)
class SIFT:
    """Histograms of 8 gradient directions in 4 x 4 cells of 3 sigma, under a Gaussian window.

    ``u = min(v / |v|, 0.2)``, and the descriptor is ``u / |u|``, ordered by row, column and
    direction. Gradients come from a 16 x 16 grid of samples, as the paper describes it.

    References
    ----------
    Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 60(2), 2004.

    Examples
    --------
    >>> pw.LocalFeatures(descriptor=pw.SIFT())(pw.as_image("photo.png")).descriptors.shape[1]
    128
    """

    def __call__(self, space: ScaleSpace, keypoints: Doubles, angles: Doubles) -> Floats:
        return describe_patches(space.patches(keypoints, angles, _SIDE, WIDTH_IN_SIGMAS / WIDE))


def describe_patches(patches: Floats) -> Floats:
    """SIFT descriptors of patches in shape (n, 18, 18)."""
    samples = np.arange(WIDE)[:, None] + 0.5
    tents = np.maximum(1 - np.abs(samples / 4 - np.arange(4) - 0.5), 0)
    shares = (tents * np.exp(-0.5 * (samples / 8 - 1) ** 2)).astype(np.float32)
    out = np.zeros((len(patches), 128), np.float32)
    _sift(patches, shares, np.empty(2 * WIDE * WIDE, np.float32), out)
    return out


@dataclass(frozen=True, kw_only=True)
class NormalisedPatch(CheckedExtractor):
    """The grey values themselves: ``(p - mean p) / |p - mean p|``.

    The dot product of two is their normalised correlation.

    Parameters
    ----------
    side : int, default 11
        Samples along each side of the square, from 2 to 64.

    References
    ----------
    Agarwal and Roth, "Learning a Sparse Representation for Object Detection", ECCV 2002.

    Examples
    --------
    >>> extractor = pw.LocalFeatures(descriptor=pw.NormalisedPatch())
    >>> extractor(pw.as_image("photo.png")).descriptors.shape[1]
    121
    """

    side: Annotated[int, Meta(ge=2, le=64)] = 11

    def __call__(self, space: ScaleSpace, keypoints: Doubles, angles: Doubles) -> Floats:
        patches = space.patches(keypoints, angles, self.side, WIDTH_IN_SIGMAS / self.side)
        rows = patches.reshape(len(patches), self.side**2)
        rows -= rows.mean(axis=1, keepdims=True)
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        return np.divide(rows, norms, out=np.zeros_like(rows), where=norms > _FLAT)
