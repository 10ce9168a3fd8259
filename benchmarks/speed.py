"""Time partwise beside each rival in the same run. Keep the machine otherwise idle."""

import itertools
import multiprocessing
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import dlib
import numpy as np
from common import COCO_SETS, command, photographs, race, ratio, run, seconds
from PIL import Image
from rivals import DlibDetector

import partwise as pw
from partwise.learn.svm import fit_svm

SIZES = ((640, 480), (160, 120), (1920, 1080))


def each(pictures, work):
    return lambda: [work(picture) for picture in pictures]


def against(title: str, data: Path, ours, theirs, sizes=SIZES):
    for size in sizes:
        pictures = photographs(data, size, 6 if size[0] < 1000 else 1)
        times = race(each(pictures, ours), each(pictures, theirs), rounds=5)
        yield f"{title}, {size[0]}x{size[1]}", ratio(*np.divide(times, len(pictures)))


def hog_against_opencv(data: Path):
    vector = cv2.HOGDescriptor_getDefaultPeopleDetector()
    rival, model = cv2.HOGDescriptor(), pw.HOGDetector.from_opencv(vector)
    rival.setSVMDetector(vector)
    yield from against(
        "OpenCV's people weights against `detectMultiScale`, step 1.05",
        data,
        lambda picture: model.detect(picture, scale_step=1.05, jobs=1),
        lambda picture: rival.detectMultiScale(picture, winStride=(8, 8), scale=1.05),
        ((640, 480), (320, 240), (1920, 1080)),
    )


def hog_against_dlib(data: Path):
    """Five classes with one 10 x 10 filter each, searched from the picture's own scale down."""
    samples = [
        sample for name in COCO_SETS for sample in pw.read_dataset(data / name / "train.json")[:20]
    ]
    samples += pw.read_dataset(data / "raccoons")[:20]
    rival = dlib.get_frontal_face_detector()
    for features in ("hog31", "colour-hog"):
        model = pw.HOGDetector(features=features, window=(80, 80), cell_size=8, sides=False).fit(
            samples
        )
        assert [template.shape for template in model.templates_] == [(10, 10)] * 5
        yield from against(
            f"Five 10x10 filters on {features} against dlib's face detector, step 1.2",
            data,
            lambda picture, model=model: model.detect(picture, min_size=64, scale_step=1.2, jobs=1),
            lambda picture: rival(picture, 0),
        )


def training(data: Path):
    for name in COCO_SETS:
        train = pw.read_dataset(data / name / "train.json")
        models = pw.HOGDetector(), pw.DeformablePartModel()
        ours = race(*(partial(model.fit, train, jobs=2) for model in models), rounds=1)
        rival = DlibDetector(train)  # decoding and padding are not counted against dlib
        theirs = seconds(lambda rival=rival: rival.fit(5, threads=2))
        for model, our_times in zip(models, ours, strict=True):
            yield (
                f"Training {model.method} on {name} against dlib, two threads",
                ratio(our_times, theirs),
            )


def dpm(data: Path):
    """Three mirrored pairs, searched from the picture's own scale down, without outlines."""
    cars = [replace(sample, outlines=None) for sample in pw.read_dataset(data / "cars/train.json")]
    model = pw.DeformablePartModel(components=3, parts=8, cell_size=8).fit(cars)
    # One limit on the height would let the flatter roots start lower than the others.
    model.stars_ = [
        replace(star, root=replace(star.root, min_height=8 * (star.root.box[3] - star.root.box[1])))
        for star in model.stars_
    ]
    rival = dlib.get_frontal_face_detector()
    for size, exact in [*((shape, False) for shape in SIZES), (SIZES[0], True)]:
        pictures, model.exact = photographs(data, size, 6 if size[0] < 1000 else 1), exact
        ours, theirs = race(
            each(pictures, lambda picture: model.detect(picture, scale_step=2**0.2, jobs=1)),
            each(pictures, lambda picture: rival(picture, 0)),
            rounds=5,
        )
        yield (
            f"dpm{' --exact' * exact}, {size[0]}x{size[1]}, in calls of dlib's face detector",
            f"{ours / theirs:.2f} ({1e3 * ours / len(pictures):.0f} ms)",
        )


def sift(data: Path):
    pictures = [cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY) for photo in photographs(data, (640, 480))]
    rival, ours = cv2.SIFT_create(), pw.LocalFeatures(enlarge=True)
    counts = [
        sum(len(ours(pw.as_image(picture)).points) for picture in pictures),
        sum(len(rival.detect(picture)) for picture in pictures),
    ]
    times = race(
        each(pictures, lambda picture: ours(pw.as_image(picture))),
        each(pictures, lambda picture: rival.detectAndCompute(picture, None)),
        rounds=5,
    )
    yield (
        f"SIFT against OpenCV's, 640x480 ({counts[0] // 6} and {counts[1] // 6} points)",
        ratio(*np.divide(times, 6)),
    )


