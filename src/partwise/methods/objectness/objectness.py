"""Proposals: windows ranked by the chance that they hold an object."""

import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from typing import Self

import numpy as np

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import areas, iou
from partwise.core.dataset import ImageLike, Sample
from partwise.core.detections import Detections
from partwise.core.errors import require
from partwise.core.workers import parallel_map
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import readable
from partwise.learn.regression import sigmoid
from partwise.methods.objectness.cues import NAMES, STEP, measure, working_picture
from partwise.search.suppression import assign_to_winners

_PROPOSALS = 100  # a picture, unless the user asks for another number
_LEAST_SIDE, _LEAST_AREA, _LONGEST = 4, 0.012, 4.0  # steps; of the picture; aspect ratio
_SIZE_STEP, _STRIDE = 1.27, 0.22
_KNOTS = 9
_RIGHT_IOU, _WRONG_IOU = 0.6, 0.4
# The first three cues all compare a window with its surround, so together they count about once.
_SAY = np.array([0.4, 0.4, 0.4, 1])
_MAX_IOU = 0.45
_SIZE_PRIOR = 0.5  # there are far more small windows than large ones, but not more small objects


@functools.lru_cache(16)
def candidate_windows(columns: int, rows: int) -> Ints:
    """Of all sizes and shapes, in steps, each shifted by about a sixth of its size."""

    def spans(length: int) -> list[Ints]:
        count = int(np.log(length / min(_LEAST_SIDE, length)) / np.log(_SIZE_STEP)) + 1
        sizes = np.unique(np.round(length / _SIZE_STEP ** np.arange(count)).astype(int))
        starts = (
            np.linspace(0, length - own, int((length - own) / max(_STRIDE * own, 1)) + 2)
            for own in sizes
        )
        return [
            np.unique(own.round().astype(np.int64))[:, None] + [0, size]
            for own, size in zip(starts, sizes, strict=True)
        ]

    windows = [np.array([[0, 0, columns, rows]])]
    for across in spans(columns):
        for along in spans(rows):
            width, height = int(np.ptp(across[0])), int(np.ptp(along[0]))
            if (
                _LEAST_AREA <= width * height / (columns * rows) < 1
                and 1 / _LONGEST <= width / height <= _LONGEST
            ):
                x, y = np.repeat(across, len(along), axis=0), np.tile(along, (len(across), 1))
                windows.append(np.column_stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]]))
    return np.concatenate(windows)


def _look(image: ImageLike) -> tuple[Doubles, Doubles]:
    """Every candidate in the picture's pixels, and its cues."""
    picture = Octaves.of(image)
    planes = working_picture(picture)
    grid = planes.shape[2] // STEP, planes.shape[1] // STEP
    windows = candidate_windows(*grid)
    cues = measure(planes, windows) if np.ptp(planes) > 0.5 else np.empty((0, len(NAMES)))
    return windows[: len(cues)] * np.tile(np.divide((picture.width, picture.height), grid), 2), cues


@dataclass(frozen=True, eq=False)
class Objectness:
    """Naive Bayes over four cues: ``logit p(object | window) = prior + sum_k log ratio_k(cue_k)``.

    The cues are a window's saliency, its contrast in colour and its density of edges, each against
    its surround, and how few superpixels straddle its border. Each ratio of likelihoods is a
    broken line through ``(knots[k], ratios[k])``, and the prior grows with the root of the area.

    References
    ----------
    Alexe, Deselaers and Ferrari, "Measuring the Objectness of Image Windows", PAMI 34(11), 2012.
    """

    knots: Doubles
    ratios: Doubles
    prior: float

    @classmethod
    def fit(cls, dataset: Iterable[Sample], *, jobs: int | None = None) -> Self:
        """Count how the cues fall on objects, and on other windows of the same sizes."""

        def count(sample: Sample) -> tuple[Doubles, Doubles, float]:
            boxes, cues = _look(sample.image)
            overlaps, rng = iou(sample.boxes, boxes), np.random.default_rng(0)
            shapes = np.round(boxes[:, 2:] - boxes[:, :2]) @ [1, 1e6]
            wrong, on, off = overlaps.max(axis=0, initial=0) < _WRONG_IOU, [cues[:0]], [cues[:0]]
            for own in overlaps[~sample.ignore]:
                best = np.argsort(-own)[:4]
                best = best[own[best] >= _RIGHT_IOU]
                alike = np.flatnonzero(wrong & np.isin(shapes, shapes[best]))
                if len(alike):
                    on.append(cues[best])
                    off.append(cues[rng.choice(alike, 10 * len(best))])
            return (
                np.concatenate(on),
                np.concatenate(off),
                float(np.mean(overlaps.max(axis=0, initial=0) >= 0.5)),
            )

        ons, offs, shares = zip(
            *parallel_map(count, readable(dataset), jobs, "Measuring"), strict=True
        )
        on, off = np.concatenate(ons), np.concatenate(offs)
        require(
            len(on), "No labelled object is large enough, and has room around it, to learn from."
        )
        low, high = np.percentile(np.vstack([on, off[::10]]), [1, 99], axis=0)
        knots = np.linspace(low, high, _KNOTS).T

        def density(values: Doubles, own: Doubles) -> Doubles:
            tents = [np.interp(values, own, row).sum() for row in np.eye(_KNOTS)]
            return np.array(tents) / len(values) + 0.005

        ratios = [
            np.log(density(a, own) / density(b, own))
            for a, b, own in zip(on.T, off.T, knots, strict=True)
        ]
        share = float(np.clip(np.median(shares), 1e-4, 0.5))
        return cls(knots, _SAY[:, None] * ratios, float(np.log(share / (1 - share))))

    @classmethod
    @functools.cache
    def shipped(cls) -> Self:
        """Learned from horses, cars and bicycles, pasted into other scenes."""
        weights = json.loads(resources.files(__package__).joinpath("weights.json").read_bytes())
        return cls(np.array(weights["knots"]), np.array(weights["ratios"]), weights["prior"])

    def propose(self, image: ImageLike, count: int = _PROPOSALS) -> Detections:
        """The likeliest windows, of which no two overlap by an IoU over 0.45."""
        require(count >= 1, f"count is {count}, but it must be at least 1.")
        boxes, cues = _look(image)
        logits = np.sum(list(map(np.interp, cues.T, self.knots, self.ratios)), axis=0) + self.prior
        logits += _SIZE_PRIOR * np.log(areas(boxes) / (0.1 * areas(boxes).max(initial=1)))
        order = np.argsort(-logits, kind="stable")[: 60 * count]
        winners, _ = assign_to_winners(boxes[order], _MAX_IOU, 1, limit=count)
        kept = order[winners == np.arange(len(order))]
        return Detections(boxes[kept], sigmoid(logits[kept]), np.full(len(kept), "object"))


def propose(image: ImageLike, count: int = _PROPOSALS) -> Detections:
    """Windows that are likely to hold an object of any class, best first. It needs no training."""
    return Objectness.shipped().propose(image, count)
