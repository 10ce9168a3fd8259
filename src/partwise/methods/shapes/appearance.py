"""How much the inside of a match looks like the template's, in its tones and in its colour."""

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.imaging.filters import as_grey
from partwise.methods.shapes.alignment import placed
from partwise.methods.shapes.template_picture import TemplatePicture

_PROBES = 400  # pixels of the template that are compared, about
_OPPONENTS = np.array([[1, -1, 0], [0.5, 0.5, -1]], np.float32)  # red to green, yellow to blue
_LEAST_CHROMA = 12.0  # grey levels, from which a template has a colour
_COLOUR_COST = 0.4  # of its lead over the usual threshold, for a match of quite another colour


class Appearance:
    """Probes of a template, about its point ``middle``. They lie in ``area``."""

    def __init__(self, template: TemplatePicture, area: Bools, middle: Doubles) -> None:
        rows, columns = np.nonzero(area & template.mask)
        chosen = np.random.default_rng(0).permutation(len(rows))[:_PROBES]
        rows, columns = rows[chosen], columns[chosen]
        self._points = np.column_stack([columns, rows]) + 0.5 - middle
        self._tones = _standardised(template.pattern[rows, columns])
        self._opaque = template.opaque[rows, columns]
        self._chroma = None
        if len(template.planes) == 3:
            chroma = _OPPONENTS @ template.planes[:, rows, columns][:, self._opaque]
            self._chroma = chroma if np.hypot(*chroma).mean() > _LEAST_CHROMA else None

    def compare(self, planes: Floats, poses: Doubles) -> tuple[Doubles, Doubles]:
        """For each pose: the correlation of the tones, and how far off its colour is, in 0..1."""
        points = placed(self._points, poses)
        rows = points.imag.astype(int).clip(0, planes.shape[1] - 1)
        columns = points.real.astype(int).clip(0, planes.shape[2] - 1)
        values = planes[:, rows, columns]
        correlations = (_standardised(as_grey(values)) @ self._tones).astype(float)
        if self._chroma is None or len(planes) != 3:
            return correlations, np.zeros(len(poses))
        found = np.tensordot(_OPPONENTS, values[..., self._opaque], 1)
        gaps = np.hypot(*(found - self._chroma[:, None])).mean(axis=1)
        return correlations, np.minimum(gaps / np.hypot(*self._chroma).mean(), 1)


def preferring_colour(scores: Doubles, colour_gaps: Doubles, usual_threshold: float) -> Doubles:
    """Another colour lowers a match's rank, but never makes it fail."""
    return scores - _COLOUR_COST * colour_gaps * np.maximum(scores - usual_threshold, 0)


def _standardised(values: Floats) -> Floats:
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-3)
