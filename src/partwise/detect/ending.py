"""The last steps of every detector: calibrate, suppress, and report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import Size, around, centres, sizes, turned_corners, wrapped
from partwise.core.detections import Detections
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import ClassRule, merge_windows

_SIZE_TOLERANCE = 1.15  # a box this far outside the sizes asked for is brought inside


@dataclass(frozen=True)
class Ending:
    """One search's rules, with a threshold for each class."""

    rules: Sequence[ClassRule]
    thresholds: Sequence[float]
    search: SearchOptions
    turned: bool = False  # whether the boxes are, even without a search over angles

    @property
    def floors(self) -> Doubles:
        """For each class, the lowest raw score that can still have a say in a reported box."""
        pairs = zip(self.rules, self.thresholds, strict=True)
        return np.array([rule.raw_score(cut) - rule.voting_margin - 1e-6 for rule, cut in pairs])

    def select(self, candidates: Candidates, size: Size) -> Candidates:
        """From candidates, best first, to the objects to report, with probabilities as scores.

        The threshold only cuts the list; it never changes a box.
        """
        by_class = []
        labels, bests = np.unique(candidates.labels, return_index=True)
        for label, best in zip(labels.tolist(), candidates.scores[bests], strict=True):
            rule, threshold = self.rules[label], self.thresholds[label]
            if rule.probability(best) < threshold:
                continue
            rivals = candidates[candidates.labels == label] if len(labels) > 1 else candidates
            kept, boxes, angles = merge_windows(rivals.boxes, rivals.scores, rule, rivals.angles)
            chances = rule.probability(rivals.scores[kept])
            winners = replace(rivals[kept], boxes=boxes, scores=chances, angles=angles)
            by_class.append(winners[chances >= threshold])
        if not by_class:
            return candidates[:0]
        return self._within_sizes(Candidates.join(by_class), size)[: self.search.max_detections]

    def _resized(self, found: Candidates) -> tuple[Candidates, Doubles]:
        """Bring each box to the nearest height that was asked for. Also returns the factors."""
        if not (len(found) and (self.search.min_size or self.search.max_size)):
            return found, np.ones(len(found))
        heights = sizes(found.boxes)[:, 1]
        allowed = np.clip(heights, self.search.min_size or 0, self.search.max_size or math.inf)
        zooms = allowed / heights
        boxes = around(centres(found.boxes), sizes(found.boxes) * zooms[:, None])
        return replace(found, boxes=boxes), zooms

    def _within_sizes(self, found: Candidates, size: Size) -> Candidates:
        resized, zooms = self._resized(found)
        visible = sizes(resized.bounding_boxes(size))
        wanted = (np.abs(np.log(zooms)) <= math.log(_SIZE_TOLERANCE)) & (visible >= 1).all(axis=1)
        if self.search.angles is None and not self.turned:
            wanted &= visible[:, 1] >= (self.search.min_size or 0) - 1e-6
        return found[wanted]

    def report(self, found: Candidates, classes: Sequence[str], size: Size) -> Detections:
        found, _ = self._resized(found)
        turned = self.turned or self.search.angles is not None
        return Detections(
            found.bounding_boxes(size),
            found.scores,
            np.array(classes)[found.labels],
            angles=wrapped(found.turns) if turned else None,
            corners=turned_corners(found.boxes, found.turns) if turned else None,
            figures=found.masks,
            voters=found.voters,
            poses=found.poses,
            parts=found.parts,
            classes=tuple(classes),
        )
