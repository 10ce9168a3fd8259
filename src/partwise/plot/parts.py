"""Figures of the models that have parts."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from partwise.core.arrays import Ints
from partwise.methods.components.assembly import ABSENT
from partwise.methods.components.components_detector import ComponentDetector
from partwise.methods.dpm.dpm_detector import DeformablePartModel
from partwise.methods.dpm.stars import PartLayer, Star
from partwise.methods.pictorial.pictorial_detector import PictorialStructure
from partwise.plot.glyphs import draw_frame, draw_glyphs, draw_strokes, edge_weights
from partwise.plot.panels import panels
from partwise.stages.outline.mean_masks import MeanMasks

_PART_COLOUR = "#56B4E9"
_NOTICEABLE_COST = 0.03  # of a move, at which its ellipse is drawn


def draw_stars(model: DeformablePartModel) -> Figure:
    """A row for each component: root, parts, how far each part may move, and the masks."""
    shown = range(0, len(model.stars_), 2 if model.mirror and model.space_.can_mirror else 1)
    layers = ("parts", "parts of the parts")[: model.depth - 1]
    names = ("root", *layers, f"moves that cost under {_NOTICEABLE_COST}", "masks")
    columns = model.depth + 1 + bool(model.masks_)
    titles = [
        f"{model.classes_[model.stars_[number].root.label]}: {name}"
        for number in shown
        for name in names[:columns]
    ]
    figure, grid = panels(titles, columns, 2.9, 2.7)
    extractor = model.space_.extractor
    for row, number in enumerate(shown):
        star = model.stars_[number]
        root, *others = grid[row * columns :][:columns]
        draw_glyphs(root, star.own_root.weights, extractor, star.root.box)
        corners = np.zeros((1, 2), int)
        for depth, (layer, axes) in enumerate(zip(star.layers, others, strict=False), 1):
            corners = (2 * corners[:, None] + layer.anchors).reshape(-1, 2)
            _draw_layer(axes, layer, corners, np.multiply(star.root.shape, 2**depth), extractor)
        moves, *masks = others[len(layers) :]
        _draw_moves(moves, star)
        for axes in masks:
            _draw_masks(axes, star, model.masks_[number])
        for axes in (moves, *masks):
            _frame_parts(axes, star.anchors, star.size, np.multiply(star.root.shape, 2))
    return figure


def _draw_layer(axes: Axes, layer: PartLayer, corners: Ints, shape: Ints, extractor: Any) -> None:
    strengths, directions = edge_weights(layer.filters, extractor)
    canvas = np.zeros((*shape, len(directions)), np.float32)
    for (x, y), strength in zip(corners, strengths, strict=True):
        place = canvas[y : y + layer.size, x : x + layer.size]
        np.maximum(place, strength, out=place)
    draw_strokes(axes, canvas, directions, 0.9)
    _frame_parts(axes, corners, layer.size, shape)


def _frame_parts(axes: Axes, corners: Ints, size: int, shape: Ints) -> None:
    axes.set(xlim=(0, shape[1]), ylim=(shape[0], 0), aspect=1, facecolor="black")
    for corner in corners:
        _frame(axes, np.concatenate([corner, corner + size]))


_frame = partial(draw_frame, color=_PART_COLOUR, lw=0.7)


def _draw_moves(axes: Axes, star: Star) -> None:
    squares = np.maximum(star.costs[:, ::2], 1e-6)
    slopes = star.costs[:, 1::2]
    middles = star.anchors + star.size / 2 - (slopes / (2 * squares)).clip(-star.reach, star.reach)
    radii = np.minimum(np.sqrt(_NOTICEABLE_COST / squares), star.reach)
    for middle, radius in zip(middles, radii, strict=True):
        axes.add_patch(Ellipse(middle, *2 * radius, color="#E69F00", alpha=0.6))


def _draw_masks(axes: Axes, star: Star, masks: MeanMasks) -> None:
    frame, probability = masks.project(star.root.box, star.part_boxes(np.zeros_like(star.anchors)))
    axes.imshow(probability, "gray", vmin=0, vmax=1, extent=tuple(2 * frame[[0, 2, 3, 1]]))


def draw_structures(model: PictorialStructure) -> Figure:
    """For each class, its points with their springs, and what the filters look for."""
    topics = "springs", "filters of some points"
    titles = [f"{name}: {topic}" for name in model.classes_ for topic in topics]
    figure, grid = panels(titles, 2, 4.2, 4.2)
    for landmarks, springs, filters in zip(model.landmarks_, grid[::2], grid[1::2], strict=True):
        structure = landmarks.structures[-1]
        means, parents = structure.means, structure.parents
        for child in np.flatnonzero(parents >= 0):
            springs.plot(*means[[child, parents[child]]].T, color=_PART_COLOUR)
        springs.plot(*means.T, "o", color="black", markersize=3)
        _frame(springs, np.concatenate([-landmarks.extent, landmarks.extent]) / 2)
        springs.set(aspect=1)
        springs.invert_yaxis()
        strengths, directions = edge_weights(structure.filters, model.space_.extractor)
        side = strengths.shape[1]
        # Points are drawn farther apart than they lie, and only where they leave each other room.
        corners = np.round(2 * (means - means.min(axis=0))).astype(int)
        canvas = np.zeros((*(corners.max(axis=0)[::-1] + side), len(directions)), np.float32)
        for (x, y), strength in zip(corners, strengths, strict=True):
            if not canvas[y : y + side, x : x + side].any():
                canvas[y : y + side, x : x + side] = strength
                _frame(filters, np.array([x, y, x + side, y + side]))
        draw_strokes(filters, canvas, directions, 0.9)
    return figure


def draw_components(model: ComponentDetector) -> Figure:
    """For each class, the components in their places, and what each score adds."""
    names = model.part_names_ + ["whole"] * model.whole
    titles = [f"{label}: {name}" for label in model.classes_ for name in (*names, "combination")]
    figure, grid = panels(titles, len(names) + 1, 2.1, 3.2)
    scores = np.linspace(ABSENT - 0.3, 1, 50)
    for label, combiner in enumerate(model.combiners_):
        *row, curves = grid[label * (len(names) + 1) :][: len(names) + 1]
        for axes, template in zip(row, model.templates_[label * len(names) :], strict=False):
            draw_glyphs(axes, template.weights, model.space_.extractor, template.box)
            x0, y0, x1, y1 = np.add(template.box, [-1, -1, 1, 1])
            axes.set(xlim=(x0, x1), ylim=(y1, y0))
        lines = curves.plot(scores, combiner.contributions(scores))
        for text in curves.legend(lines, names, fontsize=7).get_texts():
            text.set_parse_math(False)
        curves.set(xticks=[-1, 0, 1], xlabel="score of a component", ylabel="what it adds")
    return figure
