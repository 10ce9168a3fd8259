"""Reproduce every accuracy figure, with default settings and 95% bootstrap intervals."""

import copy
import functools
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import uiuc
from common import COCO_SETS, interval, run, with_intervals
from covered import HIDDEN, cover, recall_at
from matplotlib.figure import Figure as Plot
from PIL import Image

import partwise as pw
from partwise.core.arrays import objects
from partwise.core.boxes import iou, sides, sizes
from partwise.core.soft_mask import SoftMask
from partwise.evaluate.detection import score_detections


def split(data: Path, name: str) -> tuple[pw.Dataset, pw.Dataset]:
    return pw.read_dataset(data / name / "train.json"), pw.read_dataset(data / name / "test.json")


def detect(model, test: pw.Dataset, **options) -> list[pw.Detections]:
    return list(model.detect_all([sample.image for sample in test], threshold=0, **options))


def report(title: str, model, test: pw.Dataset):
    found = detect(model, test)
    mean = score_detections(test, found, model.thresholds_).mean
    yield f"{title}: AP50 / AP", with_intervals(test, found, "ap50", "ap")
    yield f"{title}: F1 at the default / best threshold", f"{mean.f1:.3f} / {mean.best_f1:.3f}"


def hog_published(data: Path):
    for name in COCO_SETS:
        train, test = split(data, name)
        mean = pw.evaluate_detector(pw.HOGDetector.published().fit(train), test).mean
        yield f"hog --published, {name}: AP50 / AP", f"{mean.ap50:.3f} / {mean.ap:.3f}"


def blood_cells(data: Path) -> tuple[pw.Dataset, pw.Dataset]:
    train, test = (pw.read_dataset(data / "blood_cells", split=name) for name in ("train", "test"))
    return train[:40], test


def hog_blood_cells(data: Path):
    train, test = blood_cells(data)
    yield from report("hog, blood cells from 40 pictures", pw.HOGDetector().fit(train), test)


def raccoons(data: Path) -> tuple[pw.Dataset, pw.Dataset]:
    held_out = (data / "raccoons/data/test_labels.csv").read_text()
    samples = pw.read_dataset(data / "raccoons")
    train, test = (
        pw.Dataset(s for s in samples if (f"\n{s.path.name}," in held_out) == side)
        for side in (False, True)
    )
    return train, test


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
        uiuc.turned_back(detections, angle, before.size, after.size)
        for detections, angle, before, after in zip(results, angles, upright, turned, strict=True)
    ]
    yield (
        "hog, UIUC turned by any angle: recall at equal error",
        uiuc.equal_error(test, found, False),
    )
    errors = np.abs((np.array([detections.angles[0] for detections in found]) + 180) % 360 - 180)
    yield (
        "hog, UIUC turned: median error of the best detection's angle",
        f"{np.median(errors):.1f} degrees",
    )


def _boxes_alone(dataset: pw.Dataset) -> pw.Dataset:
    return pw.Dataset(replace(sample, outlines=None) for sample in dataset)


@functools.cache
def _dpm_for(data: Path, name: str) -> pw.DeformablePartModel:
    return pw.DeformablePartModel().fit(split(data, name)[0])


def dpm_masks(data: Path):
    for name in COCO_SETS:
        mean = pw.evaluate_detector(_dpm_for(data, name), split(data, name)[1]).mean
        yield f"dpm, {name}: mask AP50 / IoU", f"{mean.mask_ap50:.3f} / {mean.mask_iou:.3f}"


def dpm_exact(data: Path):
    for name in COCO_SETS:
        model = copy.copy(_dpm_for(data, name))
        model.exact, model.stages_ = True, ()
        yield (
            f"dpm --exact, {name}: AP50",
            f"{pw.evaluate_detector(model, split(data, name)[1]).mean.ap50:.3f}",
        )


def dpm_few(data: Path):
    for name in COCO_SETS:
        train, test = map(_boxes_alone, split(data, name))
        mean = pw.evaluate_detector(pw.DeformablePartModel().fit(train[:20]), test).mean
        yield f"dpm, {name}, from 20 pictures: AP50", f"{mean.ap50:.3f}"


