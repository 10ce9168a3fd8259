"""The five Caltech sets of the constellation model, with the ways to cheat on them closed."""

import functools
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat

import partwise as pw

SETS = {
    "motorbikes": "caltech_4/motorbikes_side",
    "faces": "caltech_4/faces",
    "airplanes": "caltech_4/airplanes_side",
    "spotted cats": "101_ObjectCategories/Leopards",
    "cars from behind": "caltech_4/cars_brad",
}
WIDTH = 180  # under that of the smallest pictures, so that none is enlarged
_FRAME = 0.05  # cut off all round: the slides of cats have a black one


@functools.cache
def pictures(folder: Path) -> list[np.ndarray]:
    """Grey, of one width and without their frames."""
    found = []
    for path in sorted(folder.glob("*.jpg")):
        picture = Image.open(path).convert("L")
        box = np.multiply([_FRAME, _FRAME, 1 - _FRAME, 1 - _FRAME], picture.size * 2)
        size = WIDTH, round(WIDTH * picture.height / picture.width)
        found.append(np.array(picture.resize(size, Image.Resampling.LANCZOS, tuple(box))))
    return found


def halves(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Runs of neighbours go to one side: they show the same person, or frames of one drive.

    Two pictures at each end of a test run are dropped, so that no near-duplicate straddles.
    """
    run = count // 6
    numbers = np.arange(count)
    test = numbers // run % 2 == 1
    return numbers[~test], numbers[test & (numbers % run >= 2) & (numbers % run < run - 2)]


def sides(folder: Path, label: str | None) -> list[list[pw.Sample]]:
    """The training and the test half. Backgrounds, which have no label, are dealt at random."""
    every = pictures(folder)
    shuffled = np.random.default_rng(0).permutation(len(every))
    return [
        [
            pw.Sample(every[k], [[0, 0, *every[k].shape[::-1]]] if label else [], label or "")
            for k in half
        ]
        for half in (halves(len(every)) if label else np.array_split(shuffled, 2))
    ]


def pasted(data: Path, name: str, numbers: np.ndarray, backgrounds: list[pw.Sample]):
    """Each object, cut out by its box, at a random place and scale in four times its area."""
    rng, folder = np.random.default_rng(0), data / SETS[name]
    paths, corners = (
        sorted(folder.glob("*.jpg")),
        loadmat(folder / "ImageData.mat")["SubDir_Data"].T,
    )
    for number in numbers:
        points, picture = corners[number].reshape(4, 2), Image.open(paths[number]).convert("L")
        zoom = WIDTH / picture.width / (1 - 2 * _FRAME) * np.exp(rng.uniform(-0.3, 0.3))
        cut = picture.crop(points.min(axis=0).tolist() + points.max(axis=0).tolist())
        size = np.maximum(np.round(np.multiply(cut.size, zoom)).astype(int), 1)
        scene = Image.fromarray(backgrounds[rng.integers(len(backgrounds))].image).resize(
            tuple(2 * size)
        )
        corner = rng.integers(size + 1)
        scene.paste(cut.resize(tuple(size), Image.Resampling.LANCZOS), tuple(corner))
        yield np.array(scene), np.concatenate([corner, corner + size])


def mostly_on(found: pw.Detections, box: np.ndarray) -> bool:
    if not len(found):
        return False
    middles = (found.parts[0, :, :2] + found.parts[0, :, 2:]) / 2
    middles = middles[np.isfinite(middles[:, 0])]
    return ((middles >= box[:2]) & (middles <= box[2:])).all(axis=1).mean() > 0.5
