"""The UIUC car set (Agarwal, Awan and Roth) and its scoring rule."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import interval
from PIL import Image

import partwise as pw
from partwise.core.boxes import around, centres, rotation, sizes
from partwise.evaluate.curves import Curve


def training_set(data: Path) -> pw.Dataset:
    folder = data / "uiuc_cars/TrainImages"
    cars = [pw.Sample(path, [[0, 0, 100, 40]], "car") for path in sorted(folder.glob("pos-*"))]
    return pw.Dataset(cars + [pw.Sample(path) for path in sorted(folder.glob("neg-*"))])


def scenes(data: Path, many_scales: bool) -> pw.Dataset:
    ending, samples = "_Scale" if many_scales else "", []
    for line in (data / f"uiuc_cars/trueLocations{ending}.txt").read_text().splitlines():
        if line.strip():
            entries = [
                [*map(int, entry.split(",")), 100][:3] for entry in re.findall(r"\((.*?)\)", line)
            ]
            boxes = [[x, y, x + width, y + 0.4 * width] for y, x, width in entries]
            path = data / f"uiuc_cars/TestImages{ending}/test-{line.split(':')[0]}.pgm"
            samples.append(pw.Sample(path, boxes, "car"))
    return pw.Dataset(samples)


def covered(data: Path, share: float) -> pw.Dataset:
    """The one-scale scenes, with the left or right of each car under a piece of a background."""
    rng = np.random.default_rng(0)
    backgrounds = sorted((data / "backgrounds").glob("*.jpg"))
    samples = []
    for sample in scenes(data, many_scales=False):
        picture, width = Image.open(sample.path).convert("L"), round(100 * share)
        for x0, y0, x1, _ in sample.boxes.astype(int).tolist():
            source = Image.open(backgrounds[rng.integers(len(backgrounds))]).convert("L")
            left, top = rng.integers(np.subtract(source.size, (100, 40)).clip(1)).tolist()
            picture.paste(
                source.crop((left, top, left + width, top + 40)),
                (x0 if rng.random() < 0.5 else x1 - width, y0),
            )
        samples.append(pw.Sample(picture, sample.boxes, "car"))
    return pw.Dataset(samples)


def judge(truth: np.ndarray, boxes: np.ndarray, many_scales: bool) -> np.ndarray:
    """1 for each box, best first, that is the first within a car's ellipse; otherwise 0."""
    verdicts, free = np.zeros(len(boxes), int), np.ones(len(truth), bool)
    widths = sizes(truth)[:, 0]
    for index, box in enumerate(boxes):
        distance = (((centres(box) - centres(truth)) / (widths[:, None] * [0.25, 0.1])) ** 2).sum(
            axis=1
        )
        distance += many_scales * ((sizes(box)[0] - widths) / (0.25 * widths)) ** 2
        if len(near := np.flatnonzero(free & (distance <= 1))):
            verdicts[index], free[near[distance[near].argmin()]] = 1, False
    return verdicts


def curve(test: Sequence[pw.Sample], found: Sequence[pw.Detections], many_scales: bool) -> Curve:
    verdicts = [
        judge(sample.boxes, detections.boxes, many_scales)
        for sample, detections in zip(test, found, strict=True)
    ]
    scores = np.concatenate([detections.scores for detections in found])
    cars = sum(len(sample.boxes) for sample in test)
    return Curve.from_verdicts(scores, np.concatenate(verdicts), cars, len(test))


def equal_error(
    test: Sequence[pw.Sample], found: Sequence[pw.Detections], many_scales: bool
) -> str:
    def figure(draw: Sequence[int]) -> float:
        return curve(
            [test[i] for i in draw], [found[i][:8] for i in draw], many_scales
        ).recall_at_equal_error()

    whole = curve(test, found, many_scales).recall_at_equal_error()
    return f"{whole:.3f} {interval(figure, len(test), 100)}"


def turned_back(found: pw.Detections, degrees: float, before: tuple, after: tuple) -> pw.Detections:
    """Map detections in a picture that was turned, on a larger canvas, to the original."""
    middles = (found.corners.mean(axis=1) - np.divide(after, 2)) @ rotation(degrees) + np.divide(
        before, 2
    )
    extents = np.linalg.norm(np.diff(found.corners[:, :3], axis=1), axis=2)
    return pw.Detections(
        around(middles, extents), found.scores, found.labels, found.angles - degrees
    )
