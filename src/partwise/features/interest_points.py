"""Where to describe a picture. Each sampler turns a scale space into rows of (x, y, sigma)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.errors import require
from partwise.core.kernel import kernel, step
from partwise.core.lanes import (
    WIDE,
    Lanes,
    absolute,
    lane_bits,
    load_wide,
    maximum,
    poke,
    prefetch,
    where,
)
from partwise.features.checked import CheckedExtractor
from partwise.imaging.filters import blur
from partwise.imaging.peaks import find_peaks, peak_offsets
from partwise.imaging.scale_space import INTERVALS, ScaleSpace, sigma_of

_BORDER = 5  # pixels of an octave's edge in which no extremum is sought

_Sigma = Annotated[float, Meta(gt=0)]


class Sampler(Protocol):
    """Chooses keypoints, as rows of (x, y, sigma), in a picture's scale space.

    Examples
    --------
    >>> def middle(space):
    ...     return np.array([[space.width / 2, space.height / 2, 3.0]])
    >>> pw.LocalFeatures(points=middle, upright=True)(pw.as_image("photo.png")).points
    array([[100.,  80.]])
    """

    def __call__(self, space: ScaleSpace) -> Doubles: ...


@step
def _differences(levels: Floats, at: int, area: int) -> Lanes:
    return load_wide(levels, at + area) - load_wide(levels, at)


@kernel
def _find_extrema(levels: Floats, floor: float, out: Ints) -> int:
    """Flat places where the difference of two levels outdoes its 26 neighbours in size."""
    count, height, width = levels.shape
    area, found = height * width, 0
    for y in range(_BORDER, height - _BORDER):
        for level in range(1, count - 2):
            for x in range(_BORDER, width - _BORDER, WIDE):
                at = level * area + y * width + x
                centre = _differences(levels, at, area)
                size, sign = absolute(centre), where(centre < 0, -1, 1)
                prefetch(levels, at + area + 3 * width)
                if not lane_bits(size > floor):
                    continue
                rival = maximum(sign * _differences(levels, at - 1, area), floor)
                rival = maximum(rival, sign * _differences(levels, at + 1, area))
                rival = maximum(rival, sign * _differences(levels, at - width, area))
                rival = maximum(rival, sign * _differences(levels, at + width, area))
                # Most runs of lanes are settled by these four neighbours.
                if not lane_bits(size > rival):
                    continue
                for neighbour in range(27):
                    if neighbour != 13:
                        dz, dy, dx = neighbour // 9 - 1, neighbour // 3 % 3 - 1, neighbour % 3 - 1
                        shift = dz * area + dy * width + dx
                        rival = maximum(rival, sign * _differences(levels, at + shift, area))
                winners = lane_bits(size > rival)
                for lane in range(min(WIDE, width - _BORDER - x)):
                    if winners >> lane & 1 and found < len(out):
                        poke(out, found, at + lane)
                        found += 1
    return found


def _fit_quadratics(levels: Floats, places: Ints) -> tuple[Doubles, Doubles, Doubles]:
    """At rows of (level, row, column): the offset to the extremum, its value, and the Hessian."""
    pitches = np.array(levels.strides) // levels.itemsize
    around = np.mgrid[:4, :3, :3].reshape(3, -1).T - 1
    blurred = levels.take((places @ pitches)[:, None] + around @ pitches)
    cube = np.diff(blurred.reshape(-1, 4, 3, 3), axis=1)

    def value(offset: Ints) -> Doubles:
        return cube[:, 1 + offset[0], 1 + offset[1], 1 + offset[2]].astype(np.float64)

    axes = np.eye(3, dtype=np.int64)
    centre = value(0 * axes[0])
    gradient = np.column_stack([value(axis) - value(-axis) for axis in axes]) / 2
    hessian = np.empty((len(places), 3, 3))
    for i, u in enumerate(axes):
        hessian[:, i, i] = value(u) + value(-u) - 2 * centre
        for j, v in enumerate(axes[:i]):
            mixed = value(u + v) + value(-u - v) - value(u - v) - value(v - u)
            hessian[:, i, j] = hessian[:, j, i] = mixed / 4
    # Cramer's rule is several times faster than a solver at this size.
    adjugate = np.cross(hessian[:, [1, 2, 0]], hessian[:, [2, 0, 1]])
    determinant = np.einsum("ni,ni->n", hessian[:, 0], adjugate[:, 0])
    divisor = np.where(determinant, determinant, 1e-30)
    offsets = -np.einsum("nij,nj->ni", adjugate, gradient) / divisor[:, None]
    return offsets, centre + 0.5 * np.sum(gradient * offsets, axis=1), hessian


@dataclass(frozen=True, kw_only=True)
class DoG:
    """Blobs: extrema over space and scale of ``L(k sigma) - L(sigma)``, placed by a quadratic fit.

    Parameters
    ----------
    contrast : float, default 3.4
        The least response, in grey levels.
    edge_ratio : float, default 10
        The most by which the two curvatures may differ; beyond it a blob is an edge.

    References
    ----------
    Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 60(2), 2004.

    Examples
    --------
    >>> extractor = pw.LocalFeatures(points=pw.DoG(), upright=True)
    >>> len(extractor(pw.as_image("photo.png")).points) > 0
    True
    """

    contrast: float = 3.4
    edge_ratio: float = 10.0

    def __call__(self, space: ScaleSpace) -> Doubles:
        keypoints = [np.empty((0, 3))]
        for octave, levels in enumerate(space.octaves):
            if min(levels.shape[1:]) <= 2 * _BORDER:
                break
            found = np.empty(levels[0].size // 4, np.int64)
            count = _find_extrema(levels, 0.8 * self.contrast, found)
            places = np.column_stack(np.unravel_index(found[:count], levels.shape))
            offsets, values, hessian = _fit_quadratics(levels, places)
            trace = hessian[:, 1, 1] + hessian[:, 2, 2]
            determinant = hessian[:, 1, 1] * hessian[:, 2, 2] - hessian[:, 1, 2] ** 2
            round_enough = trace**2 * self.edge_ratio < (self.edge_ratio + 1) ** 2 * determinant
            strong = np.abs(values) >= self.contrast
            kept = round_enough & strong & (np.abs(offsets).max(axis=1) < 1)
            keypoints.append(space.to_picture(octave, (places + offsets)[kept]))
        return np.concatenate(keypoints)


def _harris(plane: Floats, sigma: float) -> Floats:
    dy, dx = sigma * np.gradient(plane, axis=0), sigma * np.gradient(plane, axis=1)
    xx, xy, yy = (blur(product, sigma / 0.7) for product in (dx * dx, dx * dy, dy * dy))
    return np.sqrt(np.sqrt(np.maximum(xx * yy - xy * xy - 0.04 * (xx + yy) ** 2, 0)))


def _hessian(plane: Floats, sigma: float) -> Floats:
    padded = np.pad(plane, 1, mode="edge")
    xx = padded[1:-1, 2:] + padded[1:-1, :-2] - 2 * plane
    yy = padded[2:, 1:-1] + padded[:-2, 1:-1] - 2 * plane
    xy = (padded[2:, 2:] + padded[:-2, :-2] - padded[2:, :-2] - padded[:-2, 2:]) / 4
    return sigma**2 * np.sqrt(np.maximum(xx * yy - xy * xy, 0))


def _spatial_peaks(response: Floats, level: int, floor: float) -> tuple[Ints, Doubles]:
    """Flat indices of the peaks, and their (level, row, column) to a fraction of a pixel."""
    width = response.shape[1]
    peaks = find_peaks(response[None], floor)
    rows = peaks // width + peak_offsets(response, peaks, width)
    columns = peaks % width + peak_offsets(response, peaks, 1)
    return peaks, np.column_stack([np.full(len(peaks), level), rows, columns])


def _select_scales(
    space: ScaleSpace, measure: Callable[[Floats, float], Floats], floor: float
) -> Doubles:
    """Keep the peaks of each level at which the Laplacian is larger than one level up and down."""
    keypoints = [np.empty((0, 3))]
    for octave, levels in enumerate(space.octaves if min(space.height, space.width) > 2 else []):
        laplacians = np.abs(np.diff(levels, axis=0))
        for level in range(1, INTERVALS + 1):
            peaks, found = _spatial_peaks(measure(levels[level], sigma_of(level)), level, floor)
            area = levels[0].size
            below, here, above = (laplacians.take(peaks + (level + k) * area) for k in (-1, 0, 1))
            found[:, 0] += peak_offsets(laplacians, peaks + level * area, area)
            keypoints.append(space.to_picture(octave, found[(here > below) & (here >= above)]))
    return np.concatenate(keypoints)


@dataclass(frozen=True, kw_only=True)
class Harris:
    """Corners at one scale: peaks of ``det M - 0.04 trace(M)^2``, for the second moments ``M``.

    ``contrast`` bounds the fourth root of that, which is in grey levels.

    Parameters
    ----------
    contrast : float, default 3
        The least response, in grey levels.

    References
    ----------
    Harris and Stephens, "A Combined Corner and Edge Detector", Alvey Vision Conference, 1988.

    Examples
    --------
    >>> extractor = pw.LocalFeatures(points=pw.Harris(), upright=True)
    >>> len(extractor(pw.as_image("photo.png")).points) > 0
    True
    """

    contrast: float = 3.0

    def __call__(self, space: ScaleSpace) -> Doubles:
        if min(space.height, space.width) <= 2:
            return np.empty((0, 3))
        response = _harris(space.octaves[0][0], sigma_of(0))
        return space.to_picture(0, _spatial_peaks(response, 0, self.contrast)[1])


@dataclass(frozen=True, kw_only=True)
class HarrisLaplace:
    """`Harris` corners of every level, at the scale where the Laplacian peaks.

    Parameters
    ----------
    contrast : float, default 3
        The least response, in grey levels.

    References
    ----------
    Mikolajczyk and Schmid, "Scale & Affine Invariant Interest Point Detectors", IJCV 60(1), 2004.

    Examples
    --------
    >>> extractor = pw.LocalFeatures(points=pw.HarrisLaplace(), upright=True)
    >>> len(extractor(pw.as_image("photo.png")).points) > 0
    True
    """

    contrast: float = 3.0

    def __call__(self, space: ScaleSpace) -> Doubles:
        return _select_scales(space, _harris, self.contrast)


@dataclass(frozen=True, kw_only=True)
class HessianLaplace:
    """Blobs: peaks of ``sigma^2 sqrt(Lxx Lyy - Lxy^2)``, at the scale where the Laplacian peaks.

    Parameters
    ----------
    contrast : float, default 4
        The least response, in grey levels.

    References
    ----------
    Mikolajczyk et al., "A Comparison of Affine Region Detectors", IJCV 65(1), 2005.

    Examples
    --------
    >>> extractor = pw.LocalFeatures(points=pw.HessianLaplace(), upright=True)
    >>> len(extractor(pw.as_image("photo.png")).points) > 0
    True
    """

    contrast: float = 4.0

    def __call__(self, space: ScaleSpace) -> Doubles:
        return _select_scales(space, _hessian, self.contrast)


@dataclass(frozen=True, kw_only=True)
class DenseSampling:
    """A grid for each sigma, with points ``spacing`` sigmas apart.

    Parameters
    ----------
    sigmas : tuple of float, default (1.6, 2.26, 3.2)
        The scales, in pixels. A feature is 12 sigmas wide.
    spacing : float, default 3
        Sigmas between points, which must come to a pixel or more.

    Examples
    --------
    >>> points = pw.DenseSampling(sigmas=(4,), spacing=10)
    >>> extractor = pw.LocalFeatures(points=points, upright=True)
    >>> len(extractor(pw.as_image("photo.png")).points)
    20
    """

    sigmas: tuple[float, ...] = (1.6, 2.26, 3.2)
    spacing: float = 3.0

    def __post_init__(self) -> None:
        require(
            self.sigmas and min(self.sigmas) * self.spacing >= 1,
            "Grid points must lie a pixel or more apart.",
        )

    def __call__(self, space: ScaleSpace) -> Doubles:
        grids = []
        for sigma in self.sigmas:
            gap = sigma * self.spacing
            y, x = np.mgrid[gap / 2 : space.height : gap, gap / 2 : space.width : gap]
            grids.append(np.column_stack([x.ravel(), y.ravel(), np.full(x.size, sigma)]))
        return np.concatenate(grids)


@dataclass(frozen=True, kw_only=True)
class RandomSampling(CheckedExtractor):
    """``count`` points, uniform in place and in log sigma. A seed and a size fix them.

    Parameters
    ----------
    count : int, default 1000
        Points in each picture.
    sigmas : (float, float), default (1.6, 6.4)
        The range of scales, in pixels. A feature is 12 sigmas wide.
    seed : int, default 0
        Fixes the points.

    Examples
    --------
    >>> extractor = pw.LocalFeatures(points=pw.RandomSampling(count=50), upright=True)
    >>> len(extractor(pw.as_image("photo.png")).points)
    50
    """

    count: Annotated[int, Meta(ge=0, le=10**7)] = 1000
    sigmas: tuple[_Sigma, _Sigma] = (1.6, 6.4)
    seed: int = 0

    def __call__(self, space: ScaleSpace) -> Doubles:
        x, y, share = np.random.default_rng(self.seed).random((3, self.count))
        low, high = self.sigmas
        return np.column_stack([x * space.width, y * space.height, low * (high / low) ** share])
