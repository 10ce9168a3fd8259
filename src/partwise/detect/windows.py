"""From a bank's windows to reported objects and heat maps, at any angle."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import around, bounds, centres, clip, sizes, turned_corners
from partwise.core.detections import Detections
from partwise.core.workers import spread
from partwise.detect.base import USUAL_LIMIT, Search
from partwise.detect.scoring import ClassRule, merge_windows
from partwise.imaging.resample import Octaves
from partwise.search.filter_bank import FilterBank
from partwise.search.scan import scan

_SIZE_TOLERANCE = 1.15  # a box this far outside the sizes asked for is brought inside
_HEAT_SIDE = 512


def find_objects(
    picture: Octaves,
    bank: FilterBank,
    classes: Sequence[str],
    rules: Sequence[ClassRule],
    usual_threshold: float,
    search: Search,
) -> Detections:
    """Scan, then merge each class's windows. The threshold never changes a reported box."""
    floors = np.array(
        [rule.raw_score(search.threshold) - rule.voting_margin - 1e-6 for rule in rules]
    )
    turns = search.turns.tolist()

    def scan_at(angle: float) -> Doubles:
        pyramid = bank.pyramid(picture, angle)
        hits = scan(pyramid, bank, floors[bank.labels], search.jobs if len(turns) == 1 else 1)
        middles = centres(hits.refined) @ pyramid.to_picture[:, :2].T + pyramid.to_picture[:, 2]
        boxes = around(middles, sizes(hits.refined))
        return np.column_stack(
            [boxes, hits.scores, np.full(len(hits), angle), bank.labels[hits.templates]]
        )

    windows = np.concatenate(list(spread(scan_at, turns, search.jobs)))
    windows = windows[np.argsort(-windows[:, 4], kind="stable")]
    merged = []
    for label, rule in enumerate(rules):
        own = windows[windows[:, 6] == label]
        scores = rule.probability(own[:, 4])
        # Twice the limit, since some boxes are yet to be dropped for their size.
        limit = 2 * (
            search.max_detections or max(USUAL_LIMIT, int(np.sum(scores >= usual_threshold)))
        )
        kept, boxes, angles = merge_windows(own[:, :4], own[:, 4], rule, limit, own[:, 5])
        merged.append(np.column_stack([boxes, scores[kept], angles, own[kept, 6]]))
    objects = np.concatenate(merged)
    objects = objects[np.argsort(-objects[:, 4], kind="stable")]
    labels = np.array(classes)[objects[:, 6].astype(int)]
    turned = None if search.angles is None else objects[:, 5]
    return report(Detections(objects[:, :4], objects[:, 4], labels, turned), picture, search)


def report(found: Detections, picture: Octaves, search: Search) -> Detections:
    """Apply the threshold and the limits on size, turn boxes by their angles, and clip them."""
    size, heights = (picture.width, picture.height), sizes(found.boxes)[:, 1]
    zoom = np.clip(heights, search.min_size or 0, search.max_size or math.inf) / heights
    boxes = around(centres(found.boxes), sizes(found.boxes) * zoom[:, None])
    wanted = (found.scores >= search.threshold) & (
        np.abs(np.log(zoom)) <= math.log(_SIZE_TOLERANCE)
    )
    if found.angles is None:
        found = replace(found, boxes=clip(boxes, size))
        wanted &= sizes(found.boxes)[:, 1] >= (search.min_size or 0) - 1e-6
    else:
        points = turned_corners(boxes, found.angles)
        found = replace(
            found,
            boxes=clip(bounds(points), size),
            angles=180 - (180 - found.angles) % 360,
            corners=points,
        )
    return found[wanted & (sizes(found.boxes) >= 1).all(axis=1)]


def heat_map(
    picture: Octaves, bank: FilterBank, rules: Sequence[ClassRule], search: Search
) -> Floats:
    """For each pixel, the highest probability of any window that is centred on it."""
    stride = max(max(picture.width, picture.height) / _HEAT_SIDE, 1)
    heat = np.zeros(
        (math.ceil(picture.height / stride), math.ceil(picture.width / stride)), np.float32
    )
    for angle in search.turns.tolist():
        pyramid = bank.pyramid(picture, angle)
        to_turned = np.linalg.inv(np.vstack([pyramid.to_picture, [0, 0, 1]]))[:2] * [
            stride,
            stride,
            1,
        ]
        for index, tile in enumerate(pyramid.tiles):
            for template, scores in zip(
                bank.templates, bank.scores(tile, pyramid.grid(index)), strict=True
            ):
                # A frame of zeros keeps the tile's edge from repeating over the picture.
                chances = np.pad(rules[template.label].probability(scores), 1).astype(np.float32)
                to_grid = to_turned * tile.scale / bank.space.cell
                to_grid[:, 2] += (
                    1.5 - bank.space.trim / 2 - centres(template.box) - [tile.left, tile.top]
                )
                if chances.any():
                    np.maximum(
                        heat, Octaves(chances[None]).warp(to_grid[None], *heat.shape)[0], out=heat
                    )
    return Octaves(heat[None]).resize(stride, picture.height, picture.width)[0].clip(0, 1)
