"""Figures of an Implicit Shape Model: its words, and its way from votes to outlines."""

import math

import numpy as np
from matplotlib.figure import Figure

from partwise.core.boxes import sides
from partwise.core.dataset import ImageLike
from partwise.imaging.filters import blur
from partwise.imaging.octaves import Octaves
from partwise.methods.ism.detector import ImplicitShapeModel
from partwise.methods.ism.geometry import in_planes
from partwise.plot.annotate import annotate, as_rgb
from partwise.plot.panels import panels

_WORDS_SHOWN = 7


def draw_words(detector: ImplicitShapeModel) -> Figure:
    """For each class, its mean mask, and where its weightiest words occur, with their own mask."""
    rows = []
    for own in detector.model_.classes:
        seen = np.bincount(own.occurrences.words, minlength=len(detector.model_.codebook))
        rows.append(
            np.resize(
                np.argsort(-own.occurrences.word_weights * np.sqrt(seen), kind="stable"),
                _WORDS_SHOWN,
            )
        )
    titles = [
        title
        for name, words in zip(detector.classes_, rows, strict=True)
        for title in (f"{name}: mean mask", *(f"word {word}" for word in words))
    ]
    tallest = min(own.log_aspect for own in detector.model_.classes)
    figure, grid = panels(titles, 4, 2.4, float(np.clip(2.4 * math.exp(-tallest), 1.2, 3)) + 0.3)
    places = iter(grid)
    for own, words in zip(detector.model_.classes, rows, strict=True):
        occurrences = own.occurrences
        for word in (-1, *words):
            axes = next(places)
            axes.imshow(
                own.mean_mask,
                "gray",
                vmin=0,
                vmax=1 if word < 0 else 2,
                extent=(-0.5, 0.5, 0.5, -0.5),
            )
            sites = occurrences.sites[occurrences.words == word]
            if len(sites):
                x, y = -occurrences.relative[sites].T
                axes.scatter(x, y, 7, "#F0E442", alpha=0.6, linewidths=0)
                inset = axes.inset_axes((0.72, 0.72, 0.28, 0.28), xticks=[], yticks=[])
                inset.imshow(occurrences.patches[sites].mean(axis=0), "Blues_r", vmin=0, vmax=255)
            axes.set(
                xlim=(-0.65, 0.65),
                ylim=(0.65, -0.65),
                aspect=math.exp(-own.log_aspect),
                facecolor="black",
            )
    return figure


def draw_recognition(detector: ImplicitShapeModel, image: ImageLike) -> Figure:
    """The best hypothesis from its voters to its figure, and all detections."""
    model, picture = detector.model_, Octaves.of(image)
    titles = [
        "Features that voted",
        "Votes at its scale",
        "p(figure)",
        "p(ground)",
        "Confidence",
        "All detections",
    ]
    figure, grid = panels(
        titles, 3, 3.6, float(np.clip(3.6 * picture.height / picture.width, 1, 6)) + 0.35
    )
    found, grey = detector.detect(image, threshold=0), as_rgb(image).convert("L")
    for axes in (grid[0], grid[4]):
        axes.imshow(grey, "gray", vmin=0, vmax=255)
    grid[5].imshow(annotate(image, detector.detect(image), detector.classes_))
    if len(found) and found.voters is not None and found.figures is not None:
        label, box = detector.classes_.index(found.labels[0]), found.boxes[0]
        x, y, _, shares = found.voters[0].T
        grid[0].scatter(x, y, 4 + 1500 * shares, "#F0E442", alpha=0.7, linewidths=0)
        election = model.election(*model.match(picture, model.classes[label].min_side), label)
        plane = max(round(in_planes(sides(box) / election.side)), 0)
        votes = blur(election.accumulate((picture.width, picture.height), (plane, plane))[0], 0.8)[
            1:-1, 1:-1
        ]
        height, width = np.multiply(votes.shape, election.bin_size(plane))
        grid[1].imshow(votes, "inferno", extent=(0, width, height, 0), interpolation="bicubic")
        projection = model.project(picture, label, box)
        x0, y0, x1, y1 = projection.frame
        for axes, mass in zip(grid[2:4], projection.masses, strict=True):
            axes.imshow(mass, "gray", extent=(x0, x1, y1, y0))
        grid[4].imshow(found.figures[0].confidence(), "inferno", alpha=0.7, vmin=0, vmax=1)
    for axes in grid:
        axes.set(xlim=(0, picture.width), ylim=(picture.height, 0), aspect=1, facecolor="black")
    return figure
