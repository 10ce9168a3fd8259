"""Which detections are right: by the overlap of boxes, upright or turned, or near a dot."""

from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles, Ints
from partwise.core.boxes import (
    around,
    centres,
    from_corners,
    laid_lengthwise,
    share_inside,
    sides,
    sizes,
    wrapped,
)
from partwise.core.dataset import Sample
from partwise.core.detections import Detections
from partwise.core.overlaps import Overlaps, overlapping
from partwise.search.turned_overlap import turned_areas, turned_intersections

RIGHT, WRONG, IGNORED = 1, 0, -1
LEAST_OVERLAP = 0.5  # of a right detection


class Ranking(NamedTuple):
    """One class in one picture: scores from high to low, and what each detection overlaps.

    ``overlaps`` holds IoUs with objects, and the shares of detections inside ignored objects.
    """

    scores: Doubles
    ignore: Bools
    overlaps: Overlaps

    def first_claims(self) -> tuple[Ints, Ints]:
        """The rows of the right detections, and those of their objects."""
        claims = self.overlaps.where(~self.ignore[self.overlaps.right]).best_of_left()
        claimed, first = np.unique(claims.right, return_index=True)
        return claims.left[first], claimed

    def verdicts(self) -> Ints:
        """By the PASCAL VOC rule.

        A detection is `RIGHT` if it is the first to claim the object that it overlaps most.
        Failing that, it is `IGNORED` if it lies in an ignored object.
        """
        verdicts = np.full(len(self.scores), WRONG)
        verdicts[self.overlaps.left[self.ignore[self.overlaps.right]]] = IGNORED
        verdicts[self.first_claims()[0]] = RIGHT
        return verdicts


def rank(found: Detections, sample: Sample, label: str | None = None) -> Ranking:
    """Compare detections, given best first, with the objects of a class, or with all."""
    rows = np.flatnonzero((sample.labels == label) | (label is None))
    ignore = sample.ignore[rows]
    if found.corners is not None and sample.corners is not None:
        return Ranking(found.scores, ignore, _turned(found.corners, sample.corners[rows], ignore))
    objects, crowds = np.flatnonzero(~ignore), np.flatnonzero(ignore)
    boxes = sample.boxes[rows]
    if found.nominal or sample.dots is not None:
        on_objects = _near(centres(found.boxes), _discs(sample)[rows[objects]])
    else:
        on_objects = overlapping(found.boxes, boxes[objects], LEAST_OVERLAP)
    in_crowds = overlapping(found.boxes, boxes[crowds], LEAST_OVERLAP, share_inside)
    overlaps = Overlaps(
        np.concatenate([on_objects.left, in_crowds.left]),
        np.concatenate([objects[on_objects.right], crowds[in_crowds.right]]),
        np.concatenate([on_objects.values, in_crowds.values]),
    )
    return Ranking(found.scores, ignore, overlaps)


def _turned(found: Doubles, truth: Doubles, ignore: Bools) -> Overlaps:
    left, right, shared = turned_intersections(found, truth)
    rest_of_truth = np.where(ignore[right], 0, turned_areas(truth)[right] - shared)
    values = shared / np.maximum(turned_areas(found)[left] + rest_of_truth, 1e-12)
    return Overlaps(left, right, values).where(values >= LEAST_OVERLAP)


def _discs(sample: Sample) -> Doubles:
    """The square around each object's disc. The border does not shrink that of a dot."""
    if sample.dots is None:
        return around(centres(sample.boxes), np.repeat(sides(sample.boxes)[:, None], 2, axis=1))
    reaches = np.abs(sample.boxes - np.tile(sample.dots, 2)).max(axis=1, keepdims=True, initial=0)
    return around(sample.dots, 2 * reaches)


def _near(points: Doubles, discs: Doubles) -> Overlaps:
    """``1 - distance / diameter`` stands in for the IoU, so it is 1/2 at a disc's rim."""

    def closeness(spots: Doubles, squares: Doubles) -> Doubles:
        distances = np.linalg.norm(spots[:, None, :2] - centres(squares), axis=2)
        return 1 - distances / sizes(squares)[:, 0]

    return overlapping(np.tile(points, 2), discs, LEAST_OVERLAP, closeness)


def angle_errors(sample: Sample, ranked: Detections, ranking: Ranking, label: str) -> list[float]:
    """Between the lengths of each right detection and of its object, up to a half turn."""
    if sample.corners is None or ranked.corners is None:
        return []
    hits, claimed = ranking.first_claims()
    pairs = ranked.corners[hits], sample.corners[sample.labels == label][claimed]
    found, true = (laid_lengthwise(*from_corners(corners), tall=False)[1] for corners in pairs)
    return np.abs(wrapped(found - true, 180)).tolist()
