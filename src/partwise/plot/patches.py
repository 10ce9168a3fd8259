"""Figures of the detectors on grey windows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from partwise.core.arrays import Doubles
from partwise.methods.schneiderman_kanade.schneiderman_kanade_detector import (
    BANDS,
    SIDE,
    attributes,
)
from partwise.plot.panels import panels
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.haar import corners_of
from partwise.scanners.patches.patch_detector import PatchDetector
from partwise.scanners.patches.patch_view import PatchView

_FIRST_FEATURES = 10  # that are drawn one by one
_COLUMNS = 6
_ADDED_FEATURES = 200  # later ones only correct these, and look like noise


def expected_window(cascade: Cascade) -> Doubles:
    """Each early, upright feature's pattern, added in the direction that raises the score."""
    picture = np.zeros(cascade.size[::-1])
    values = cascade.leaves.astype(float)
    starts = np.repeat(np.append(0, cascade.tree_ends[:-1]), np.diff(cascade.tree_ends, prepend=0))
    for node in reversed(range(len(values))):
        below = values[starts[node] + cascade.children[node]].mean(axis=1)
        values[node] = np.where(cascade.children[node], below, values[node])
        pattern = np.zeros_like(picture)
        for (x, y, width, height), weight in zip(
            cascade.rectangles[node], cascade.weights[node], strict=True
        ):
            pattern[y : y + height, x : x + width] += weight * (not cascade.tilted[node])
        picture += (values[node, 1] - values[node, 0]) * pattern * (node < _ADDED_FEATURES)
    return picture


def draw_cascades(model: PatchDetector) -> Figure:
    """For each window: what the features add up to, the first of them, and the stages' sizes."""
    names = [
        "early features added",
        *(f"feature {k + 1}" for k in range(_FIRST_FEATURES)),
        "trees a stage",
    ]
    titles = [
        f"{model.classes_[view.label]}:\n{name}" if name is names[0] else name
        for view in model.views_
        for name in names
    ]
    figure, grid = panels(titles, _COLUMNS, 1.9, 2.2)
    for number, view in enumerate(model.views_):
        cascade = view.cascade
        *pictures, stages = grid[number * len(names) :][: len(names)]
        expected = expected_window(cascade)
        for node, axes in enumerate(pictures, -1):
            axes.imshow(expected, "gray", extent=(0, *cascade.size, 0), interpolation="bicubic")
            if 0 <= node < len(cascade.rectangles):
                _draw_feature(axes, cascade, node)
        counts = np.diff(cascade.stage_ends, prepend=0)
        stages.bar(np.arange(len(counts)) + 1, counts, color="#0072B2")
        stages.set(xticks=[1, len(counts)], yticks=[0, counts.max()])
    return figure


def _draw_feature(axes: Axes, cascade: Cascade, node: int) -> None:
    """White counts for the feature and black against it. An LBP feature is its nine blocks."""
    rectangles, weights = cascade.rectangles[node], cascade.weights[node]
    if len(cascade.subsets):
        steps = np.pad(np.indices((3, 3)).reshape(2, -1).T, ((0, 0), (0, 2)))
        rectangles = rectangles[0] + steps * np.roll(rectangles[0], 2)
        weights = np.where(np.arange(9) == 4, -1, 1)
    corners = np.stack(corners_of(rectangles, bool(cascade.tilted[node])), axis=-1)[:, [0, 1, 3, 2]]
    for ring, weight in zip(corners, weights, strict=True):
        if weight:
            axes.add_patch(
                Polygon(ring, facecolor="white" if weight > 0 else "black", edgecolor="#E69F00")
            )


def _sheet(model: PatchDetector, pictures_of: Any, colours: str = "gray") -> Figure:
    named = [
        (f"{model.classes_[view.label]}:\n{title}" if number == 0 else title, picture)
        for view in model.views_
        for number, (title, picture) in enumerate(pictures_of(view, view.classifier))
    ]
    figure, grid = panels([title for title, _ in named], _COLUMNS, 1.7, 2)
    for axes, (_, picture) in zip(grid, named, strict=True):
        axes.imshow(picture, colours)
    return figure


def draw_prototypes(model: PatchDetector) -> Figure:
    """The clusters' means: the object's first, then those of its look-alikes."""

    def pictures(view: PatchView, prototypes: Any) -> list[tuple[str, Doubles]]:
        means = (prototypes.means @ prototypes.basis.T).reshape(-1, *view.cascade.size[::-1])
        return [(f"prototype {number}", mean) for number, mean in enumerate(means, 1)]

    return _sheet(model, pictures)


def draw_networks(model: PatchDetector) -> Figure:
    """The first network's hidden units, added up by the kind of their receptive field."""

    def pictures(view: PatchView, committee: Any) -> list[tuple[str, Doubles]]:
        network = committee.networks[0]
        shape = view.cascade.size[::-1]
        units = (network.hidden * network.output[:, 0]).T.reshape(26, -1, *shape)
        kinds = {"quarters": units[:4], "small squares": units[4:20], "stripes": units[20:]}
        strongest = np.argsort(-np.abs(units).sum(axis=(2, 3)), axis=None)[: 2 * _COLUMNS - 3]
        return [(name, kind.sum(axis=(0, 1))) for name, kind in kinds.items()] + [
            (f"unit {number + 1}", units.reshape(-1, *shape)[number]) for number in strongest
        ]

    return _sheet(model, pictures)


def draw_tables(model: PatchDetector) -> Figure:
    """For each subband, how much the tables that read each coefficient can change the score."""

    def pictures(_: PatchView, tables: Any) -> list[tuple[str, Doubles]]:
        members = np.concatenate(attributes())
        spreads = np.repeat(tables.ratios.std(axis=1), members.shape[1])
        readers = np.maximum(np.bincount(members.ravel()), 1)
        influence = np.bincount(members.ravel(), spreads) / readers
        ends = np.cumsum([BANDS[0] ** 2, *np.repeat(np.square(BANDS), 2)])
        bands = np.split(influence, ends)[1:-1]
        titles = [
            f"{way} edges,\n{SIDE // side} px" for side in BANDS for way in ("level", "upright")
        ]
        return [
            (title, band.reshape(round(len(band) ** 0.5), -1))
            for title, band in zip(titles, bands, strict=True)
        ]

    return _sheet(model, pictures, "magma")
