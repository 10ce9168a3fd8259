"""Template matching by normalised correlation."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.core.workers import parallel_map
from partwise.imaging.filters import as_grey, box_sums, integral_image
from partwise.imaging.octaves import Octaves
from partwise.imaging.regions import boxes_of
from partwise.methods.shapes.appearance import Appearance, preferring_colour
from partwise.methods.shapes.matches import Matches, check_request, check_scales, searched_planes
from partwise.methods.shapes.template_picture import TemplatePicture
from partwise.search.suppression import suppress
from partwise.search.voting import strongest

_SCALE_STEP = 1.04  # between the sizes at which the template is tried
_USUAL_THRESHOLD = 0.7
_MOST_IOU = 0.3  # of two matches
_FLAT = 1e-2  # variance, in grey levels


class Correlator:
    """Correlates templates with one picture, whose spectra and integral images it keeps."""

    def __init__(self, grey: Floats) -> None:
        from scipy import fft

        self._centred = grey - grey.mean()
        self._shape = tuple(fft.next_fast_len(side, real=True) for side in grey.shape)
        self._spectrum = fft.rfft2(self._centred, self._shape)

    @cached_property
    def _integrals(self) -> list[Doubles]:
        return [integral_image(self._centred.astype(np.float64) ** power) for power in (1, 2)]

    @cached_property
    def _power_spectra(self) -> list[Any]:
        from scipy import fft

        return [
            fft.rfft2(self._centred.astype(np.float64) ** power, self._shape) for power in (1, 2)
        ]

    def _slide(self, spectra: Sequence[Any], weights: Floats | Doubles) -> list[Any]:
        """The weighted sum at every place where the weights fit, in each of some pictures."""
        from scipy import fft

        rows, columns = np.subtract(self._centred.shape, weights.shape) + 1
        turned = fft.rfft2(weights, self._shape).conj()
        return [fft.irfft2(each * turned, self._shape)[:rows, :columns] for each in spectra]

    def __call__(self, template: Floats, weights: Floats | None = None) -> Floats:
        """``sum w (f - mean f)(t - mean t) / (|f - mean f| |t - mean t|)``, by the top left corner.

        Means and norms have the same ``weights``. It is 0 where the picture is flat.
        """
        if weights is None:
            weights = np.ones_like(template)
            sums, squares = (box_sums(integral, *template.shape) for integral in self._integrals)
        else:
            sums, squares = self._slide(self._power_spectra, weights.astype(np.float64))
        area = float(weights.sum()) + 1e-12
        centred = template - np.float32((weights * template).sum() / area)
        scatter = squares - sums**2 / area
        scatter[scatter <= _FLAT * area] = np.inf
        (products,) = self._slide([self._spectrum], weights * centred)
        norms = np.sqrt(scatter * (np.sum(weights * centred**2) + 1e-12))
        return (products / norms).clip(-1, 1).astype(np.float32)


class ToneMatcher:
    """A template, prepared once, for `match_template`."""

    def __init__(self, template: ImageLike, scales: tuple[float, float] = (0.75, 1.35)) -> None:
        check_scales(scales)
        self._template = picture = TemplatePicture(template)
        require(
            picture.pattern[picture.mask].var() > _FLAT,
            "The template is flat, so it correlates with nothing.",
        )
        self._layers = Octaves(np.array([picture.pattern, picture.mask], np.float32))
        self._appearance = Appearance(picture, picture.mask, np.divide(picture.size, 2))
        # Whole powers of the step, so that the template's own size is among them if it is in range.
        first, last = (math.log(scale, _SCALE_STEP) for scale in scales)
        powers = _SCALE_STEP ** np.arange(math.floor(first), math.ceil(last) + 1.0)
        self._scales = np.unique(powers.clip(*scales)).tolist()

    def match(
        self,
        image: ImageLike,
        *,
        threshold: float = _USUAL_THRESHOLD,
        max_matches: int | None = None,
        region: Sequence[float] | None = None,
        jobs: int | None = None,
    ) -> Matches:
        check_request(threshold, max_matches)
        template = self._template
        planes, corner = searched_planes(image, region)
        _, height, width = planes.shape
        correlate = Correlator(as_grey(planes))

        def peaks_at(scale: float) -> Doubles:
            columns, rows = (round(side * scale) for side in template.size)
            if min(rows, columns) < 2 or rows > height or columns > width:
                return np.empty((0, 4))
            pattern, weights = self._layers.crop((0, 0, *template.size), rows, columns)
            scores = correlate(pattern, None if template.mask.all() else weights)
            scores = np.pad(
                np.abs(scores) if template.is_silhouette else scores, 1, constant_values=-1
            )
            peaks, heights = strongest(scores[None], threshold)
            corners = (peaks[:, :2] - 0.5).clip(0, np.subtract(scores.shape[::-1], 3))
            middles = corners + np.divide((columns, rows), 2)
            return np.column_stack([middles, np.full(len(peaks), scale), heights])

        found = np.concatenate(list(parallel_map(peaks_at, self._scales, jobs)))
        (extent,) = boxes_of(template.mask.astype(np.int32)) - np.tile(template.size, 2) / 2
        boxes = np.tile(found[:, :2], 2) + found[:, 2:3] * extent
        x, y, scales, scores = found[suppress(boxes, found[:, 3], iou=_MOST_IOU)].T
        upright = np.zeros(len(scores))
        _, colour_gaps = self._appearance.compare(
            planes, np.column_stack([x, y, upright, np.log(scales)])
        )
        scores = preferring_colour(scores, colour_gaps, _USUAL_THRESHOLD)
        matches = Matches(np.column_stack([x, y]), upright, scales, scores, template.size)
        return matches._best(threshold, max_matches, corner)


def match_template(
    template: ImageLike,
    image: ImageLike,
    *,
    scales: tuple[float, float] = (0.75, 1.35),
    threshold: float = _USUAL_THRESHOLD,
    max_matches: int | None = None,
    region: Sequence[float] | None = None,
    jobs: int | None = None,
) -> Matches:
    """Find upright copies of the template's grey values. Scores are normalised correlations.

    Transparent pixels of the template do not count. A match of another colour scores less.

    Parameters
    ----------
    template, image : path, PIL image or array
    scales : (float, float), default (0.75, 1.35)
        The range of sizes, as factors of the template's.
    threshold : float, default 0.7
        The lowest score to report.
    max_matches : int, optional
        Keep only so many of the best. Default: all that reach the threshold.
    region : (x0, y0, x1, y1), optional
        Search this part of the picture alone.
    jobs : int, optional
        Threads. Default: the cores available to the process.

    Returns
    -------
    Matches

    References
    ----------
    Lewis, "Fast Normalized Cross-Correlation", Vision Interface 1995.

    Examples
    --------
    >>> photo = np.random.default_rng(0).random((60, 80))
    >>> pw.match_template(photo[10:30, 20:50], photo)[0].points.round()
    array([[35., 20.]])
    """
    matcher = ToneMatcher(template, scales)
    return matcher.match(
        image, threshold=threshold, max_matches=max_matches, region=region, jobs=jobs
    )
