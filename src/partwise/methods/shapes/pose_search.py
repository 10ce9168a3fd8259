"""The search for an outline's poses: vote in a small picture, then fit in a large one."""

import math

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import wrapped
from partwise.imaging.tiling import Piece
from partwise.methods.shapes.alignment import TOLERANCE, pose_limits
from partwise.methods.shapes.judging import LEAST_SHARE, Sightings, slope_scores
from partwise.methods.shapes.outline import Outline, Signs
from partwise.methods.shapes.pose_votes import RTable
from partwise.methods.shapes.tracing import COARSE_RADIUS, TracedShape, working_zoom
from partwise.methods.shapes.views_of_edges import EdgeSource, ZoomedEdges, in_tile

_ANGLE_STEP = math.radians(7.5)
_SCALE_STEP = 1.11
_LEAST_VOTES = 0.25  # of a peak, as a share of those that a lone whole shape gets
_PEAKS_A_PLACE = 4  # that are fitted in the small picture
_POSES_A_PLACE = 3  # and then in the large one
_PLACE_SIDES = 4.0, 12.0  # the least and the most, in coarse pixels
_COARSE_REACHES = 2.5, 1.5, 1.0  # coarse pixels within which each round of the fit seeks edges
_STUCK = 0.38, 0.85  # the shares between which a fit is tried again, from further off
_FURTHER = 2.6, 1.8  # times its first reach
_LEAST_COARSE_SHARE = 0.22
_DOUBT = 0.15  # of the share that even the best pose misses, which widens the tie
_TIE = 0.01  # between the shares of poses that a nearly symmetric shape fits equally well


