"""The edges of a picture, at any zoom and tile by tile."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.features.edges import CONTRAST, Edges, brightness_range, find_edges
from partwise.imaging.filters import blur
from partwise.imaging.octaves import Octaves
from partwise.imaging.tiling import Piece, cut_picture
from partwise.methods.shapes.alignment import align, placed
from partwise.methods.shapes.outline import Outline, Signs

_SLOPE_BLUR = 1.3  # pixels, beyond the edges' own
_LEAST_SLOPE = 0.005  # of the picture's range of brightness, a pixel
_NOISE_ROWS = 8  # in which the noise is measured
_BEND_OF_NOISE = 1.65  # the median second difference, in deviations
_SLOPE_OF_NOISE = 0.5  # that it hardly ever reaches after the blur, in deviations a pixel
_MOST_RAISED = 2.5  # times the usual contrast, since fine texture also passes for noise
_TILE_SIDE = 768  # pixels at the zoom in which votes are cast


class ZoomedEdges(NamedTuple):
    """Those of a part of a resized picture, whose top left ``corner`` is in resized pixels."""

    edges: Edges
    zoom: float
    corner: tuple[int, int]
    span: float

    def inward(self, poses: Doubles) -> Doubles:
        """From the whole picture's pixels to these."""
        return poses * [self.zoom, self.zoom, 1, 1] - [*self.corner, 0, -math.log(self.zoom)]

    def outward(self, poses: Doubles) -> Doubles:
        return (poses + np.array([*self.corner, 0, -math.log(self.zoom)])) / [
            self.zoom,
            self.zoom,
            1,
            1,
        ]

    def fit(
        self,
        outline: Outline,
        poses: Doubles,
        reaches: Sequence[float],
        limits: Doubles,
        least_share: float = 0.0,
        jobs: int | None = 1,
    ) -> tuple[Doubles, Signs]:
        """`align`, with poses and limits in the whole picture's pixels."""
        starts, bounds = self.inward(poses), self.inward(limits)
        fitted, signs = align(outline, starts, self.edges, reaches, bounds, least_share, jobs)
        return self.outward(fitted), signs

    def slope_agreement(self, outline: Outline, poses: Doubles) -> Floats:
        """The mean cosine between the outline's normals and the gradient, in either polarity.

        A blurred or bent part has lost its edges, but its brightness still falls the same way.

        References
        ----------
        Steger, "Similarity Measures for Occlusion, Clutter, and Illumination Invariant Object
        Recognition", DAGM 2001.
        """
        if not len(poses):
            return np.empty(0, np.float32)
        plane = blur(self.edges.blurred, _SLOPE_BLUR)
        height, width = plane.shape
        points = placed(outline.points, self.inward(poses))
        at = points.imag.astype(int).clip(1, height - 2) * width + points.real.astype(int).clip(
            1, width - 2
        )
        gradients = (plane.take(at + 1) - plane.take(at - 1)) + 1j * (
            plane.take(at + width) - plane.take(at - width)
        )
        normals = np.exp(1j * poses[:, 2:3]) * (outline.points[:, 2:] @ [1, 1j])
        lengths = np.maximum(np.abs(gradients), 2 * _LEAST_SLOPE * self.span)
        return np.abs(((gradients * normals.conj()).real / lengths).mean(axis=1))


class EdgeSource(NamedTuple):
    """A grey picture. All its parts share the contrast that an edge needs."""

    picture: Octaves
    span: float
    noise: float = 0.0  # its deviation

    @classmethod
    def of(cls, grey: Floats) -> Self:
        rows = grey[:: len(grey) // _NOISE_ROWS + 1]
        bends = np.abs(np.diff(rows, 2))
        noise = float(np.median(bends)) / _BEND_OF_NOISE if bends.size else 0.0
        return cls(Octaves(grey[None]), brightness_range(grey), noise)

    def tiles(self, zoom: float, radius: float) -> list[Piece]:
        """In the picture's pixels, with room around each for a shape of this radius."""
        return cut_picture(
            self.picture.size, math.ceil(_TILE_SIDE / zoom), math.ceil(radius + 6 / zoom)
        )

    def edges(
        self, box: Sequence[float], zoom: float, sigma: float = 1.0, contrast: float = CONTRAST
    ) -> ZoomedEdges:
        """Enlarging flattens every slope, so an edge then needs less. Noise makes it need more."""
        left, top, right, bottom = (round(edge * zoom) for edge in box)
        (grey,) = self.picture.resize(zoom, max(bottom - top, 1), max(right - left, 1), left, top)
        contrast /= max(zoom, 1)
        by_noise = _SLOPE_OF_NOISE * self.noise * min(zoom, 1 / zoom) / sigma / max(self.span, 1e-3)
        edges = find_edges(
            grey, sigma, min(max(contrast, by_noise), _MOST_RAISED * contrast), self.span
        )
        return ZoomedEdges(edges, zoom, (left, top), self.span)


def in_tile(poses: Doubles, tile: Piece, size: tuple[int, int]) -> np.ndarray:
    """A pose near a border between tiles is kept in both, and one beyond the picture in one."""
    return tile.owns(poses[:, :2].clip(0, size), slack=2)
