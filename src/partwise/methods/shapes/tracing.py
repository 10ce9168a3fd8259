"""All that a search needs to know of a template's shape."""

from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.errors import require
from partwise.imaging.octaves import Octaves
from partwise.methods.shapes.appearance import Appearance
from partwise.methods.shapes.judging import Footprint
from partwise.methods.shapes.outline import Outline
from partwise.methods.shapes.symmetry import Symmetry, find_symmetry
from partwise.methods.shapes.template_picture import CONTRAST, TemplatePicture
from partwise.methods.shapes.views_of_edges import EdgeSource, ZoomedEdges

COARSE_RADIUS = 26  # of the shape at the most, in the pixels in which it is voted for
_FINE_RADII = 18, 100  # the least and the most, in those in which it is verified
_MOST_ZOOM = 2.0
_VOTING_POINTS = 64
_FINE_POINTS = 320
_MIN_POINTS = 12
_MARGIN = 10  # working pixels around the template
_CLOSED_GAP = 2  # pixels on each side of an edge, over which its gaps are closed
_LEAST_FILLED = 2.5  # times the area of the edges, from which they enclose an inside
_SURROUNDINGS = 0.15  # of the radius, which show the tone that the shape stands out from


class TracedShape(NamedTuple):
    """Outlines lie about the template's point ``middle``. The fine one was traced at ``zoom``.

    ``breadth`` is the shape's extent across its length, in the template's pixels.
    """

    fine: Outline
    coarse: Outline
    middle: Doubles
    zoom: float
    breadth: float
    symmetry: Symmetry
    footprint: Footprint
    appearance: Appearance


def working_zoom(radius: float) -> float:
    """At which a shape of this radius is verified."""
    return min(float(np.clip(radius, *_FINE_RADII)) / radius, _MOST_ZOOM)


def trace(template: TemplatePicture) -> TracedShape:
    source = EdgeSource.of(template.pattern)._replace(noise=0.0)
    rows = _rows(template, _edges(source, min(4 * _FINE_RADII[1] / max(template.size), 1)))
    middle = (rows[:, :2].min(axis=0) + rows[:, :2].max(axis=0)) / 2
    radius = float(np.linalg.norm(rows[:, :2] - middle, axis=1).max())
    zoom = working_zoom(radius)
    level = _edges(source, zoom)
    rows = _rows(template, level)
    coarse_zoom = min(COARSE_RADIUS / radius, zoom)
    coarse_rows = _rows(template, _edges(source, coarse_zoom), required=False)
    if len(coarse_rows) < _MIN_POINTS:
        coarse_rows = rows
    shift = np.array([*middle, 0, 0], np.float32)
    fine = Outline.of(rows - shift, _FINE_POINTS, zoom)
    coarse = Outline.of(coarse_rows - shift, _VOTING_POINTS, coarse_zoom)
    middle = middle.astype(np.float64)
    footprint = _footprint(rows, level, middle)
    breadth = np.ptp(rows[:, :2] @ np.linalg.eigh(np.cov(rows[:, :2].T))[1][:, 0])
    width, height = template.size
    left, top = (round(-side / zoom) for side in level.corner)
    (to_inside,) = Octaves(footprint.to_inside[None]).resize(1 / zoom, height, width, left, top)
    appearance = Appearance(template, to_inside <= _SURROUNDINGS * radius * zoom, middle)
    symmetry = find_symmetry(fine, level, middle)
    fine = fine.loosened() if symmetry.is_round else fine
    return TracedShape(fine, coarse, middle, zoom, float(breadth), symmetry, footprint, appearance)


def _edges(source: EdgeSource, zoom: float) -> ZoomedEdges:
    """With a margin of repeated pixels, so that a tight crop keeps its outermost edges."""
    margin = _MARGIN / zoom
    box = -margin, -margin, source.picture.width + margin, source.picture.height + margin
    return source.edges(box, zoom, contrast=CONTRAST)


def _rows(template: TemplatePicture, level: ZoomedEdges, required: bool = True) -> Floats:
    """The edges that lie in the template's mask, in its pixels."""
    rows = level.edges.rows.copy()
    rows[:, :2] = (rows[:, :2] + level.corner) / level.zoom
    rows = rows[((rows[:, :2] >= 0) & (rows[:, :2] < template.size)).all(axis=1)]
    rows = rows[template.mask[rows[:, 1].astype(int), rows[:, 0].astype(int)]]
    require(
        len(rows) >= _MIN_POINTS or not required,
        "The template has next to no edges. It needs a shape that stands out from its background, "
        "with a few pixels of margin.",
    )
    return rows


def _footprint(rows: Floats, level: ZoomedEdges, middle: Doubles) -> Footprint:
    from scipy import ndimage

    columns, lines = (rows[:, :2] * level.zoom - level.corner).astype(int).T
    is_edge = np.zeros(level.edges.lookup.shape, bool)
    is_edge[lines, columns] = True
    to_edges = ndimage.distance_transform_edt(~is_edge)
    to_inside = ndimage.distance_transform_edt(~_inside(is_edge, to_edges))
    frame = np.array([*(middle * level.zoom - level.corner), level.zoom])
    return Footprint(to_edges.astype(np.float32), to_inside.astype(np.float32), frame)


def _inside(is_edge: Bools, to_edges: Doubles) -> Bools:
    """What the edges enclose or, if they are open, their convex hull."""
    from scipy import ndimage

    thick = to_edges <= _CLOSED_GAP
    filled = ndimage.binary_fill_holes(thick)
    inside = is_edge | (ndimage.distance_transform_edt(filled) > _CLOSED_GAP)
    if np.count_nonzero(inside) > _LEAST_FILLED * np.count_nonzero(is_edge):
        return np.asarray(inside)
    from skimage.morphology import convex_hull_image

    return np.asarray(convex_hull_image(is_edge))
