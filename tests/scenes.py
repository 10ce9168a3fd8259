"""Seeded synthetic pictures with objects of known shape and place."""

import json

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

import partwise as pw
from partwise.core.boxes import iou
from partwise.core.methods import class_of

SHAPES = {
    "flag": [(0, 0), (1, 0.25), (0.25, 0.55), (0.25, 1), (0, 1)],  # handed
    "cross": [
        *[(0.35, 0), (0.65, 0), (0.65, 0.35), (1, 0.35), (1, 0.65), (0.65, 0.65)],
        *[(0.65, 1), (0.35, 1), (0.35, 0.65), (0, 0.65), (0, 0.35), (0.35, 0.35)],
    ],
}


def background(rng, size=(200, 160)):
    noise = ndimage.gaussian_filter(rng.normal(size=(size[1], size[0], 3)), (3, 3, 0.8))
    picture = Image.fromarray((110 + 200 * noise).clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    for _ in range(5):
        pen.line((rng.random((2, 2)) * size).ravel().tolist(), tuple(rng.integers(255, size=3)), 2)
    return picture


def outline(box, label, mirrored=False):
    points = np.array(SHAPES[label], float)
    if mirrored:
        points[:, 0] = 1 - points[:, 0]
    return (points * np.subtract(box[2:], box[:2]) + box[:2]).ravel().tolist()


def scene(seed, boxes, labels="flag", size=(200, 160), mirrored=False):
    picture = background(np.random.default_rng(seed), size)
    labels = np.broadcast_to(labels, len(boxes))
    masks = [Image.new("1", size) for _ in boxes]
    for box, label, mask in zip(boxes, labels, masks, strict=True):
        ImageDraw.Draw(mask).polygon(outline(box, label, mirrored), 1)
        picture.paste((235, 225, 215), mask=mask)
    points = np.reshape([outline(box, "flag", mirrored) for box in boxes], (-1, 5, 2)) - 0.5
    return pw.Sample(np.array(picture), boxes, labels, outlines=masks, points=points)


def scenes(count, seed=0, labels=("flag",), extents=((44, 56),)):
    """Two objects a picture, one in each half."""
    rng, samples = np.random.default_rng(seed), []
    for index in range(count):
        boxes = []
        for half in (0, 1):
            extent = np.multiply(extents[(2 * index + half) % len(extents)], rng.uniform(0.9, 1.15))
            corner = [100 * half, 0] + rng.random(2) * (np.array([100, 160]) - extent)
            boxes.append(np.round([*corner, *(corner + extent)]))
        names = [labels[(index + half) % len(labels)] for half in (0, 1)]
        samples.append(scene(1000 * seed + index, boxes, names))
    return pw.Dataset(samples)


def somewhere(seed):
    corner = np.random.default_rng(seed).integers([50, 20])
    return scene(seed, [[*corner, *(corner + np.array([56, 66]))]], size=(120, 96))


def lessons(method):
    """A constellation learns from pictures that show one object, and from backgrounds."""
    if method != "constellation":
        return scenes(14)
    rng = np.random.default_rng(0)
    empty = [pw.Sample(background(rng, (120, 96))) for _ in range(16)]
    return pw.Dataset([*map(somewhere, range(20)), *empty])


def quick(method, **settings):
    """An untrained detector. Those on grey windows get small ones, which the scenes allow."""
    small = {
        "votes": {"views": 192},
        "cascade": {"side": 16, "trees": 45},
        "rowley": {"side": 14, "copies": 2},
        "schneiderman-kanade": {"side": 14},
        "sung-poggio": {"side": 14, "prototypes": 5, "axes": 16},
    }
    return class_of(method)(**small.get(method, {}) | settings)


def finds_exactly(found, boxes, least_iou=0.6):
    overlaps = iou(np.array(boxes, float), found.boxes)
    return len(found) == len(boxes) and (overlaps.max(axis=1) > least_iou).all()


def same(left, right, tolerance=0.0):
    return (
        left.labels.tolist() == right.labels.tolist()
        and np.allclose(left.boxes, right.boxes, rtol=0, atol=50 * tolerance)
        and np.allclose(left.scores, right.scores, rtol=0, atol=tolerance)
    )


def write_coco(folder, samples, name="labels.json"):
    (folder / "images").mkdir(parents=True, exist_ok=True)
    ids = dict(zip(pw.Dataset(samples).counts(), (90, 0, 7), strict=False))
    images, annotations = [], []
    for index, sample in enumerate(samples):
        file_name = f"images/{name[:-5]}-{index}.png"
        Image.fromarray(sample.image).save(folder / file_name)
        height, width = sample.image.shape[:2]
        images.append({"id": 10 + index, "file_name": file_name, "width": width, "height": height})
        for box, label, points in zip(
            sample.boxes.tolist(), sample.labels, sample.points, strict=True
        ):
            extent = [box[2] - box[0], box[3] - box[1]]
            row = {"id": len(annotations) + 1, "image_id": 10 + index, "category_id": ids[label]}
            row |= {"bbox": box[:2] + extent, "area": extent[0] * extent[1], "iscrowd": 0}
            if label in SHAPES:
                row["segmentation"] = [outline(box, label)]
            if sample.points.size:
                row["keypoints"] = np.insert(points, 2, 2, axis=1).ravel().tolist()
            annotations.append(row)
    categories = [{"id": number, "name": label} for label, number in ids.items()]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / name).write_text(json.dumps(document))
    return folder / name
