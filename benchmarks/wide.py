"""Every method and command on the field sets, to show any that is slow on one kind of data."""

import os
import shutil
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from accuracy import split
from common import command, run, seconds
from field import FIELD_SETS
from PIL import Image

import partwise as pw
from partwise.core.methods import DETECTORS, class_of

METHODS = os.environ.get("PARTWISE_METHODS", "").split() or DETECTORS
SETS = os.environ.get("PARTWISE_SETS", "").split() or FIELD_SETS
PICTURES = 10


def _training_set(data: Path, name: str, method: str) -> list[pw.Sample]:
    """`pictorial` gets the corners as keypoints, and `constellation` some backgrounds."""
    samples = [
        replace(sample, outlines=None, points=sample.boxes.reshape(-1, 2, 2), point_names="ab")
        for sample in split(data, name)[0][:PICTURES]
    ]
    if method == "constellation":
        samples += map(pw.Sample, sorted((data / "backgrounds").glob("*.jpg"))[:PICTURES])
    return samples


def methods(data: Path):
    """Seconds on two threads: of training on ten pictures / of searching one."""
    for method in METHODS:
        cells = []
        class_of(method)().fit(_training_set(data, "horses", method)[::2])  # loads the kernels
        for name in SETS:
            start = time.perf_counter()
            model = class_of(method)().fit(_training_set(data, name, method))
            training = time.perf_counter() - start
            searches = [
                seconds(lambda model=model, sample=sample: model.detect(sample.path))
                for sample in split(data, name)[1][:3]
            ]
            cells.append(f"{training:.0f} / {np.median(searches):.2f}")
        yield f"`{method}`", " | ".join(cells)


def commands(data: Path):
    """Seconds of the whole process, with a `dpm` of ten pictures where a model is needed."""
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in SETS:
            train, test = split(data, name)
            out = Path(folder, name)
            out.mkdir()
            pw.DeformablePartModel().fit(train[:PICTURES]).save(model := out / "model.pw")
            pw.write_dataset(test[:PICTURES], labels := out / "test.json", "coco")
            (out / "pictures").mkdir()
            for sample in test[:PICTURES]:
                shutil.copy(sample.path, out / "pictures")
            sample = test.labelled()[0]
            picture = sample.path
            Image.open(picture).crop(sample.boxes[0].tolist()).save(template := out / "one.png")
            lines = {
                "`check`": ("check", data / name / "train.json"),
                "`detect --table --draw`": (
                    *("detect", model, picture),
                    *("--table", out / "table.csv", "--draw", out / "drawn"),
                ),
                "`evaluate --report`, ten pictures": (
                    *("evaluate", model, labels),
                    *("--report", out / "report.html"),
                ),
                "`explain`, one picture": ("explain", model, picture, "-o", out / "seen.png"),
                "`match`, its first object": ("match", template, picture),
                "`circles --radii 5 30`": ("circles", picture, "--radii", 5, 30),
                "`propose`": ("propose", picture),
                "`index`, ten pictures": ("index", out / "pictures", "-o", out / "index.pw"),
                "`search`": ("search", out / "index.pw", picture),
            }
            for title, line in lines.items():
                rows.setdefault(title, []).append(f"{command(*line)[0]:.1f}")
    for title, cells in rows.items():
        yield title, " | ".join(cells)


def estimates(data: Path):
    """What `check` expects, over what `train` then takes: seconds, and megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        for method in (name for name in ("hog", "dpm", "votes") if name in METHODS):
            for name in SETS:
                labels = data / name / "train.json"
                expected = pw.check_dataset(labels).training[method]
                took, peak = command("train", labels, "--method", method, "-o", f"{folder}/m.pw")
                yield (
                    f"{method}, {name}",
                    f"{expected['seconds']} / {took:.0f} s | "
                    f"{expected['megabytes']} / {peak:.0f} MB",
                )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    run(__doc__, [methods, commands, estimates])
