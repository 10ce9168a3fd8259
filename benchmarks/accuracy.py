"""Reproduce every accuracy figure, with default settings and 95% bootstrap intervals."""

import functools
import warnings
from pathlib import Path

import numpy as np
import uiuc
from common import COCO_SETS, run, with_intervals
from PIL import Image

import partwise as pw
from partwise.evaluate.detection import score_detections


def split(data: Path, name: str) -> tuple[pw.Dataset, pw.Dataset]:
    return pw.read_dataset(data / name / "train.json"), pw.read_dataset(data / name / "test.json")


def detect(model, test: pw.Dataset, **options) -> list[pw.Detections]:
    return list(model.detect_all([sample.image for sample in test], threshold=0, **options))


def report(title: str, model, test: pw.Dataset):
    found = detect(model, test)
    mean = score_detections(test, found, model.threshold_).mean
    yield f"{title}: AP50 / AP", with_intervals(test, found, "ap50", "ap")
    yield f"{title}: F1 at the default / best threshold", f"{mean.f1:.3f} / {mean.best_f1:.3f}"


def hog(data: Path):
    for name in COCO_SETS:
        train, test = split(data, name)
        yield from report(f"hog, {name}", pw.HOGDetector().fit(train), test)


def hog_published(data: Path):
    for name in COCO_SETS:
        train, test = split(data, name)
        mean = pw.evaluate_detector(pw.HOGDetector.published().fit(train), test).mean
        yield f"hog --published, {name}: AP50 / AP", f"{mean.ap50:.3f} / {mean.ap:.3f}"


def hog_blood_cells(data: Path):
    train, test = (pw.read_dataset(data / "blood_cells", split=name) for name in ("train", "test"))
    yield from report("hog, blood cells from 40 pictures", pw.HOGDetector().fit(train[:40]), test)


def hog_raccoons(data: Path):
    held_out = (data / "raccoons/data/test_labels.csv").read_text()
    samples = pw.read_dataset(data / "raccoons")
    train, test = (
        pw.Dataset(s for s in samples if (f"\n{s.path.name}," in held_out) == side)
        for side in (False, True)
    )
    yield from report("hog, raccoons", pw.HOGDetector().fit(train), test)


@functools.cache
def _hog_for_uiuc(data: Path) -> pw.HOGDetector:
    return pw.HOGDetector().fit(uiuc.training_set(data))


def hog_uiuc(data: Path):
    model = _hog_for_uiuc(data)
    for many_scales, title in ((False, "one scale"), (True, "many scales")):
        test = uiuc.scenes(data, many_scales)
        found = detect(model, test)
        curve = uiuc.curve(test, found, many_scales)
        yield (
            f"hog, UIUC {title}: recall at equal error",
            uiuc.equal_error(test, found, many_scales),
        )
        f1 = f"{curve.at(model.threshold_)[2]:.3f} / {curve.best_f1()[0]:.3f}"
        yield f"hog, UIUC {title}: F1 at the default / best threshold", f1


def hog_uiuc_turned(data: Path):
    test = uiuc.scenes(data, many_scales=False)
    angles = np.random.default_rng(0).uniform(-180, 180, len(test))
    upright = [Image.open(sample.path) for sample in test]
    turned = [
        picture.rotate(angle, Image.Resampling.BICUBIC, expand=True)
        for picture, angle in zip(upright, angles, strict=True)
    ]
    results = _hog_for_uiuc(data).detect_all(turned, threshold=0, angles=(-180, 180))
    found = [
        uiuc.turned_back(own, angle, before.size, after.size)
        for own, angle, before, after in zip(results, angles, upright, turned, strict=True)
    ]
    yield (
        "hog, UIUC turned by any angle: recall at equal error",
        uiuc.equal_error(test, found, False),
    )
    errors = np.abs((np.array([own.angles[0] for own in found]) + 180) % 360 - 180)
    yield (
        "hog, UIUC turned: median error of the best detection's angle",
        f"{np.median(errors):.1f} degrees",
    )


def dlib(data: Path):
    from rivals import DlibDetector

    for name in COCO_SETS:
        train, test = split(data, name)
        rival, means = DlibDetector(train), []
        for c in (1, 5, 20):
            rival.fit(c, threads=2)
            means.append(score_detections(test, [rival.detect(sample) for sample in test]).mean)
        best = f"{max(mean.ap50 for mean in means):.3f} / {max(mean.ap for mean in means):.3f}"
        yield f"dlib, {name}, best of C = 1, 5, 20 on the test split: AP50 / AP", best


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    run(
        __doc__,
        [hog, hog_published, hog_blood_cells, hog_raccoons, hog_uiuc, hog_uiuc_turned, dlib],
    )
