"""A template as it was given. Its transparent pixels may show anything."""

from functools import cached_property

import numpy as np

from partwise.core.arrays import Bools, Floats
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.features.edges import find_edges
from partwise.imaging.decode import colour_and_opacity
from partwise.imaging.filters import as_grey

CONTRAST = 0.04  # that an edge needs: of the template's range of brightness, a pixel
_LEAST_RANGE = 100.0  # grey levels, by which the edges inside a plain shape are judged
_INNER_EDGES = 0.5  # over those of the silhouette, from which they alone tell the shape
_RIM = 3  # pixels around a silhouette, which show that it ends


class TemplatePicture:
    """``pattern`` is the grey picture to look for, and ``mask`` says where it holds.

    A plain shape on a transparent ground ``is_silhouette``: it may be lighter or darker than its
    surroundings.
    """

    def __init__(self, template: ImageLike) -> None:
        self.planes, opacity = colour_and_opacity(template)
        self.pattern: Floats = as_grey(self.planes)
        self.size = self.pattern.shape[1], self.pattern.shape[0]
        self.opaque: Bools = np.ones(self.pattern.shape, bool)
        self.is_silhouette = False
        if opacity is not None:
            self._leave_out_transparency(opacity / opacity.max())

    def _leave_out_transparency(self, opacity: Floats) -> None:
        from scipy import ndimage

        self.opaque = opacity > 0.5
        require(np.count_nonzero(self.opaque) > 4, "The template is transparent nearly all over.")
        solid = opacity > 0.9
        nearest = ndimage.distance_transform_edt(
            ~solid, return_distances=False, return_indices=True
        )
        self.planes = self.planes[:, *nearest]
        self.pattern = as_grey(self.planes)
        span = max(float(np.ptp(self.pattern)), _LEAST_RANGE)
        inner = find_edges(self.pattern, contrast=CONTRAST, span=span).lookup[self.opaque] >= 0
        silhouette = find_edges(np.pad(opacity, _RIM), contrast=CONTRAST).rows
        self.is_silhouette = bool(np.count_nonzero(inner) < _INNER_EDGES * len(silhouette))
        if self.is_silhouette:
            ground = 255 * (self.pattern[self.opaque].mean() < 128)
            self.pattern = (ground + opacity * (self.pattern - ground)).astype(np.float32)

    @cached_property
    def mask(self) -> Bools:
        if not self.is_silhouette:
            return self.opaque
        from scipy import ndimage

        return np.asarray(ndimage.distance_transform_edt(~self.opaque) <= _RIM)
