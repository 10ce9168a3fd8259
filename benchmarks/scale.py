"""How time and memory grow: large and many pictures, video, and every method at every size."""

import functools
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import command, photographs, race, run, seconds
from PIL import Image

import partwise as pw
from partwise.core.methods import DETECTORS, class_of
from partwise.io.frames import writing_video

SIZES = ((160, 120), (640, 480), (1920, 1080), (4000, 3000))


def mosaic(data: Path, size: tuple[int, int]) -> Image.Image:
    """Photographs side by side, so that a large picture has as much detail as a small one."""
    picture, tiles = Image.new("RGB", size), photographs(data, (640, 480), 40)
    for number, (y, x) in enumerate(np.ndindex(-(-size[1] // 480), -(-size[0] // 640))):
        picture.paste(Image.fromarray(tiles[number % len(tiles)]), (640 * x, 480 * y))
    return picture


def _pedestrians(data: Path, folder: str, method: str) -> str:
    path = f"{folder}/{method}.pw"
    command("train", data / "pedestrians/train.json", "--method", method, "-o", path)
    return path


def large_picture(data: Path):
    with tempfile.TemporaryDirectory() as folder:
        models = {"hog": _pedestrians(data, folder, "hog"), "dpm": "person", "cascade": "face"}
        mosaic(data, (1280, 960)).save(small := f"{folder}/small.jpg")
        mosaic(data, (10_000, 10_000)).save(large := f"{folder}/large.jpg")
        peaks = [command("detect", model, large)[1] for model in models.values()]
        for (method, model), peak in zip(models.items(), peaks, strict=True):
            detect = functools.partial(pw.load(model).detect, jobs=2)
            (usual,) = race(functools.partial(detect, small), rounds=9)
            (took,) = race(functools.partial(detect, large), rounds=3)
            cost = took / 1e8 / (usual / (1280 * 960))
            yield (
                f"{method}, 10,000 x 10,000",
                f"{took:.1f} s, peak {peak:.0f} MB, {cost:.2f} times the cost a pixel at 1280x960",
            )


def many_pictures(data: Path):
    """Through the command line, with its start taken off."""
    cars = list(
        pw.read_dataset(data / "cars/train.json") + pw.read_dataset(data / "cars/test.json")
    )
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, 100, 1000):
            samples = (replace(cars[k % len(cars)], outlines=None) for k in range(count))
            pw.write_dataset(samples, f"{folder}/{count}", "voc")
        command("train", data / "scene15/train", "--method", "spm", "-o", f"{folder}/scenes.pw")
        train = "train", "--method", "dpm"
        lines = {
            "train": lambda count: (*train, f"{folder}/{count}", "-o", f"{folder}/{count}.pw"),
            "detect": lambda count: ("detect", f"{folder}/100.pw", f"{folder}/{count}"),
            "classify": lambda count: ("classify", f"{folder}/scenes.pw", f"{folder}/{count}"),
        }
        for name, line in lines.items():
            (few, low), (many, high) = (command(*line(count)) for count in (100, 1000))
            start = 0 if name == "train" else command(*line(1))[0]
            yield (
                f"`{name}`, 1,000 pictures against 100",
                f"{(many - start) / (few - start):.1f} times ({many:.1f} against {few:.1f} s); "
                f"{high:.0f} against {low:.0f} MB",
            )


def video(data: Path):
    with tempfile.TemporaryDirectory() as folder:
        wide, count = mosaic(data, (2560, 720)), 300
        with writing_video(clip := Path(folder, "clip.mp4")) as add:
            for number in range(count):
                add(wide.crop((4 * number, 0, 4 * number + 1280, 720)), number / 30)
        line = (
            "detect",
            _pedestrians(data, folder, "hog"),
            clip,
            "--min-size",
            128,
            "--scale-step",
            1.2,
        )
        for title, more in (
            ("", ()),
            (", writing the annotated video too", ("--draw", f"{folder}/out")),
        ):
            yield (
                f"720p video, whole process{title}",
                f"{count / command(*line, *more)[0]:.0f} frames a second",
            )


def every_detector(data: Path):
    """Trained on horses; searching from 64 px. Nothing was tuned to these sizes."""
    horses = [
        replace(sample, outlines=None, points=sample.boxes.reshape(-1, 2, 2), point_names="ab")
        for sample in pw.read_dataset(data / "horses/test.json")
    ]
    pictures = [
        np.array(
            mosaic(data, size) if size[0] > 640 else Image.fromarray(photographs(data, size, 1)[0])
        )
        for size in SIZES
    ]
    backgrounds = [
        pw.Sample(background) for background in sorted((data / "backgrounds").glob("*.jpg"))
    ]
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(pictures[1]).save(photo := f"{folder}/photo.jpg")
        for method in DETECTORS:
            model, fits = class_of(method)(), []
            for count in (3, 10, 100):  # the first loads the kernels
                samples = horses[:count] + backgrounds[: count * (method == "constellation")]
                fits.append(seconds(functools.partial(model.fit, samples)))
            model.save(path := f"{folder}/{method}.pw")
            searches = [
                functools.partial(model.detect, picture, min_size=64) for picture in pictures
            ]
            times = [*race(*searches[:2], rounds=3), *map(seconds, searches[2:])]
            cells = [f"{duration:.1f}" for duration in fits[1:]] + [
                f"{1e3 * duration:,.0f}" for duration in times
            ]
            yield f"`{method}`", " | ".join([*cells, f"{command('detect', path, photo)[0]:.1f}"])


def other_commands(data: Path):
    with tempfile.TemporaryDirectory() as folder:
        photos = [f"{folder}/{size[0]}.jpg" for size in (SIZES[0], SIZES[-1])]
        for photo, size in zip(photos, (SIZES[0], SIZES[-1]), strict=True):
            mosaic(data, size).save(photo)
        Image.open(photos[0]).crop((40, 30, 100, 90)).save(template := f"{folder}/template.png")
        command("index", data / "horses/images", "-o", index := f"{folder}/index")
        command(
            "train",
            data / "scene15/train",
            "--label",
            "Coast",
            "--label",
            "Forest",
            "-o",
            scenes := f"{folder}/s.pw",
        )
        lines = {
            "detect face": ("detect", "face"),
            "classify": ("classify", scenes),
            "propose": ("propose",),
            "match": ("match", template),
            "search": ("search", index),
            "explain person": ("explain", "-o", f"{folder}/seen.png", "person"),
        }
        for name, line in lines.items():
            command(*line, photos[0])
            yield (
                f"`{name}`, 160x120 / 4000x3000",
                " / ".join(f"{command(*line, photo)[0]:.1f} s" for photo in photos),
            )
        test = data / "pedestrians/test.json"
        yield "`check`, 85 pictures with masks", f"{command('check', test)[0]:.1f} s"
        yield (
            "`evaluate person --report`, the same",
            f"{command('evaluate', 'person', test, '--report', f'{folder}/r.html')[0]:.1f} s",
        )
        yield "`--help`", f"{np.median([command('--help')[0] for _ in range(9)]):.2f} s"
        yield (
            "`demo`, compiling included",
            f"{command('demo', '-o', folder + '/demo', NUMBA_CACHE_DIR=folder)[0]:.0f} s",
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    run(__doc__, [large_picture, many_pictures, video, every_detector, other_commands])
