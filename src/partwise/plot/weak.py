"""Figures of the constellation model, subwindow search and learned layout."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from partwise.core.arrays import Floats
from partwise.core.boxes import around
from partwise.features.descriptors import NormalisedPatch
from partwise.features.hog31 import HOG31
from partwise.methods.constellation.constellation_detector import ConstellationModel
from partwise.methods.subwindow.subwindow_detector import SubwindowDetector
from partwise.plot.glyphs import draw_frame, draw_strokes, edge_weights
from partwise.plot.panels import Sheet, panels
from partwise.stages.layout.relations import RELATIONS
from partwise.stages.layout.wrapper import LearnedLayout

_WORDS_SHOWN = 5


def _draw_descriptor(axes: Any, descriptor: Floats, extractor: Any) -> None:
    """Edges for blocks of HOG cells, grey values for patches, and bars for anything else."""
    if isinstance(getattr(extractor, "grid", None), HOG31):
        cells = descriptor.reshape(extractor.side, extractor.side, -1)
        draw_strokes(axes, *edge_weights(cells, extractor.grid))
    elif isinstance(getattr(extractor, "descriptor", None), NormalisedPatch):
        axes.imshow(descriptor.reshape(extractor.descriptor.side, -1), "gray")
    else:
        axes.bar(range(len(descriptor)), descriptor, 1)


def draw_constellation(detector: ConstellationModel) -> Figure:
    """The parts in their mean places with ellipses of one sigma, and their appearance."""
    model = detector.model_
    figure = Sheet(9.5, 4.2)
    left, right = figure.subfigures(1, 2, squeeze=False)[0]
    shape = left.add_subplot(xticks=[], yticks=[], aspect=1)
    shape.set_title(
        f"{detector.classes_[0]}: shape, relative to part 1", parse_math=False, fontsize=10
    )
    covariance = np.pad(model.shape.covariance, (3, 0))
    appearances = model.means @ np.linalg.pinv(detector.describer_.projection)
    for part, (x, y, log_size) in enumerate(model.shape.places):
        colour = f"C{part}"
        draw_frame(shape, around(np.array([x, y]), np.exp([log_size, log_size])), color=colour)
        values, vectors = np.linalg.eigh(covariance[3 * part :, 3 * part :][:2, :2])
        angle = np.degrees(np.arctan2(vectors[1, 0], vectors[0, 0]))
        shape.add_patch(
            Ellipse((x, y), *2 * np.sqrt(values.clip(0)), angle=angle, color=colour, alpha=0.4)
        )
        shape.text(x, y, str(part + 1), ha="center", va="center")
        axes = right.add_subplot(-(-detector.parts // 3), 3, part + 1, xticks=[], yticks=[])
        axes.set_title(f"{part + 1}: seen {model.presence[part]:.0%}", color=colour, fontsize=10)
        _draw_descriptor(axes, appearances[part], detector.describer_.extractor)
    shape.autoscale_view()
    shape.invert_yaxis()
    return figure


def draw_subwindows(model: SubwindowDetector) -> Figure:
    """Some weighty words, and what each adds in each cell of a box: red for, blue against."""
    vocabulary = model.searchers_[0].vocabulary
    descriptors = vocabulary.codebook.words @ np.linalg.pinv(vocabulary.codebook.projection)
    titles, shown = [], []
    for name, searcher in zip(model.classes_, model.searchers_, strict=True):
        weights = searcher.folded[:-1, :, 0]
        words = np.resize(np.argsort(-weights.max(axis=1)), _WORDS_SHOWN)
        titles += [f"{name}: word {word}" for word in words]
        titles += ["its weight in the box"] * _WORDS_SHOWN
        shown.append((descriptors[words], weights[words]))
    figure, grid = panels(titles, _WORDS_SHOWN, 2, 2.1)
    places = iter(grid)
    for word_descriptors, weights in shown:
        for descriptor in word_descriptors:
            _draw_descriptor(next(places), descriptor, vocabulary.extractor)
        limit = np.abs(weights).max() + 1e-12
        for cells in weights.reshape(-1, vocabulary.side, vocabulary.side):
            next(places).imshow(cells, "RdBu_r", vmin=-limit, vmax=limit)
    return figure


def draw_layout(model: LearnedLayout) -> Figure:
    """For each class, what one of its boxes gains from each kind of neighbour, in log odds."""
    names, count = model.classes_, len(model.classes_)
    figure, grid = panels(
        [f"a box of {name} gains, if it is ... a box of" for name in names], 1, 8, 1.6 + 0.3 * count
    )
    for axes, weights in zip(grid, model.weights_, strict=True):
        axes.imshow(weights, "RdBu_r", vmin=-6, vmax=6, aspect="auto")
        axes.set_xticks(range(len(RELATIONS)), RELATIONS, rotation=30, ha="right", fontsize=8)
        axes.set_yticks(range(count), names, parse_math=False, fontsize=8)
        for (row, column), weight in np.ndenumerate(weights):
            colour = "white" if abs(weight) > 4 else "black"
            axes.text(
                column, row, f"{weight:.1f}", ha="center", va="center", fontsize=8, color=colour
            )
    return figure
