"""Figures of an Implicit Shape Model: its words, and its way from votes to outlines."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from partwise.core.arrays import Doubles, Ints
from partwise.core.boxes import sides
from partwise.core.dataset import ImageLike
from partwise.imaging.filters import blur
from partwise.imaging.octaves import Octaves
from partwise.methods.ism.hypotheses import BIN_BLUR
from partwise.methods.ism.ism_detector import ImplicitShapeModel
from partwise.methods.ism.occurrences import in_planes
from partwise.methods.ism.shape_model import ClassShape, ShapeModel
from partwise.methods.ism.verification import Verification
from partwise.plot.annotate import annotate, as_rgb
from partwise.plot.panels import panels

_WORDS_SHOWN = 7
_DOTS = "#F0E442"  # yellow


def _draw_occurrences(axes: Axes, shape: ClassShape, word: int | None) -> None:
    """The mean mask alone, or dimmed under a word's occurrences."""
    occurrences = shape.occurrences
    white = 1 if word is None else 2
    axes.imshow(shape.mean_mask, "gray", vmin=0, vmax=white, extent=(-0.5, 0.5, 0.5, -0.5))
    sites = occurrences.sites[occurrences.words == word]
    if len(sites):
        x, y = -occurrences.relative[sites].T
        axes.scatter(x, y, 7, _DOTS, alpha=0.6, linewidths=0)
        inset = axes.inset_axes((0.72, 0.72, 0.28, 0.28), xticks=[], yticks=[])
        inset.imshow(occurrences.patches[sites].mean(axis=0), "Blues_r", vmin=0, vmax=255)
    aspect = math.exp(-shape.log_aspect)
    axes.set(xlim=(-0.65, 0.65), ylim=(0.65, -0.65), aspect=aspect, facecolor="black")


def weightiest_words(shape: ClassShape) -> Ints:
    weights = shape.occurrences.word_weights
    seen = np.bincount(shape.occurrences.words, minlength=len(weights))
    return np.argsort(-weights * np.sqrt(seen), kind="stable")


def draw_words(detector: ImplicitShapeModel) -> Figure:
    """For each class, its mean mask, and where its weightiest words occur, with their own mask."""
    titles, contents = [], []
    for name, shape in zip(detector.classes_, detector.model_.classes, strict=True):
        words = np.resize(weightiest_words(shape), _WORDS_SHOWN).tolist()
        titles += [f"{name}: mean mask", *(f"word {word}" for word in words)]
        contents += [(shape, word) for word in (None, *words)]
    tallest = min(shape.log_aspect for shape in detector.model_.classes)
    figure, grid = panels(titles, 4, 2.4, float(np.clip(2.4 * math.exp(-tallest), 1.2, 3)) + 0.3)
    for axes, (shape, word) in zip(grid, contents, strict=True):
        _draw_occurrences(axes, shape, word)
    return figure


def _draw_votes(axes: Axes, model: ShapeModel, picture: Octaves, label: int, box: Doubles) -> None:
    space = model.vote(*model.match(picture, model.classes[label].min_side), label)
    plane = max(round(in_planes(sides(box) / space.side)), 0)
    (bins,) = space.accumulate(picture.size, plane, plane)
    votes = blur(bins, BIN_BLUR)[1:-1, 1:-1]
    height, width = np.multiply(votes.shape, space.bin_size(plane))
    axes.imshow(votes, "inferno", extent=(0, width, height, 0), interpolation="bicubic")


def draw_recognition(detector: ImplicitShapeModel, image: ImageLike) -> Figure:
    """The best hypothesis from its voters to its figure, and all detections."""
    picture = Octaves.of(image)
    titles = ["Features that voted", "Votes at its scale", "p(figure)", "p(ground)"]
    height = float(np.clip(3.6 * picture.height / picture.width, 1, 6)) + 0.35
    figure, grid = panels([*titles, "Confidence", "All detections"], 3, 3.6, height)
    voters, votes, *figure_and_ground, confidence, detections = grid
    for axes in (voters, confidence):
        axes.imshow(as_rgb(image).convert("L"), "gray", vmin=0, vmax=255)
    detections.imshow(annotate(image, detector.detect(image), detector.classes_))
    found = detector.detect(image, threshold=0)
    if len(found) and found.voters is not None and found.figures is not None:
        label = detector.classes_.index(found.labels[0])
        x, y, _, shares = found.voters[0].T
        voters.scatter(x, y, 4 + 1500 * shares, _DOTS, alpha=0.7, linewidths=0)
        _draw_votes(votes, detector.model_, picture, label, found.boxes[0])
        projection = Verification(detector.model_).project(picture, label, found.boxes[0])
        x0, y0, x1, y1 = projection.frame
        for axes, mass in zip(figure_and_ground, projection.masses, strict=True):
            axes.imshow(mass, "gray", extent=(x0, x1, y1, y0))
        confidence.imshow(found.figures[0].confidence(), "inferno", alpha=0.7, vmin=0, vmax=1)
    for axes in grid:
        axes.set(xlim=(0, picture.width), ylim=(picture.height, 0), aspect=1, facecolor="black")
    return figure