def dpm_published(data: Path):
    for name in COCO_SETS:
        train, test = map(_boxes_alone, split(data, name))
        mean = pw.evaluate_detector(pw.DeformablePartModel.published().fit(train), test).mean
        yield f"dpm --published, {name}: AP50 / AP", f"{mean.ap50:.3f} / {mean.ap:.3f}"


def dpm_others(data: Path):
    train, test = blood_cells(data)
    yield from report("dpm, blood cells", pw.DeformablePartModel().fit(train), test)
    model = pw.DeformablePartModel().fit(uiuc.training_set(data))
    for many_scales, title in ((False, "one scale"), (True, "many scales")):
        test = uiuc.scenes(data, many_scales)
        figure = uiuc.equal_error(test, detect(model, test), many_scales)
        yield f"dpm, UIUC {title}: recall at equal error", figure


def default_method(data: Path):
    """The comparison that chose the default among hand-made methods, within the training splits."""
    sets = [_boxes_alone(split(data, name)[0]) for name in COCO_SETS] + [blood_cells(data)[0]]
    for model in (pw.DeformablePartModel(), pw.HOGDetector(), pw.ImplicitShapeModel()):
        means = [pw.cross_validate(model, dataset, folds=2).mean for dataset in sets]
        ap50, ap = np.mean([(figures.ap50, figures.ap) for figures in means], axis=0)
        yield f"{model.method}, two folds of five sets: mean AP50 / AP", f"{ap50:.3f} / {ap:.3f}"


def components(data: Path):
    train, test = map(_boxes_alone, split(data, "pedestrians"))
    tests = [test, *(cover(test, data / "backgrounds", part) for part in HIDDEN)]
    for title, model in {
        "hog": pw.HOGDetector(),
        "components": pw.ComponentDetector(),
        "components --published": pw.ComponentDetector.published(),
    }.items():
        model.fit(train)
        yield (
            f"{title}: recall at 80% precision, uncovered / head / legs covered",
            " / ".join(
                _recall_with_interval(test_set, detect(model, test_set)) for test_set in tests
            ),
        )


def _recall_with_interval(test: pw.Dataset, found: list[pw.Detections]) -> str:
    def figure(draw) -> float:
        return recall_at(0.8, [test[i] for i in draw], [found[i] for i in draw])

    return f"{figure(range(len(test))):.2f} {interval(figure, len(test), 60, 2)}"


