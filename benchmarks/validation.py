"""Choose defaults by validation within the training splits. No test split is read."""

import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from common import COCO_SETS, are_faces, run
from PIL import Image

import partwise as pw
from partwise.core.boxes import clip
from partwise.evaluate.detection import score_detections
from partwise.evaluate.folds import folds_of
from partwise.methods.subwindow import subwindow_detector as subwindow_detector
from partwise.training.crops import stage_crops

FLOOR_SLACKS = (0.0, 0.15, 0.3, 0.45, 0.6)
TOLERATED_LOSS = 0.002  # of mean AP50 and of mean AP, against the exact search
CROP_CONTEXTS = (1.0, 1.15, 1.3)
FACE_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
# Pictures from each collection. The playing cards are left out, since some show faces.
OTHER_SCENES = {
    "cars": 50,
    "horses": 50,
    "scene15": 60,
    "backgrounds": 50,
    "parked_planes": 30,
    "circuit_boards": 30,
    "nuclei": 30,
}
# Those of the cars in which someone faces the camera.
WITH_FACES = {"voc2007_004481", "voc2012_2008_000176", "voc2012_2009_000741", "voc2012_2010_003537"}


def halves(data: Path, name: str) -> list[tuple[list[pw.Sample], list[pw.Sample]]]:
    return folds_of(pw.read_dataset(data / name / "train.json"), 2)


def precisions(model, held_out: list[pw.Sample]) -> tuple[float, float]:
    """AP50, and AP over 0.5:0.95."""
    found = list(model.detect_all([sample.image for sample in held_out], threshold=0, jobs=1))
    mean = score_detections(held_out, found).mean
    return mean.ap50, mean.ap


def dpm_margin(data: Path):
    """The narrowest margin of the fast path that loses next to nothing against exact search."""
    results = {slack: [] for slack in (*FLOOR_SLACKS, "exact")}
    for name in COCO_SETS:
        for train, held_out in halves(data, name):
            model = pw.DeformablePartModel().fit(train, jobs=1)
            stars = model.stars_
            for slack in FLOOR_SLACKS:
                model.stars_ = [replace(star, floor=star.floor - slack) for star in stars]
                results[slack].append(precisions(model, held_out))
            model.exact = True
            results["exact"].append(precisions(model, held_out))
    means = {slack: np.mean(rows, axis=0) for slack, rows in results.items()}
    for slack, (ap50, ap) in means.items():
        yield f"dpm, margin {slack}: mean AP50 / AP", f"{ap50:.4f} / {ap:.4f}"
    losses = {slack: (means["exact"] - means[slack]).max() for slack in FLOOR_SLACKS}
    enough = [slack for slack, loss in losses.items() if loss <= TOLERATED_LOSS]
    yield "dpm: chosen margin", str(min(enough, default=max(FLOOR_SLACKS)))


def tight_crops(samples: list[pw.Sample]) -> list[pw.Sample]:
    crops = []
    for sample in samples:
        picture = Image.open(sample.image).convert("RGB")
        for box, label in zip(sample.boxes, sample.labels, strict=True):
            crop = picture.crop(clip(box.round(), picture.size).tolist())
            crops.append(pw.Sample(np.array(crop), [[0, 0, *crop.size]], str(label)))
    return crops


def subwindow_margin(data: Path):
    """Learn from the crops of one half of each training split, and search the other's pictures."""
    backgrounds = [pw.Sample(path) for path in sorted((data / "backgrounds").glob("*.jpg"))[::15]]
    means = {}
    for context in CROP_CONTEXTS:
        ap50s = []
        for name in COCO_SETS:
            train, held_out = halves(data, name)[0]
            with mock.patch.object(subwindow_detector, "CROP_CONTEXT", context):
                model = pw.SubwindowDetector().fit(tight_crops(train) + backgrounds, jobs=1)
            ap50s.append(precisions(model, held_out)[0])
        means[context] = np.mean(ap50s)
        each = ", ".join(f"{ap50:.3f}" for ap50 in ap50s)
        yield f"subwindow, searched box {context} crops: AP50", f"{means[context]:.3f} ({each})"
    yield "subwindow: chosen size", str(max(means, key=means.get))


def other_scenes(data: Path) -> list[Path]:
    """Training pictures without faces, from collections that the face cascade has never seen."""
    collections = {
        name: [sample.path for sample in pw.read_dataset(data / name / "train.json")]
        for name in OTHER_SCENES
        if (data / name / "train.json").exists()
    }
    collections["scene15"] = sorted((data / "scene15/train").glob("*/*.jpg"))
    collections["backgrounds"] = sorted((data / "backgrounds").glob("*.jpg"))
    paths = [
        collections[name][number * len(collections[name]) // count]
        for name, count in OTHER_SCENES.items()
        for number in range(count)
    ]
    return [path for path in paths if path.stem not in WITH_FACES]


def face_f1s(data: Path) -> dict[float, tuple[float, float, float]]:
    """For each threshold: F1, recall, and false positives a picture.

    A third of the crops and of the scenes without faces is held out. The crops, pasted on those
    scenes, give the recall. The whole scenes and `other_scenes` give the false positives. F1
    counts one face a picture.
    """
    given = pw.read_dataset(
        data / "faces/caltech_faces/Caltech_CropFaces",
        negatives=data / "faces/train_non_face_scenes",
    )
    train, held_out = folds_of(given, 3)[0]
    model = pw.CascadeDetector().fit(train, jobs=1)
    scenes = stage_crops(held_out, np.random.default_rng(0), max_crops=1000)[0]
    face_scores, false_scores = [], []
    for scene in [*scenes, *map(pw.Sample, other_scenes(data))]:
        found = model.detect(scene.image, threshold=min(FACE_THRESHOLDS), jobs=1)
        if len(scene.boxes):
            right = are_faces(found.boxes, scene.boxes)
            face_scores.append(found.scores[right].max(initial=0))
        else:
            false_scores.append(found.scores)
    table = {}
    for threshold in FACE_THRESHOLDS:
        recall = np.mean(np.array(face_scores) >= threshold)
        false_positives = np.mean([np.sum(scores >= threshold) for scores in false_scores])
        table[threshold] = 2 * recall / (1 + recall + false_positives), recall, false_positives
    return table


def face_threshold(data: Path):
    table = face_f1s(data)
    for threshold, row in table.items():
        yield (
            f"face, threshold {threshold}: F1 / recall / false positives a picture",
            "{:.3f} / {:.3f} / {:.3f}".format(*row),
        )
    yield "face: chosen threshold", str(max(table, key=table.get))


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    run(__doc__, [dpm_margin, subwindow_margin, face_threshold])
