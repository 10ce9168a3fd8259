"""Counts, angles, areas and tracks, with the default detector.

PARTWISE_MODELS and PARTWISE_SETS work as for field.py.
"""

import functools
import math
from pathlib import Path

import numpy as np
from accuracy import split
from common import race, run
from field import MODELS, SETS, trained
from PIL import Image

import partwise as pw
from partwise.core.boxes import centres, corners, rotation
from partwise.evaluate.matching import rank


def kept(name: str, train) -> pw.Detector:
    path = MODELS / f"votes-{name}.pw"
    if not path.exists():
        pw.VotingDetector().fit(train, jobs=1).save(path)
    return pw.load(path)


def as_dots(samples):
    return [
        pw.Sample(sample.image, labels=sample.labels, dots=centres(sample.boxes))
        for sample in samples
    ]


def turned_at_random(samples, seed: int):
    """Each picture on a grey ground that holds all of it, with its boxes turned along."""
    rng, turned = np.random.default_rng(seed), []
    for sample in samples:
        degrees = rng.uniform(0, 360)
        upright = Image.open(sample.path).convert("RGB")
        picture = upright.rotate(degrees, Image.BICUBIC, expand=True, fillcolor="grey")
        points = (corners(sample.boxes) - np.divide(upright.size, 2)) @ rotation(degrees).T
        points += np.divide(picture.size, 2)
        turned.append(pw.Sample(picture, labels=sample.labels, corners=points))
    return turned


def _counted(model, test) -> str:
    model.stages_ = ()
    mean = pw.evaluate_detector(model, test, jobs=1).mean
    return f"{mean.count_error:.3f} / {mean.count_bias:+.3f}; F1 {mean.f1:.3f}"


def counts(data: Path):
    for name in (name for name in ("nuclei", "parked_planes") if name in SETS):
        model, _ = trained(data, name, "votes")
        yield f"{name}: count error / bias", _counted(model, split(data, name)[1])


def marrow_dots(data: Path):
    train, test = (pw.read_dataset(data / f"marrow_cells/{part}.csv") for part in ("train", "test"))
    yield "marrow_cells, dots: count error / bias", _counted(kept("marrow", train), test)


def nuclei_dots(data: Path):
    train, test = split(data, "nuclei")
    yield "nuclei, dots: count error / bias", _counted(kept("nuclei-dots", as_dots(train)), test)


def angles(data: Path):
    for name in (name for name in ("cars", "bicycles") if name in SETS):
        train, test = map(turned_at_random, split(data, name), (0, 1))
        mean = pw.evaluate_detector(kept(f"{name}-turned", train), test, jobs=1).mean
        row = f"{mean.ap50:.3f} / {mean.ap:.3f}; {mean.angle_error:.1f} degrees"
        yield f"{name}, turned: AP50 / AP; median error of the angle", row


def areas(data: Path):
    model, _ = trained(data, "nuclei", "votes")
    errors = []
    for sample in split(data, "nuclei")[1]:
        found = model.detect(sample.image, jobs=1)
        hits, claimed = rank(found, sample).first_claims()
        true_areas = [sample.outlines[row]().sum() for row in claimed]
        errors += list(pw.measure(sample.image, found)["area"][hits] / true_areas - 1)
    row = f"{np.median(np.abs(errors)):.1%} / {np.median(errors):+.1%}"
    yield "nuclei: median error / bias of a found one's area", row


def cost(data: Path):
    """Each picture of nuclei stands for ten frames, in which its objects drift."""
    model, _ = trained(data, "nuclei", "votes")
    pictures = [np.array(Image.open(sample.path)) for sample in split(data, "nuclei")[1][::5]]
    found = [model.detect(picture) for picture in pictures]
    videos = [[each.moved((step, 0), (math.inf,) * 2) for step in range(10)] for each in found]
    detecting, measuring, tracking = race(
        lambda: list(map(functools.partial(model.detect, jobs=1), pictures)),
        lambda: list(map(pw.measure, pictures, found)),
        lambda: list(map(pw.track, videos)),
        rounds=3,
    )
    shares = f"{measuring / detecting:.1%} / {tracking / 10 / detecting:.1%}"
    yield "nuclei: measuring / tracking, as a share of the detection's time", shares


if __name__ == "__main__":
    run(__doc__, [counts, marrow_dots, nuclei_dots, angles, areas, cost])
