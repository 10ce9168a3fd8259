"""One picture's labels, in the formats that have a file for each picture.

Each function takes the sample, its picture's file name and size, and all classes.
"""

import json
import math
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import Size, centres, sizes, turned_corners
from partwise.core.dataset import Sample


def objects_of(sample: Sample) -> Iterator[tuple[str, Doubles, bool]]:
    return zip(sample.labels.tolist(), sample.boxes, sample.ignore.tolist(), strict=True)


def _add(parent: Element, **children: Any) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)


def _annotation(sample: Sample, name: str, size: Size) -> tuple[Element, list[Element]]:
    """Pascal VOC's root, and its objects, which still lack their boxes."""
    root = Element("annotation")
    _add(root, filename=name)
    _add(SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    nodes = [SubElement(root, "object") for _ in sample.boxes]
    for node, (label, _, ignore), pose in zip(nodes, objects_of(sample), sample.poses, strict=True):
        _add(node, name=label, pose=pose or "Unspecified", difficult=int(ignore))
    return root, nodes


def as_xml(root: Element) -> str:
    indent(root)
    return tostring(root, "unicode") + "\n"


def voc(sample: Sample, name: str, size: Size, _: list[str]) -> str:
    root, nodes = _annotation(sample, name, size)
    for node, box in zip(nodes, sample.boxes, strict=True):
        edges = box + np.array([1, 1, 0, 0])  # VOC counts from 1, and includes the last pixel
        x0, y0, x1, y1 = (f"{edge:.2f}".rstrip("0").rstrip(".") for edge in edges)
        _add(SubElement(node, "bndbox"), xmin=x0, ymin=y0, xmax=x1, ymax=y1)
    return as_xml(root)


def rolabelimg(sample: Sample, name: str, size: Size, _: list[str]) -> str:
    root, nodes = _annotation(sample, name, size)
    for node, box, degrees in zip(nodes, *sample.turned_boxes, strict=True):
        x, y, width, height = np.round([*centres(box), *sizes(box)], 2).tolist()
        clockwise = round(math.radians(-degrees % 360), 6)
        _add(node, type="robndbox")
        _add(SubElement(node, "robndbox"), cx=x, cy=y, w=width, h=height, angle=clockwise)
    return as_xml(root)


def _yolo_rows(sample: Sample, shares: Doubles, classes: list[str]) -> str:
    return "".join(
        f"{classes.index(label)} {' '.join(f'{share:.7f}' for share in row.ravel())}\n"
        for label, row in zip(sample.labels.tolist(), shares, strict=True)
    )


def yolo(sample: Sample, _: str, size: Size, classes: list[str]) -> str:
    shares = np.hstack([centres(sample.boxes) / size, sizes(sample.boxes) / size])
    return _yolo_rows(sample, shares, classes)


def yolo_obb(sample: Sample, _: str, size: Size, classes: list[str]) -> str:
    return _yolo_rows(sample, turned_corners(*sample.turned_boxes) / size, classes)


def dota(sample: Sample, *_: Any) -> str:
    rows = zip(objects_of(sample), turned_corners(*sample.turned_boxes), strict=True)
    return "".join(
        f"{' '.join(f'{value:.2f}' for value in corners.ravel())} {label} {int(ignore)}\n"
        for (label, _, ignore), corners in rows
    )


def labelme(sample: Sample, name: str, size: Size, _: list[str]) -> str:
    places = sample.boxes if sample.dots is None else sample.dots
    shapes = [
        {
            "label": label,
            "points": place.reshape(-1, 2).round(2).tolist(),
            "group_id": None,
            "shape_type": "rectangle" if sample.dots is None else "point",
            "flags": {"difficult": True} if ignore else {},
        }
        for (label, _, ignore), place in zip(objects_of(sample), places, strict=True)
    ]
    picture = {"imagePath": name, "imageData": None, "imageWidth": size[0], "imageHeight": size[1]}
    document: dict[str, Any] = {"version": "5.0.0", "flags": {}, "shapes": shapes, **picture}
    return json.dumps(document, indent=1) + "\n"


def cvat_image(sample: Sample, name: str, size: Size, number: int) -> str:
    """One ``<image>`` of CVAT's file."""
    image = Element("image", id=str(number), name=name, width=str(size[0]), height=str(size[1]))
    for row, (box, degrees) in enumerate(zip(*sample.turned_boxes, strict=True)):
        if sample.dots is None:
            edges = zip(("xtl", "ytl", "xbr", "ybr"), box, strict=True)
            node = SubElement(image, "box", {key: f"{edge:.2f}" for key, edge in edges})
            node.set("rotation", f"{-degrees % 360:.2f}")
        else:
            node = SubElement(image, "points", points="{:.2f},{:.2f}".format(*sample.dots[row]))
        node.attrib |= {"label": str(sample.labels[row]), "occluded": "0"}
        if sample.ignore[row]:
            SubElement(node, "attribute", name="difficult").text = "true"
    return as_xml(image)
