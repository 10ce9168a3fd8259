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
_LEAST_SIDE = 4  # of a window, in steps
_LEAST_AREA = 0.012  # of the picture
_LONGEST = 4.0  # aspect ratio
_SIZE_STEP = 1.27  # between neighbouring sides
_STRIDE = 0.22  # of a side, at the most
_KNOTS = 9  # of each cue's broken line
_RIGHT_IOU = 0.6  # from which a window shows an object
_WRONG_IOU = 0.4  # below which it does not
# The first three cues all compare a window with its surround, so together they count about once.
_CUE_WEIGHTS = np.array([0.4, 0.4, 0.4, 1])
_MAX_IOU = 0.45  # between two proposals
_SIZE_PRIOR = 0.5  # there are far more small windows than large ones, but not more small objects


@functools.lru_cache(16)
def candidate_windows(columns: int, rows: int) -> Ints:
    """Of all sizes and shapes, in steps, each shifted by about a sixth of its size."""

    def spans(length: int) -> list[Ints]:
        count = int(np.log(length / min(_LEAST_SIDE, length)) / np.log(_SIZE_STEP)) + 1
        sizes = np.unique(np.round(length / _SIZE_STEP ** np.arange(count)).astype(int))
        by_size: list[Ints] = []
        for size in sizes:
            starts = np.linspace(
                0, length - size, int((length - size) / max(_STRIDE * size, 1)) + 2
            )
            by_size.append(
                np.unique(starts.round().astype(np.int64))[:, None] + np.array([0, size])
            )
        return by_size

    windows = [np.array([[0, 0, columns, rows]])]
    for across in spans(columns):
        for along in spans(rows):
            width, height = int(np.ptp(across[0])), int(np.ptp(along[0]))
            share = width * height / (columns * rows)
            if _LEAST_AREA <= share < 1 and 1 / _LONGEST <= width / height <= _LONGEST:
                x, y = np.repeat(across, len(along), axis=0), np.tile(along, (len(across), 1))
                windows.append(np.column_stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]]))
    return np.concatenate(windows)


def _measure_windows(image: ImageLike) -> tuple[Doubles, Doubles]:
    """Every candidate in the picture's pixels, and its cues."""
    picture = Octaves.of(image)
    planes = working_picture(picture)
    grid = planes.shape[2] // STEP, planes.shape[1] // STEP
    windows = candidate_windows(*grid)
    cues = measure(planes, windows) if np.ptp(planes) > 0.5 else np.empty((0, len(NAMES)))
    return windows[: len(cues)] * np.tile(np.divide(picture.size, grid), 2), cues


def _examples(sample: Sample) -> tuple[Doubles, Doubles, float]:
    """The cues on a sample's objects, those of like windows elsewhere, and the share of hits."""
    boxes, cues = _measure_windows(sample.image)
    overlaps = iou(sample.boxes, boxes)
    nearest = overlaps.max(axis=0, initial=0)
    shapes = np.round(boxes[:, 2:] - boxes[:, :2]) @ [1, 1e6]
    rng = np.random.default_rng(0)
    on, off = [cues[:0]], [cues[:0]]
    for with_object in overlaps[~sample.ignore]:
        best = np.argsort(-with_object)[:4]
        best = best[with_object[best] >= _RIGHT_IOU]
        alike = np.flatnonzero((nearest < _WRONG_IOU) & np.isin(shapes, shapes[best]))
        if len(alike):
            on.append(cues[best])
            off.append(cues[rng.choice(alike, 10 * len(best))])
    return np.concatenate(on), np.concatenate(off), float(np.mean(nearest >= 0.5))


def _density(values: Doubles, knots: Doubles) -> Doubles:
    tents = [np.interp(values, knots, row).sum() for row in np.eye(_KNOTS)]
    return np.array(tents) / len(values) + 0.005


