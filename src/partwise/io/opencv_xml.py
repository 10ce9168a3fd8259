"""OpenCV's cascade files, in both of their layouts."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from partwise.core.errors import PartwiseError, require
from partwise.core.files import PathLike, replacing
from partwise.io.text import parse_xml
from partwise.methods.cascade.cascade_detector import CascadeDetector
from partwise.scanners.patches.cascade import Cascade

_SLACK = np.float32(1e-5)  # that OpenCV takes off each stage's threshold
_Feature = tuple[list[list[float]], bool]  # rows of (x, y, width, height, weight), and tilted
_Node = tuple[_Feature, list[float], list[int], list[float]]  # its test, children and leaves


def read_cascade(path: Path) -> CascadeDetector:
    """The class is named after the file, without OpenCV's prefix."""
    root = next(iter(parse_xml(path)), None)
    if root is None or root.find("stages") is None:
        raise PartwiseError(f"{path}: this XML file is not an OpenCV cascade: it has no <stages>.")
    try:
        cascade = _read_old(root) if root.find("size") is not None else _read_new(root)
    except PartwiseError as error:
        raise PartwiseError(f"{path}: the cascade cannot be used: {error}.") from error
    label = path.stem.removeprefix("haarcascade_").removeprefix("lbpcascade_")
    return CascadeDetector._from_opencv(cascade, label or "object")


def _numbers(node: Any, tag: str, count: int | None = None) -> list[float]:
    try:
        numbers = [float(word) for word in (node.findtext(tag) or "").split()]
    except ValueError as error:
        raise PartwiseError(f"<{tag}> holds something that is not a number") from error
    require(numbers, f"<{tag}> is missing")
    require(count in (None, len(numbers)), f"<{tag}> has {len(numbers)} numbers, not {count}")
    require(
        all(abs(value) < 1e30 for value in numbers), f"<{tag}> holds a number that is out of range"
    )
    return numbers


def _haar_feature(node: Any) -> _Feature:
    rectangles = [_numbers(row, ".", 5) for row in node.iterfind("rects/_")]
    require(1 <= len(rectangles) <= 3, f"a feature has {len(rectangles)} rectangles, not 1 to 3")
    padded = rectangles + [[0.0] * 5] * (3 - len(rectangles))
    return padded, (node.findtext("tilted") or "0").strip() != "0"


def _read_new(root: Any) -> Cascade:
    kind = (root.findtext("featureType") or "").strip()
    require(kind in ("HAAR", "LBP"), f"its features are {kind or 'not named'}, not HAAR or LBP")
    features = [
        _haar_feature(node) if kind == "HAAR" else ([[*_numbers(node, "rect", 4), 0]] * 3, False)
        for node in root.iterfind("features/_")
    ]
    stages = []
    for stage in root.iterfind("stages/_"):
        (threshold,) = _numbers(stage, "stageThreshold", 1)
        trees = stage.iterfind("weakClassifiers/_")
        stages.append((threshold, [_tree(tree, features, kind == "LBP") for tree in trees]))
    return _assemble(_numbers(root, "width", 1) + _numbers(root, "height", 1), stages)


def _tree(tree: Any, features: list[_Feature], lbp: bool) -> list[_Node]:
    numbers = _numbers(tree, "internalNodes")
    leaves = _numbers(tree, "leafValues")
    step = 11 if lbp else 4
    require(
        len(numbers) % step == 0, f"<internalNodes> has {len(numbers)} numbers, not {step} a node"
    )
    nodes = []
    for start in range(0, len(numbers), step):
        *sides, feature = map(int, numbers[start : start + 3])
        require(
            0 <= feature < len(features),
            f"a node names feature {feature}, but there are {len(features)}",
        )
        require(
            -min(sides) < len(leaves),
            f"a node names leaf {-min(sides)}, but its tree has {len(leaves)}",
        )
        values = [0.0 if side > 0 else leaves[-side] for side in sides]
        children = [max(side, 0) for side in sides]
        nodes.append((features[feature], numbers[start + 3 : start + step], children, values))
    return nodes


def _read_old(root: Any) -> Cascade:
    stages = []
    for number, stage in enumerate(root.iterfind("stages/_")):
        straight = (stage.findtext("next") or "-1").strip() == "-1"
        require(straight, f"stage {number} branches; convert it to a plain chain of stages")
        trees = [
            [_old_node(node) for node in tree.iterfind("_")] for tree in stage.iterfind("trees/_")
        ]
        stages.append((_numbers(stage, "stage_threshold", 1)[0], trees))
    return _assemble(_numbers(root, "size", 2), stages)


def _old_node(node: Any) -> _Node:
    require(node.find("feature") is not None, "a node has no <feature>")
    children, leaves = [0, 0], [0.0, 0.0]
    for side, name in enumerate(("left", "right")):
        if node.find(f"{name}_val") is None:
            children[side] = int(_numbers(node, f"{name}_node", 1)[0]) or -1
        else:
            (leaves[side],) = _numbers(node, f"{name}_val", 1)
    return _haar_feature(node.find("feature")), _numbers(node, "threshold", 1), children, leaves


