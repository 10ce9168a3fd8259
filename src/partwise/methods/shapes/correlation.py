"""Template matching by normalised correlation."""

import math

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.core.workers import parallel_map
from partwise.imaging.decode import as_image
from partwise.imaging.filters import as_grey, box_sums, integral_image
from partwise.imaging.octaves import Octaves
from partwise.methods.shapes.matches import Matches, check_request
from partwise.search.voting import strongest

_SCALE_STEP = 1.04  # between the sizes at which the template is tried
_FLAT = 1e-2  # variance, in grey levels


class Correlator:
    """Correlates templates with one picture, whose spectrum and integral images it keeps."""

    def __init__(self, grey: Floats) -> None:
        from scipy import fft

        centred = grey - grey.mean()
        self._shape = tuple(fft.next_fast_len(side, real=True) for side in grey.shape)
        self._spectrum = fft.rfft2(centred, self._shape)
        self._sums = integral_image(centred)
        self._squares = integral_image(np.square(centred, dtype=np.float64))

    def __call__(self, template: Floats) -> Floats:
        """``sum (f - mean f)(t - mean t) / (|f - mean f| |t - mean t|)``, by the top left corner.

        It is 0 where the picture is flat.
        """
        from scipy import fft

        centred = template - template.mean()
        sums = box_sums(self._sums, *template.shape)
        scatter = box_sums(self._squares, *template.shape) - sums**2 / template.size
        scatter[scatter <= _FLAT * template.size] = np.inf
        products = fft.irfft2(self._spectrum * fft.rfft2(centred, self._shape).conj(), self._shape)
        norms = np.sqrt(scatter * (np.sum(centred**2) + 1e-12))
        return (products[: norms.shape[0], : norms.shape[1]] / norms).clip(-1, 1).astype(np.float32)


def match_template(
    template: ImageLike,
    image: ImageLike,
    *,
    scales: tuple[float, float] = (0.75, 1.35),
    threshold: float = 0.7,
    max_matches: int | None = None,
    jobs: int | None = None,
) -> Matches:
    """Find upright copies of the template's grey values. Scores are normalised correlations.

    Parameters
    ----------
    template, image : path, PIL image or array
    scales : (float, float), default (0.75, 1.35)
        The range of sizes, as factors of the template's.
    threshold : float, default 0.7
        The lowest score to report.
    max_matches : int, optional
        Keep only so many of the best. Default: all that reach the threshold.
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
    check_request(scales, threshold, max_matches)
    pattern, grey = as_grey(as_image(template)), as_grey(as_image(image))
    require(pattern.var() > _FLAT, "The template is flat, so it correlates with nothing.")
    octaves = Octaves(pattern[None])
    correlate = Correlator(grey)
    height, width = pattern.shape

    def peaks_at(scale: float) -> Doubles:
        rows, columns = round(height * scale), round(width * scale)
        if min(rows, columns) < 2 or rows > grey.shape[0] or columns > grey.shape[1]:
            return np.empty((0, 4))
        resized = octaves.crop((0, 0, width, height), rows, columns)[0]
        scores = np.pad(correlate(resized), 1, constant_values=-1)
        peaks, heights = strongest(scores[None], threshold)
        corners = (peaks[:, :2] - 0.5).clip(0, np.subtract(scores.shape[::-1], 3))
        middles = corners + np.divide((columns, rows), 2)
        return np.column_stack([middles, np.full(len(peaks), scale), heights])

    # Whole powers of the step, so that the template's own size is among them if it is in range.
    first, last = (math.log(scale, _SCALE_STEP) for scale in scales)
    powers = _SCALE_STEP ** np.arange(math.floor(first), math.ceil(last) + 1.0)
    tried = np.unique(powers.clip(*scales))
    found = np.concatenate(list(parallel_map(peaks_at, tried.tolist(), jobs)))
    matches = Matches(found[:, :2], np.zeros(len(found)), found[:, 2], found[:, 3], (width, height))
    box = np.array([-width, -height, width, height]) / 2
    return matches[matches._distinct_rows(box, max_iou=0.3)[:max_matches]]
