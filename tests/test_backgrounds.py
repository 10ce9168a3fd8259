"""Crops need enough background to be set against."""

import numpy as np
import pytest
from scenes import background, quick, scene

import partwise as pw
from partwise.core.methods import DETECTORS
from partwise.training.crops import check_background

CROPS = [
    pw.Sample(scene(seed, [[2, 2, 30, 30]], size=(32, 32)).image, [[0, 0, 32, 32]], "flag")
    for seed in range(8)
]
RNG = np.random.default_rng(0)
POOR = {
    "flat": [np.full((600, 800), 128, np.uint8)],
    "flat but for noise": [RNG.normal(128, 4, (600, 800)).astype(np.uint8)],
    "small": [background(RNG, (66, 40))],
    "repeated": [background(RNG, (66, 40))] * 50,
}


@pytest.mark.parametrize("method", DETECTORS)
def test_every_method_refuses_crops_with_one_flat_background(method):
    with pytest.raises(pw.PartwiseError, match="too little background"):
        quick(method).fit([*CROPS, pw.Sample(POOR["flat"][0])])


@pytest.mark.parametrize("kind", POOR)
def test_only_distinct_texture_counts_as_background(kind):
    samples = [*CROPS, *map(pw.Sample, POOR[kind])]
    with pytest.raises(pw.PartwiseError, match="too little background"):
        check_background(samples)
    check_background([*samples, pw.Sample(background(RNG))])