def _assemble(size: list[float], stages: list[tuple[float, list[list[_Node]]]]) -> Cascade:
    trees = [tree for _, stage in stages for tree in stage]
    require(any(trees), "it has no stages")
    features, tests, children, leaves = zip(*(node for tree in trees for node in tree), strict=True)
    rectangles = np.array([rows for rows, _ in features])
    table = np.array(tests)
    words = table.clip(-(2**31), 2**32).astype(np.int64)[: None if table.shape[1] > 1 else 0]
    return Cascade(
        (int(size[0]), int(size[1])),
        rectangles[..., :4].clip(-1, 1e6).astype(np.int64),
        rectangles[..., 4].astype(np.float32),
        np.array([tilted for _, tilted in features]),
        table[:, 0].astype(np.float32),
        np.array(children, float).clip(-1, 1e9).astype(np.int64),
        np.array(leaves, np.float32),
        np.cumsum([len(tree) for tree in trees]),
        np.cumsum([len(stage) for _, stage in stages]),
        np.array([threshold for threshold, _ in stages], np.float32) - _SLACK,
        (words[..., None] >> np.arange(32) & 1).astype(bool).reshape(-1, 256),
    )


def write_cascade(model: Any, path: PathLike, label: str | None) -> None:
    """One class of a cascade, in the newer layout."""
    require(
        isinstance(model, CascadeDetector),
        f"Only a cascade can be written for OpenCV, not {model.method}. Train with --method "
        "cascade.",
    )
    names = ", ".join(model.classes_)
    require(
        label or len(model.classes_) == 1, f"A file holds one class. Choose with --label: {names}."
    )
    require(label in (None, *model.classes_), f"The model has no class {label!r}. It has: {names}.")
    views = [view for view in model.views_ if label in (None, model.classes_[view.label])]
    require(
        len(views) == 1,
        f"The class has {len(views)} window shapes, but a file holds one. Train with --set "
        "shapes=1.",
    )
    document = _document(model._for_opencv(views[0]).independent())
    indent(document)
    with replacing(path) as stream:
        stream.write(b'<?xml version="1.0"?>\n' + tostring(document) + b"\n")


def _add(parent: Element, tag: str, *values: Any) -> Element:
    node = SubElement(parent, tag)
    words = (f"{value:.9e}" if isinstance(value, np.floating) else str(value) for value in values)
    node.text = " ".join(words) or None
    return node


def _document(cascade: Cascade) -> Element:
    document = Element("opencv_storage")
    lbp = len(cascade.subsets) > 0
    root = SubElement(document, "cascade", type_id="opencv-cascade-classifier")
    counts = np.diff(cascade.stage_ends, prepend=0)
    _add(root, "stageType", "BOOST")
    _add(root, "featureType", "LBP" if lbp else "HAAR")
    _add(root, "height", cascade.size[1])
    _add(root, "width", cascade.size[0])
    _add(_add(root, "stageParams"), "maxWeakCount", counts.max())
    _add(_add(root, "featureParams"), "maxCatCount", 256 * lbp)
    _add(root, "stageNum", len(counts))
    stages, features = _add(root, "stages"), _add(root, "features")
    trees = np.split(np.arange(len(cascade.rectangles)), cascade.tree_ends[:-1])
    for end, count, threshold in zip(
        cascade.stage_ends, counts, cascade.stage_thresholds, strict=True
    ):
        stage = _add(stages, "_")
        _add(stage, "maxWeakCount", count)
        _add(stage, "stageThreshold", threshold + _SLACK)
        weak = _add(stage, "weakClassifiers")
        for nodes in trees[end - count : end]:
            _add_tree(_add(weak, "_"), cascade, nodes.tolist())
    for rectangles, weights, tilted in zip(
        cascade.rectangles, cascade.weights, cascade.tilted, strict=True
    ):
        feature = _add(features, "_")
        if lbp:
            _add(feature, "rect", *rectangles[0])
            continue
        listed = _add(feature, "rects")
        for number in range(3 if weights[2] else 2):
            _add(listed, "_", *rectangles[number], weights[number])
        _add(feature, "tilted", int(tilted))
    return document


def _add_tree(tree: Element, cascade: Cascade, nodes: list[int]) -> None:
    numbers: list[Any] = []
    leaves: list[np.float32] = []
    for node in nodes:
        for child, leaf in zip(cascade.children[node], cascade.leaves[node], strict=True):
            numbers.append(child or -len(leaves))
            leaves += [] if child else [leaf]
        if len(cascade.subsets):
            numbers += [node, *np.packbits(cascade.subsets[node], bitorder="little").view("<i4")]
        else:
            numbers += [node, cascade.thresholds[node]]
    _add(tree, "internalNodes", *numbers)
    _add(tree, "leafValues", *leaves)
