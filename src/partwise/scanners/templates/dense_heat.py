"""The heat map of a detector that scores every window."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from partwise.core.arrays import Floats
from partwise.core.boxes import centres
from partwise.core.workers import parallel_map
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import ClassRule
from partwise.imaging.octaves import Octaves
from partwise.search.filter_bank import FilterBank

_HEAT_SIDE = 512  # pixels, at which the map is drawn before it is enlarged


def dense_heat_map(
    picture: Octaves, bank: FilterBank, rules: Sequence[ClassRule], search: SearchOptions
) -> Floats:
    """For each pixel, the highest probability of any window that is centred on it."""
    stride = max(max(picture.size) / _HEAT_SIDE, 1)
    shape = math.ceil(picture.height / stride), math.ceil(picture.width / stride)
    heat = np.zeros(shape, np.float32)
    for angle in search.turns.tolist():
        upright, to_picture = picture.turned_back(angle)
        pyramid = bank.pyramid(upright)
        to_upright = np.linalg.inv(np.vstack([to_picture, [0, 0, 1]]))[:2] * [stride, stride, 1]
        score_tile = partial(bank.score_maps, pyramid)
        maps = parallel_map(score_tile, range(len(pyramid.tiles)), search.jobs)
        for tile, by_template in zip(pyramid.tiles, maps, strict=True):
            for template, scores in zip(bank.templates, by_template, strict=True):
                # A frame of zeros keeps the tile's edge from repeating over the picture.
                chances = np.pad(rules[template.label].probability(scores), 1).astype(np.float32)
                first_centre = centres(template.box) + bank.space.trim / 2 + [tile.left, tile.top]
                to_grid = to_upright * tile.scale / bank.space.cell
                to_grid[:, 2] += 1.5 - first_centre  # the frame, and half a cell
                if chances.any():
                    warped = Octaves(chances[None]).warp(to_grid[None], *shape)[0]
                    np.maximum(heat, warped, out=heat)
    return Octaves(heat[None]).resize(stride, picture.height, picture.width)[0].clip(0, 1)
