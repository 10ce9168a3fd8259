"""Reproduce the figures of the cascades and the classic face detectors."""

import functools
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import skimage
import uiuc
from common import are_faces, interval, photographs, race, ratio, run, seconds
from PIL import Image

import partwise as pw

STOCK = Path(cv2.data.haarcascades)
LBP = Path(skimage.data_dir) / "lbpcascade_frontalface_opencv.xml"


def training_set(data: Path) -> pw.Dataset:
    crops, scenes = (
        data / "faces/caltech_faces/Caltech_CropFaces",
        data / "faces/train_non_face_scenes",
    )
    return pw.read_dataset(crops, negatives=scenes)


@functools.cache
def cmu_mit(data: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each grey picture, and its faces."""
    folder = data / "faces/test_scenes"
    rows = [line.split() for line in (folder / "ground_truth_bboxes.txt").read_text().splitlines()]
    return [
        (
            np.array(Image.open(path).convert("L")),
            np.array([row[1:] for row in rows if row[:1] == [path.name]], float).reshape(-1, 4),
        )
        for path in sorted((folder / "test_jpg").glob("*.jpg"))
    ]


def recall(test, found, false_positives: int) -> str:
    """At so many false detections in all, with IoU 0.3 as a hit."""
    hits = [
        are_faces(detections.boxes, truth)
        for (_, truth), detections in zip(test, found, strict=True)
    ]

    def figure(draw) -> float:
        order = np.argsort(-np.concatenate([found[i].scores for i in draw]), kind="stable")
        right = np.concatenate([hits[i] for i in draw])[order]
        return right[np.cumsum(~right) <= false_positives].sum() / sum(
            len(test[i][1]) for i in draw
        )

    return f"{figure(range(len(test))):.3f} {interval(figure, len(test))}"


def detect(model, test) -> list[pw.Detections]:
    return list(model.detect_all([picture for picture, _ in test], threshold=0))


def agreement(path: Path, pictures, neighbours: int) -> tuple[int, float, float]:
    """OpenCV's number of boxes, the share of them that we give, and the share of ours it gives."""
    rival = cv2.CascadeClassifier(str(path))
    model = pw.load(path)
    theirs, ours = Counter(), Counter()
    for number, picture in enumerate(pictures):
        for x, y, width, height in rival.detectMultiScale(picture, 1.1, neighbours):
            theirs[number, x, y, x + width, y + height] += 1
        ours.update(
            (number, *box)
            for box in model.detect(picture, min_neighbours=neighbours).boxes.tolist()
        )
    both = (theirs & ours).total()
    return theirs.total(), both / max(theirs.total(), 1), both / max(ours.total(), 1)


def cut_short(path: Path, stages: int, folder: str) -> Path:
    tree = ElementTree.parse(path)
    del tree.find("*/stages")[stages:]
    for count in tree.iterfind("*/stageNum"):
        count.text = str(stages)
    for misspelt in tree.iterfind("*/featuhreParams"):  # OpenCV refuses scikit-image's file for it
        misspelt.tag = "featureParams"
    tree.write(short := Path(folder, path.name), xml_declaration=True)
    return short


def stock_agreement(data: Path):
    pictures = [picture for picture, _ in cmu_mit(data)]
    with tempfile.TemporaryDirectory() as folder:
        for path in [*sorted(STOCK.glob("*.xml")), LBP]:
            stages = len(pw.load(path).views_[0].cascade.stage_ends)
            while (row := agreement(cut_short(path, stages, folder), pictures[::16], 0))[0] < 200:
                stages = stages * 2 // 3
            yield f"{path.stem}, {stages} stages: raw windows", "{}: {:.4f} / {:.4f}".format(*row)
    for name in ("default", "alt"):
        row = agreement(STOCK / f"haarcascade_frontalface_{name}.xml", pictures, 3)
        yield f"{name}: grouped faces on CMU+MIT", "{}: {:.4f} / {:.4f}".format(*row)


def stock_speed(data: Path):
    cv2.setNumThreads(1)
    for path in [
        *(STOCK / f"haarcascade_frontalface_{name}.xml" for name in ("default", "alt")),
        LBP,
    ]:
        model = pw.load(path)
        with tempfile.TemporaryDirectory() as folder:
            whole = cut_short(path, len(model.views_[0].cascade.stage_ends), folder)
            rival = cv2.CascadeClassifier(str(whole))
        for size in ((160, 120), (640, 480), (1920, 1080)):
            pictures = [
                cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
                for picture in photographs(data, size, 1 if size[0] > 1000 else 4)
            ]
            times = race(
                lambda pictures=pictures, model=model: [
                    model.detect(picture, jobs=1) for picture in pictures
                ],
                lambda pictures=pictures, rival=rival: [
                    rival.detectMultiScale(picture, 1.1) for picture in pictures
                ],
                rounds=3,
            )
            yield (
                f"{path.stem}, {size[0]}x{size[1]}, against OpenCV",
                ratio(*np.divide(times, len(pictures))),
            )


def stock_faces(data: Path):
    for name in ("default", "alt", "alt2"):
        found = detect(pw.load(STOCK / f"haarcascade_frontalface_{name}.xml"), cmu_mit(data))
        yield (
            f"OpenCV's {name} cascade, ranked by group size: recall at 50",
            recall(cmu_mit(data), found, 50),
        )


def _faces(data: Path, title: str, model, false_positives: int):
    train = training_set(data)
    yield f"{title}: training on two cores", f"{seconds(lambda: model.fit(train, jobs=2)):.0f} s"
    yield (
        f"{title}: recall on CMU+MIT at {false_positives}",
        recall(cmu_mit(data), detect(model, cmu_mit(data)), false_positives),
    )


def ready_face(data: Path):
    model = pw.load("face")
    hits = []
    for picture, truth in cmu_mit(data):
        boxes = model.detect(picture).boxes
        hits.extend(are_faces(boxes, truth))
    yield (
        f"`face` at {model.threshold_} on CMU+MIT: faces found / false positives",
        f"{sum(hits)} / {len(hits) - sum(hits)}",
    )


def cascade(data: Path):
    model = pw.CascadeDetector()
    yield from _faces(data, "cascade", model, 50)
    with tempfile.TemporaryDirectory() as folder:
        pw.export(model, path := Path(folder, "ours.xml"))
        pictures = [picture for picture, _ in cmu_mit(data)]
        for neighbours in (0, 3):
            row = agreement(path, pictures[::3], neighbours)
            yield f"exported, minNeighbors {neighbours}", "{}: {:.4f} / {:.4f}".format(*row)
        found = detect(pw.load(path), cmu_mit(data))
        yield (
            "exported, scanned and ranked as OpenCV's: recall at 50",
            recall(cmu_mit(data), found, 50),
        )


def cascade_published(data: Path):
    yield from _faces(data, "cascade --published", pw.CascadeDetector.published(), 50)


def cascade_uiuc(data: Path):
    model = pw.CascadeDetector().fit(uiuc.training_set(data))
    for many_scales, title in ((False, "one scale"), (True, "many scales")):
        test = uiuc.scenes(data, many_scales)
        found = list(model.detect_all([scene.image for scene in test], threshold=0))
        yield (
            f"cascade, UIUC {title}: recall at equal error",
            uiuc.equal_error(test, found, many_scales),
        )


def sung_poggio(data: Path):
    yield from _faces(data, "sung-poggio", pw.SungPoggioDetector(), 100)


def rowley(data: Path):
    yield from _faces(data, "rowley", pw.RowleyDetector(), 100)


def schneiderman_kanade(data: Path):
    yield from _faces(data, "schneiderman-kanade", pw.SchneidermanKanadeDetector(), 100)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    trained = [cascade, cascade_published, cascade_uiuc, sung_poggio, rowley, schneiderman_kanade]
    run(__doc__, [stock_agreement, stock_speed, stock_faces, ready_face, *trained])
