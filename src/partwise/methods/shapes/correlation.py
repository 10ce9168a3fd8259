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

_SCALE_STEP = 1.04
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

        References
        ----------
        Lewis, "Fast Normalized Cross-Correlation", Vision Interface 1995.
        """
        from scipy import fft

        centred = template - template.mean()
        spread_ = (
            box_sums(self._squares, *template.shape)
            - box_sums(self._sums, *template.shape) ** 2 / template.size
        )
        products = fft.irfft2(self._spectrum * fft.rfft2(centred, self._shape).conj(), self._shape)
        norms = np.sqrt(
            np.where(spread_ > _FLAT * template.size, spread_, np.inf)
            * (np.sum(centred**2) + 1e-12)
        )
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
    """Find upright copies of the template's grey values. Scores are normalised correlations."""
    check_request(scales, threshold, max_matches)
    pattern, grey = as_grey(as_image(template)), as_grey(as_image(image))
    require(pattern.var() > _FLAT, "The template is flat, so it correlates with nothing.")
    octaves, correlate, (height, width) = Octaves(pattern[None]), Correlator(grey), pattern.shape

    def look(scale: float) -> Doubles:
        rows, columns = round(height * scale), round(width * scale)
        if min(rows, columns) < 2 or rows > grey.shape[0] or columns > grey.shape[1]:
            return np.empty((0, 4))
        scores = np.pad(
            correlate(octaves.crop((0, 0, width, height), rows, columns)[0]), 1, constant_values=-1
        )
        peaks, heights = strongest(scores[None], threshold)
        corners = (peaks[:, :2] - 0.5).clip(0, np.subtract(scores.shape[::-1], 3))
        return np.column_stack(
            [corners + np.divide((columns, rows), 2), np.full(len(peaks), scale), heights]
        )

    # Whole powers of the step, so that the template's own size is among them if it is in range.
    first, last = (math.log(scale, _SCALE_STEP) for scale in scales)
    tried = np.unique(
        np.clip(_SCALE_STEP ** np.arange(math.floor(first), math.ceil(last) + 1.0), *scales)
    )
    found = np.concatenate(list(parallel_map(look, tried.tolist(), jobs)))
    matches = Matches(found[:, :2], np.zeros(len(found)), found[:, 2], found[:, 3], (width, height))
    return matches.distinct(np.array([-width, -height, width, height]) / 2, max_iou=0.3)[
        :max_matches
    ]
