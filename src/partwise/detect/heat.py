"""Heat maps for detectors that score few places."""

from collections.abc import Sequence

import numpy as np

from partwise.core.arrays import Floats
from partwise.core.boxes import Size, around, centres, sizes
from partwise.detect.candidates import Candidates
from partwise.detect.scoring import ClassRule

FAINTEST = 0.002  # the lowest probability that is drawn
_SPOT = 0.2  # of a box's width and height


def spot_map(candidates: Candidates, rules: Sequence[ClassRule], size: Size) -> Floats:
    """A spot of each candidate's probability at its centre."""
    heat = np.zeros(size[::-1], np.float32)
    spots = around(centres(candidates.boxes), np.maximum(_SPOT * sizes(candidates.boxes), 1))
    pixels = spots.round().astype(int).clip(0).tolist()
    for (x0, y0, x1, y1), score, label in zip(
        pixels, candidates.scores, candidates.labels, strict=True
    ):
        np.maximum(heat[y0:y1, x0:x1], rules[label].probability(score), out=heat[y0:y1, x0:x1])
    return heat
