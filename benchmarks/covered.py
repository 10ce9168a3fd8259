"""Pedestrians with their heads or legs hidden."""

from pathlib import Path

import numpy as np
from PIL import Image

import partwise as pw

HIDDEN = {"head": (0, 0.3), "legs": (0.55, 1)}  # of the height


def cover(dataset: pw.Dataset, backgrounds: Path, part: str) -> pw.Dataset:
    """Lay a piece of a background picture over that part of every person."""
    rng, sources, samples = np.random.default_rng(0), sorted(backgrounds.glob("*.jpg")), []
    for sample in dataset:
        picture = Image.open(sample.path).convert("RGB")
        for x0, y0, x1, y1 in sample.boxes.astype(int).tolist():
            top, bottom = (round(y0 + share * (y1 - y0)) for share in HIDDEN[part])
            source = Image.open(sources[rng.integers(len(sources))]).resize(picture.size)
            picture.paste(source.crop((x0, top, x1, bottom)), (x0, top))
        samples.append(pw.Sample(picture, sample.boxes, sample.labels, ignore=sample.ignore))
    return pw.Dataset(samples)


def recall_at(precision: float, test, found) -> float:
    (curve,) = pw.score_detections(test, found).curves.values()
    return curve.recall[curve.precision >= precision].max(initial=0)
