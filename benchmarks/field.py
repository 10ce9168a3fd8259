"""The three main detectors on the field sets and the photograph sets, with default settings.

Models are kept in the folder that PARTWISE_MODELS names, if any, so that the parts of this
benchmark can run one after the other without training again.
"""

import functools
import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import yolo
from accuracy import detect, raccoons, split
from common import COCO_SETS, command, photographs, race, ratio, run, with_intervals
from PIL import Image

import partwise as pw
from partwise.core.methods import class_of

FIELD_SETS = ("parked_planes", "circuit_boards", "cards", "nuclei", "face_masks")
SETS = os.environ.get("PARTWISE_SETS", "").split() or (*FIELD_SETS, *COCO_SETS, "raccoons")
MODELS = Path(os.environ.get("PARTWISE_MODELS") or tempfile.mkdtemp())


def splits(data: Path, name: str) -> tuple[pw.Dataset, pw.Dataset]:
    return raccoons(data) if name == "raccoons" else split(data, name)


def trained(
    data: Path, name: str, method: str, pictures: int | None = None
) -> tuple[pw.Detector, float]:
    """The model, and the CPU seconds that it took on one thread."""
    path = MODELS / f"{method}-{name}-{pictures or 'all'}.pw"
    if not path.exists():
        start = time.process_time()
        class_of(method)().fit(splits(data, name)[0][:pictures], jobs=1).save(path)
        path.with_suffix(".json").write_text(json.dumps(time.process_time() - start))
    return pw.load(path), json.loads(path.with_suffix(".json").read_text())


def accuracy(data: Path, method: str):
    for name in SETS:
        model, seconds = trained(data, name, method)
        test = splits(data, name)[1]
        if method != "votes" or name not in ("pedestrians", "nuclei"):
            model.stages_ = ()
            test = pw.Dataset(replace(sample, outlines=None) for sample in test)
        found = detect(model, test, jobs=1)
        mean = pw.score_detections(test, found, model.thresholds_).mean
        boxes_alone = pw.Dataset(replace(sample, outlines=None) for sample in test)
        row = with_intervals(boxes_alone, found, "ap50", "ap", draws=40)
        row += f"; F1 {mean.f1:.3f} / {mean.best_f1:.3f}; {seconds:.0f} CPU s"
        if mean.mask_ap50 is not None:
            row += f"; mask AP50 {mean.mask_ap50:.3f}"
        yield f"{method}, {name}: AP50 / AP; F1 at the default / best threshold; training", row


def votes(data: Path):
    yield from accuracy(data, "votes")


def dpm(data: Path):
    yield from accuracy(data, "dpm")


def hog(data: Path):
    yield from accuracy(data, "hog")


def votes_few(data: Path):
    for name in (name for name in COCO_SETS if name in SETS):
        model, _ = trained(data, name, "votes", 20)
        model.stages_ = ()
        figures = pw.evaluate_detector(model, splits(data, name)[1], jobs=1).mean
        yield f"votes, {name}, 20 pictures: AP50", f"{figures.ap50:.3f}"


def few_pictures(data: Path):
    """How far F1 at the default threshold lies under the best."""
    for method in ("hog", "dpm"):
        for name in (*COCO_SETS, "raccoons"):
            gaps = []
            for pictures, mode in ((3, "RGB"), (5, "RGB"), (25, "L")):
                model, _ = trained(data, name, method, pictures)
                model.stages_ = ()
                test = [
                    pw.Sample(Image.open(sample.path).convert(mode), sample.boxes, sample.labels)
                    for sample in splits(data, name)[1][:80]
                ]
                figures = pw.evaluate_detector(model, test, jobs=1).mean
                gaps.append(f"{figures.best_f1 - figures.f1:.2f}")
            yield f"{method}, {name}: from 3 / 5 pictures / 25, tested in grey", " / ".join(gaps)


def against_yolo(data: Path):
    rival, seconds_a_picture = yolo.detector(), yolo.training_seconds_a_picture()
    for name in SETS:
        model, seconds = trained(data, name, "votes")
        train, test = splits(data, name)
        yield f"{name}: training", ratio(seconds, seconds_a_picture * len(train))
        some = test[:: len(test) // 8]
        pictures = [np.array(Image.open(sample.path).convert("RGB")) for sample in some]
        contenders = functools.partial(model.detect, jobs=1), rival
        runs = [functools.partial(_each, work, pictures) for work in contenders]
        yield f"{name}: detection", ratio(*np.divide(race(*runs, rounds=3), len(pictures)))


def dpm_in_calls(data: Path):
    """A call is one of dlib's face detector at 640x480."""
    import dlib

    rival, photos = dlib.get_frontal_face_detector(), photographs(data, (640, 480))
    for name in SETS:
        model, seconds = trained(data, name, "dpm")
        test = splits(data, name)[1]
        some = test[:: len(test) // 8]
        pictures = [np.array(Image.open(sample.path).convert("RGB")) for sample in some]
        ours, theirs = race(
            functools.partial(_each, functools.partial(model.detect, jobs=1), pictures),
            functools.partial(_each, lambda photo: rival(photo, 0), photos),
            rounds=3,
        )
        picture, call = ours / len(pictures), theirs / len(photos)
        yield (
            f"dpm, {name}: training / one picture, in calls of {1e3 * call:.0f} ms",
            f"{seconds / call:,.0f} / {picture / call:.1f} ({seconds:.0f} s / {picture:.2f} s)",
        )


def _each(work, pictures):
    return list(map(work, pictures))


def votes_process(data: Path):
    """The whole command, on two threads."""
    trained(data, "pedestrians", "votes")
    picture = splits(data, "pedestrians")[1][0].path
    runs = [command("detect", MODELS / "votes-pedestrians-all.pw", picture) for _ in range(5)]
    yield "partwise detect on one picture", f"{np.median(runs, axis=0)[0]:.2f} s"
    pictures = [
        sample for name in (*COCO_SETS, "nuclei") for part in split(data, name) for sample in part
    ]
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 1000):
            labels = Path(folder, f"{count}.json")
            some = [pw.Sample(sample.path, sample.boxes) for sample in pictures[:count]]
            pw.write_dataset(some, labels, "coco")
            seconds, peak = command("train", labels, "-o", Path(folder, "model.pw"))
            yield f"partwise train on {count} pictures", f"{seconds:.0f} s, {peak:.0f} MB"


if __name__ == "__main__":
    run(
        __doc__,
        [votes, dpm, hog, votes_few, few_pictures, dpm_in_calls, against_yolo, votes_process],
    )