def pictorial(data: Path):
    train, test = (
        pw.read_dataset(data / f"formats/imglab_faces/{name}_with_face_landmarks.xml")
        for name in ("training", "testing")
    )
    shape = np.concatenate(
        [
            (sample.points - sample.boxes[:, None, :2]) / sizes(sample.boxes)[:, None]
            for sample in train
        ]
    ).mean(axis=0)

    def errors(sample: pw.Sample, boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
        plain = boxes[:, None, :2] + shape * sizes(boxes)[:, None]
        distances = np.linalg.norm(np.stack([points, plain]) - sample.points, axis=3)
        return (distances.mean(axis=2) / sides(sample.boxes)).T

    def row(table: np.ndarray) -> str:
        gain = interval(lambda draw: 1 - np.divide(*table[draw].mean(axis=0)), len(table), digits=2)
        ours, plain = table.mean(axis=0)
        return f"{ours:.3f} against {plain:.3f}: lower by {1 - ours / plain:.2f} {gain}"

    for title, settings in {
        "": {},
        " --published": {"features": "hog31", "realign": False},
        ", star": {"graph": "star"},
    }.items():
        model = pw.PictorialStructure(**settings).fit(train)
        given = [
            errors(sample, sample.boxes, model.locate(sample.image, sample.boxes))
            for sample in test
        ]
        yield f"pictorial{title}, labelled boxes: error over the box's side", row(np.vstack(given))
        detected = []
        for sample in test:
            found = model.detect(sample.image, threshold=0, max_detections=20)
            overlaps = iou(sample.boxes, found.boxes)
            hit = overlaps.max(axis=1) >= 0.5
            found = found[(overlaps[hit] >= 0.5).argmax(axis=1)]
            detected.append(errors(sample.keep(hit), found.boxes, found.parts))
        yield f"pictorial{title}, its own {sum(map(len, detected))} boxes", row(np.vstack(detected))


def _filled_with_mean_mask(model: pw.ImplicitShapeModel, found: pw.Detections) -> pw.Detections:
    mask = model.model_.classes[0].mean_mask
    figures = (
        SoftMask(mask, tuple(box), outline.size)
        for box, outline in zip(found.boxes, found.figures, strict=True)
    )
    return replace(found, figures=objects(figures))


def _ism_outlines(data: Path, title: str, model: pw.ImplicitShapeModel, names: tuple[str, ...]):
    for name in names:
        train, test = split(data, name)
        found = detect(model.fit(train), test)
        yield (
            f"{title}, {name}: AP50 / mask AP50 / mask IoU",
            with_intervals(test, found, "ap50", "mask_ap50", "mask_iou", draws=20),
        )
        plain = score_detections(
            test, [_filled_with_mean_mask(model, detections) for detections in found]
        ).mean
        yield (
            f"{title}, {name}, its boxes filled with the mean mask: mask AP50 / mask IoU",
            f"{plain.mask_ap50:.3f} / {plain.mask_iou:.3f}",
        )


def ism(data: Path):
    yield from _ism_outlines(data, "ism", pw.ImplicitShapeModel(), COCO_SETS)


def ism_published(data: Path):
    yield from _ism_outlines(
        data, "ism --published", pw.ImplicitShapeModel.published(), COCO_SETS[:2]
    )


def ism_features(data: Path):
    """The comparison that chose the default, within the training splits."""
    for features in ("hog31", "hessian-laplace:sift", "dog:patch"):
        model = pw.ImplicitShapeModel(features=features, rescore=False, refine=False, snap=False)
        cells = []
        for name in COCO_SETS[:2]:
            train = split(data, name)[0]
            mean = pw.evaluate_detector(model.fit(train[:50]), train[50:]).mean
            cells.append(f"{mean.ap50:.2f} / {mean.mask_iou:.2f}")
        yield (
            f"ism on `{features}`, votes alone: AP50 / mask IoU on pedestrians; horses",
            "; ".join(cells),
        )


@functools.cache
def _ism_for_uiuc(data: Path) -> pw.ImplicitShapeModel:
    return pw.ImplicitShapeModel().fit(uiuc.training_set(data))


def ism_uiuc(data: Path):
    for many_scales, title in ((False, "one scale"), (True, "many scales")):
        test = uiuc.scenes(data, many_scales)
        yield (
            f"ism, UIUC {title}: recall at equal error",
            uiuc.equal_error(test, detect(_ism_for_uiuc(data), test), many_scales),
        )


def ism_uiuc_variants(data: Path):
    test = uiuc.scenes(data, many_scales=False)
    for title, model in {
        "ism without rescoring and verification": pw.ImplicitShapeModel(
            rescore=False, verify=False
        ),
        "ism --published": pw.ImplicitShapeModel.published(),
        "ism --published without verification": pw.ImplicitShapeModel.published(verify=False),
    }.items():
        found = detect(model.fit(uiuc.training_set(data)), test)
        yield (
            f"{title}, UIUC one scale: recall at equal error",
            uiuc.equal_error(test, found, False),
        )


def occlusion(data: Path):
    """Also draws occlusion.png in the working folder."""
    shares, figure = (0, 0.15, 0.3, 0.45, 0.6, 0.8), Plot((5, 3.2), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Share of each car covered", ylabel="Recall at 90% precision", ylim=(0, 1.03)
    )
    tests = [uiuc.covered(data, share) for share in shares]
    for name, model in (("ism", _ism_for_uiuc(data)), ("hog", _hog_for_uiuc(data))):
        curves = [uiuc.curve(test, detect(model, test), False) for test in tests]
        recalls = [curve.recall[curve.precision >= 0.9].max(initial=0) for curve in curves]
        axes.plot(shares, recalls, "o-", label=name)
        yield (
            f"{name}, UIUC with 30% covered: recall at 90% precision, against uncovered",
            f"{recalls[2] / recalls[0]:.3f}",
        )
    axes.legend()
    figure.savefig("occlusion.png", dpi=110)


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
        [
            hog_published,
            hog_blood_cells,
            hog_uiuc,
            hog_uiuc_turned,
            dpm_masks,
            dpm_exact,
            dpm_few,
            dpm_published,
            dpm_others,
            default_method,
            components,
            pictorial,
            ism,
            ism_published,
            ism_features,
            ism_uiuc,
            ism_uiuc_variants,
            occlusion,
            dlib,
        ],
    )
