"""The part of a picture that is searched."""

from collections.abc import Sequence

import numpy as np

from partwise.core.boxes import Size, areas, clip, corners, turned_corners
from partwise.core.dataset import ImageLike, name_of
from partwise.core.errors import PictureError, require
from partwise.detect.candidates import Candidates
from partwise.imaging.decode import open_planes
from partwise.imaging.octaves import Octaves
from partwise.search.turned_overlap import turned_intersections

_LEAST_INSIDE = 0.6  # the share of a turned box that must lie in the picture


def searched_part(
    image: ImageLike, region: Sequence[float] | None
) -> tuple[Octaves, tuple[int, int], Size]:
    """The part to search, its top left corner, and the size of the whole picture."""
    planes = open_planes(image)
    size = planes.values.shape[2], planes.values.shape[1]
    if region is None:
        return Octaves(planes), (0, 0), size
    require(
        np.shape(region) == (4,) and np.isfinite(region).all(),
        f"region is {region}, not x0, y0, x1, y1.",
    )
    numbers = " ".join(f"{edge:g}" for edge in region)
    require(
        region[0] < region[2] and region[1] < region[3],
        f"The region {numbers} is empty. Give its left, top, right and bottom, not its size.",
    )
    require(max(region) > 1, f"The region is {numbers}, but it is counted in pixels, not shares.")
    x0, y0, x1, y1 = clip(np.round(region), size).astype(int).tolist()
    if x0 == x1 or y0 == y1:
        raise PictureError(
            f"{name_of(image)}: the region {numbers} holds nothing of its "
            f"{size[0]}x{size[1]} pixels."
        )
    return Octaves(planes.part(x0, y0, x1, y1)), (x0, y0), size


def mostly_inside(found: Candidates, size: Size) -> Candidates:
    """A turned picture has corners of no content, whose edges look like objects."""
    picture = corners(np.array([[0.0, 0, *size]]))
    rows, _, inside = turned_intersections(turned_corners(found.boxes, found.turns), picture)
    return found[np.sort(rows[inside >= _LEAST_INSIDE * areas(found.boxes[rows])])]