class PoseSearch:
    """One shape over a narrow range of scales, ready for any picture.

    ``angles`` is a range of radians, from the x axis towards y.
    """

    def __init__(
        self, shape: TracedShape, angles: tuple[float, float], scales: tuple[float, float]
    ) -> None:
        self.scales = scales
        self._shape = shape
        scale = math.sqrt(scales[0] * scales[1])
        radius = scale * shape.fine.radius
        self._fine_zoom = min(working_zoom(radius), shape.zoom / scale)
        self._zoom = min(COARSE_RADIUS / radius, working_zoom(radius))
        self._place = (
            float(np.clip(0.6 * shape.breadth * scale * self._zoom, *_PLACE_SIDES)) / self._zoom
        )
        first, last = angles
        self._angles = angles
        symmetry = shape.symmetry
        span = 0.0 if symmetry.is_round else min(last - first, symmetry.period)
        start = min(max(-span / 2, first), last - span)
        turns = np.linspace(start, start + span, math.ceil(span / _ANGLE_STEP - 1e-9) + 1)
        turns = turns[:-1] if span >= symmetry.period - 1e-9 else turns
        # A fit may pass the end of a period, since the next one starts there.
        loose = (-np.inf, np.inf) if last - first >= symmetry.period - 1e-9 else angles
        self._limits = pose_limits((start, start) if symmetry.is_round else loose, scales)
        steps = math.ceil(math.log(scales[1] / scales[0], _SCALE_STEP))
        zooms = self._zoom * np.geomspace(*scales, steps + 1)
        self._table = RTable(shape.coarse.points, turns, zooms)

    def tiles(self, source: EdgeSource) -> list[Piece]:
        return source.tiles(self._zoom, self.scales[1] * self._shape.fine.radius)

    def search(self, source: EdgeSource, tile: Piece, jobs: int | None) -> Sightings:
        """Every place gets its few best poses, so a crowd takes nothing from any of its members."""
        shape = self._shape
        coarse = source.edges(tile.box, self._zoom)
        peaks, votes = self._table.peaks(coarse.edges, _LEAST_VOTES)
        starts = coarse.outward(peaks)
        starts = starts[_best_of_places(starts, votes, self._place, _PEAKS_A_PLACE)]
        rough = self._fit(coarse, shape.coarse, starts, _COARSE_REACHES, _LEAST_COARSE_SHARE, jobs)

        is_same_level = math.isclose(self._fine_zoom, self._zoom) or not len(rough)
        fine = coarse if is_same_level else source.edges(tile.box, self._fine_zoom)
        reach = max(1.5 * self._fine_zoom / self._zoom, 2)
        reaches = reach, (reach + 1) / 2, TOLERANCE, 1, TOLERANCE
        poses = self._fit(fine, shape.fine, rough, reaches, LEAST_SHARE, jobs)
        poses, signs = self._least_turned(poses[in_tile(poses, tile, source.picture.size)], fine)
        earned = slope_scores(coarse.slope_agreement(shape.coarse, poses), shape.fine, shape.coarse)
        return Sightings.at(shape.fine, poses, signs, fine)._replace(least_scores=earned)

    def _fit(
        self,
        level: ZoomedEdges,
        outline: Outline,
        starts: Doubles,
        reaches: tuple[float, ...],
        least_share: float,
        jobs: int | None,
    ) -> Doubles:
        """The promising poses that the starts lead to."""
        poses, signs = level.fit(outline, starts, reaches, self._limits, least_share, jobs)
        shares = outline.shares(signs)
        # A fit at the wrong scale may hold on to one end of the shape, and not reach the other.
        stuck = poses[self._promising(poses, shares * (shares < _STUCK[1]), _STUCK[0], 1)]
        further = (*(factor * reaches[0] for factor in _FURTHER), *reaches)
        freed, signs = level.fit(outline, stuck, further, self._limits, least_share, jobs)
        poses, shares = np.vstack([poses, freed]), np.append(shares, outline.shares(signs))
        return poses[self._promising(poses, shares, least_share, _POSES_A_PLACE)]

    def _promising(self, poses: Doubles, shares: Floats, least: float, count: int) -> Ints:
        """The best few of each place. Many peaks slide to one pose, which counts once."""
        rows = np.flatnonzero(shares >= least)
        rows = rows[np.argsort(-shares[rows], kind="stable")]
        steps = [self._zoom / 2, self._zoom / 2, 15, 15]
        rows = rows[np.unique(np.round(poses[rows] * steps), axis=0, return_index=True)[1]]
        return rows[_best_of_places(poses[rows], shares[rows], self._place, count)]

    def _least_turned(self, poses: Doubles, level: ZoomedEdges) -> tuple[Doubles, Signs]:
        """Of each pose's equivalents in the range of angles: the best fit, or the least turned."""
        outline, symmetry = self._shape.fine, self._shape.symmetry
        if not symmetry.is_round:
            options = symmetry.equivalents(poses)
            first, last = self._angles
            middle = (first + last) / 2
            angles = options[..., 2] = middle + wrapped(options[..., 2] - middle, math.tau)
            turns = np.abs(wrapped(angles, math.tau)) + 1e3 * np.abs(
                angles - angles.clip(first, last)
            )
            if not symmetry.exact.all():
                reaches = TOLERANCE, TOLERANCE, TOLERANCE
                fitted, signs = level.fit(outline, options.reshape(-1, 4), reaches, self._limits)
                options = fitted.reshape(options.shape)
                shares = outline.shares(signs).reshape(angles.shape) - (turns > math.tau)
                best = shares.max(axis=1, keepdims=True)
                turns[shares < best - _TIE - _DOUBT * (1 - best)] = np.inf
            poses = options[np.arange(len(poses)), turns.argmin(axis=1)]
        return level.fit(outline, poses, [TOLERANCE], self._limits)


def _best_of_places(poses: Doubles, values: Floats | Doubles, side: float, count: int) -> Ints:
    """The rows of the highest few values in each square of a grid."""
    places = np.floor(poses[:, :2] / side) @ [1, 1 << 24]
    order = np.lexsort((-values, places))
    is_early = np.ones(len(order), bool)
    is_early[count:] = places[order[count:]] != places[order[:-count]]
    return order[is_early]