@dataclass(frozen=True, eq=False)
class Objectness:
    """Naive Bayes over four cues: ``logit p(object | window) = prior + sum_k log ratio_k(cue_k)``.

    The cues are a window's saliency, its contrast in colour and its density of edges, each against
    its surround, and how few superpixels straddle its border. Each ratio of likelihoods is a
    broken line through ``(knots[k], ratios[k])``, and the prior grows with the root of the area.

    Attributes
    ----------
    knots, ratios : (4, 9) floats
    prior : float

    References
    ----------
    Alexe, Deselaers and Ferrari, "Measuring the Objectness of Image Windows", PAMI 34(11), 2012.

    Examples
    --------
    >>> len(pw.Objectness.shipped().propose("photo.png", 5))
    5
    """

    knots: Doubles
    ratios: Doubles
    prior: float

    @classmethod
    def fit(cls, dataset: Iterable[Sample], *, jobs: int | None = None) -> Self:
        """Count how the cues fall on objects, and on other windows of the same sizes.

        Parameters
        ----------
        dataset : iterable of Sample
        jobs : int, optional
            Threads. Default: the cores available to the process.

        Returns
        -------
        Objectness

        Examples
        --------
        >>> pw.Objectness.fit(pw.read_dataset("train.json")[:3]).ratios.shape
        (4, 9)
        """
        examples = parallel_map(_examples, readable(dataset), jobs, "Measuring")
        ons, offs, shares = zip(*examples, strict=True)
        on, off = np.concatenate(ons), np.concatenate(offs)
        require(
            len(on), "No labelled object is large enough, and has room around it, to learn from."
        )
        low, high = np.percentile(np.vstack([on, off[::10]]), [1, 99], axis=0)
        knots = np.linspace(low, high, _KNOTS).T
        ratios = np.log(
            np.divide(list(map(_density, on.T, knots)), list(map(_density, off.T, knots)))
        )
        share = float(np.clip(np.median(shares), 1e-4, 0.5))
        return cls(knots, _CUE_WEIGHTS[:, None] * ratios, float(np.log(share / (1 - share))))

    @classmethod
    @functools.cache
    def shipped(cls) -> Self:
        """Learned from horses, cars and bicycles, pasted into other scenes.

        Returns
        -------
        Objectness

        Examples
        --------
        >>> len(pw.Objectness.shipped().propose("photo.png", 5))
        5
        """
        weights = json.loads(resources.files(__package__).joinpath("weights.json").read_bytes())
        return cls(np.array(weights["knots"]), np.array(weights["ratios"]), weights["prior"])

    def propose(self, image: ImageLike, count: int = _PROPOSALS) -> Detections:
        """The likeliest windows, of which no two overlap by an IoU over 0.45.

        Parameters
        ----------
        image : path, PIL image or array
        count : int, default 100
            The most to return.

        Returns
        -------
        Detections
            Best first.

        Examples
        --------
        >>> len(pw.Objectness.shipped().propose("photo.png", 5))
        5
        """
        require(count >= 1, f"count is {count}, but it must be at least 1.")
        boxes, cues = _measure_windows(image)
        logits = np.sum(list(map(np.interp, cues.T, self.knots, self.ratios)), axis=0) + self.prior
        logits += _SIZE_PRIOR * np.log(areas(boxes) / (0.1 * areas(boxes).max(initial=1)))
        order = np.argsort(-logits, kind="stable")[: 60 * count]
        winners, _ = assign_to_winners(boxes[order], _MAX_IOU, 1, limit=count)
        kept = order[winners == np.arange(len(order))]
        return Detections(boxes[kept], sigmoid(logits[kept]), np.full(len(kept), "object"))


def propose(image: ImageLike, count: int = _PROPOSALS) -> Detections:
    """Windows that are likely to hold an object of any class. It needs no training.

    Parameters
    ----------
    image : path, PIL image or array
    count : int, default 100
        The most to return.

    Returns
    -------
    Detections
        Best first.

    Examples
    --------
    >>> len(pw.propose("photo.png", 5))
    5
    """
    return Objectness.shipped().propose(image, count)