def ism(data: Path):
    train, model = pw.read_dataset(data / "pedestrians/train.json"), pw.ImplicitShapeModel()
    model.fit(train[:5])  # loads the kernels
    ours, rival = seconds(lambda: model.fit(train, jobs=2)), DlibDetector(train)
    sift = cv2.SIFT_create()
    yield from against(
        "ism, detecting and outlining pedestrians, against OpenCV's SIFT alone",
        data,
        lambda picture: model.detect(picture, jobs=1).masks,
        lambda picture: sift.detectAndCompute(picture, None),
    )
    yield (
        "Training ism on pedestrians against dlib, two threads",
        ratio(ours, seconds(lambda: rival.fit(5, threads=2))),
    )


def svm(_: Path):
    from sklearn.svm import LinearSVC

    rng = np.random.default_rng(0)
    signs = np.where(np.arange(3000) < 800, 1.0, -1.0)
    rows = (0.2 * rng.random((3000, 4800)) + 0.01 * signs[:, None] * rng.random(4800)).astype(
        np.float32
    )
    rows -= rows.mean(axis=0)
    rival = LinearSVC(C=0.01, loss="hinge", tol=0.1)
    costs, centre = np.full(3000, 0.01), np.zeros(4800, np.float32)
    times = race(
        lambda: fit_svm(rows, signs, costs, np.zeros(3000), centre),
        lambda: rival.fit(rows, signs),
        rounds=3,
    )
    yield "Linear SVM on 3000 x 4800 against liblinear", ratio(*times)


def _batch_seconds(model_path: str, paths: list[Path], start) -> float:
    model = pw.load(model_path)
    list(model.detect_all(paths[:5], jobs=1))
    start.wait()
    return seconds(lambda: list(model.detect_all(paths, jobs=1)))


def threads(data: Path):
    """Two processes share no interpreter, so they show what the two cores can do at best."""
    train = pw.read_dataset(data / "pedestrians/train.json")
    paths = [sample.path for sample in pw.read_dataset(data / "pedestrians/test.json")]
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Manager() as manager:
        pw.HOGDetector().fit(train).save(hog := f"{folder}/hog.pw")
        with context.Pool(2) as pool:
            for name, path in (("hog", hog), ("dpm", "person"), ("cascade", "face")):
                model, rounds = pw.load(path), []
                list(model.detect_all(paths[:5]))
                for _ in range(5):
                    work = [(path, paths, manager.Barrier(2))] * 2
                    apart = np.mean(pool.starmap(_batch_seconds, work, chunksize=1)) / 2
                    together = seconds(partial(list, model.detect_all(paths, jobs=2)))
                    rounds.append(apart / together)
                yield (
                    f"{name}, {len(paths)} files: two threads against two processes",
                    f"{np.median(rounds):.0%}",
                )


def whole_turn(data: Path):
    pictures = photographs(data, (640, 480), 4)
    hog = pw.HOGDetector().fit(pw.read_dataset(data / "cars/train.json"))
    for name, model in (("hog, cars", hog), ("dpm, person", pw.load("person"))):
        searches = [partial(model.detect, angles=turn, jobs=1) for turn in ((-180, 180), None)]
        turned, plain = race(*(each(pictures, search) for search in searches), rounds=3)
        yield f"{name}: a whole turn at 640x480, in plain scans", f"{turned / plain:.1f}"


def many_classes(data: Path):
    """Each class is the cars in one tint, so that all have filters of one size."""
    cars = pw.read_dataset(data / "cars/train.json")[:6]
    dealt = [
        pw.Sample(
            (np.array(Image.open(sample.path).convert("RGB")) * tint).astype(np.uint8),
            sample.boxes,
            [str(tint)] * len(sample.boxes),
        )
        for tint in itertools.permutations((1, 0.75, 0.5, 0.25), 3)
        for sample in cars
    ]
    pictures = photographs(data, (640, 480))
    for kind in (pw.HOGDetector, pw.DeformablePartModel):
        models = [kind(components=1).fit(some) for some in (dealt, dealt[:6])]
        searches = [partial(model.detect, jobs=1) for model in models]
        many, one = race(*(each(pictures, search) for search in searches), rounds=5)
        yield (
            f"{kind.method}: {len(models[0].classes_)} classes against one, 640x480",
            f"{many / one:.1f} times",
        )


def commands(data: Path):
    picture = data / "pedestrians/images/FudanPed00001.jpg"
    with tempfile.TemporaryDirectory() as folder:
        for method, name in itertools.product(("dpm", "hog"), COCO_SETS):
            took, peak = command(
                "train", data / name / "train.json", "--method", method, "-o", f"{folder}/{name}.pw"
            )
            yield (
                f"`partwise train --method {method}` on {name}",
                f"{took:.1f} s, peak {peak:.0f} MB",
            )
        detect = "detect", f"{folder}/pedestrians.pw", picture
        train = "train", data / "horses/train.json", "--method", "hog", "-o", f"{folder}/cold.pw"
        yield (
            "`partwise detect` on one picture",
            f"{np.median([command(*detect)[0] for _ in range(7)]):.2f} s",
        )
        for line in (detect, train):
            took, _ = command(*line, NUMBA_CACHE_DIR=f"{folder}/{line[0]}")
            yield f"First-ever `partwise {line[0]}`, compiling included", f"{took:.1f} s"


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    cv2.setNumThreads(1)
    run(
        __doc__,
        [
            commands,
            hog_against_opencv,
            hog_against_dlib,
            threads,
            whole_turn,
            many_classes,
            svm,
            training,
            dpm,
            sift,
            ism,
        ],
    )
