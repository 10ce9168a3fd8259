"""Learn the weights that `partwise propose` ships with. No picture of a person is used.

The labelled objects fill their photographs, where any large window is right. So they are cut out
by their masks and pasted, small, into other scenes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

import partwise as pw

WEIGHTS = Path(__file__).parent.parent / "src/partwise/methods/objectness/weights.json"


def pasted_scenes(data: Path, count: int = 240) -> list[pw.Sample]:
    rng = np.random.default_rng(0)
    sources = [
        sample
        for name in ("horses", "cars", "bicycles")
        for sample in pw.read_dataset(data / name / "train.json")
    ]
    scenes = sorted((data / "faces/train_non_face_scenes").glob("*.jpg"))
    samples = []
    for path in rng.permutation(scenes)[:count]:
        scene = Image.open(path).convert("RGB").resize((480, 360))
        boxes = []
        for half in (0, 1):
            source = sources[rng.integers(len(sources))]
            box = source.boxes[0].round().astype(int).tolist()
            cut = Image.open(source.path).convert("RGB").crop(box)
            mask = Image.fromarray(source.masks[0]).convert("L").crop(box)
            zoom = rng.uniform(70, 235) / max(cut.size)
            size = np.maximum(np.multiply(cut.size, zoom).astype(int), 8)
            corner = rng.integers((240, 360) - size + 1) + np.array([240 * half, 0])
            soft = mask.resize(tuple(size)).filter(ImageFilter.GaussianBlur(1))
            scene.paste(cut.resize(tuple(size)), tuple(corner), soft)
            boxes.append([*corner, *(corner + size)])
        samples.append(pw.Sample(np.array(scene), boxes))
    return samples


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    model = pw.Objectness.fit(pasted_scenes(parser.parse_args().data))
    weights = {name: np.round(values, 4).tolist() for name, values in vars(model).items()}
    WEIGHTS.write_text(json.dumps(weights) + "\n")
