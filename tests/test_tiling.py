"""Cutting axes and pictures into overlapping pieces."""

import numpy as np
import pytest

from partwise.imaging.tiling import cut_axis, cut_picture


@pytest.mark.parametrize("stop", [5, 12, 13, 14, 23, 57])
def test_each_window_lies_whole_in_one_span(stop):
    spans = cut_axis(-2, stop, 10, after=5)
    starts = [start for span in spans for start in range(span.start, span.stop - 5)]
    assert starts == list(range(-2, stop - 5))


@pytest.mark.parametrize("size", [(1, 1), (40, 41), (100, 33)])
def test_each_pixel_has_one_owner_that_holds_its_halo(size):
    pixels = np.array(list(np.ndindex(size)))
    pieces = cut_picture(size, 32, 8)
    assert (sum(piece.owns(pixels) for piece in pieces) == 1).all()
    for piece in pieces:
        assert piece.box == tuple(np.add(piece.owned, (-8, -8, 8, 8)).clip(0, size * 2))
        assert piece.box[0] % 8 == piece.box[1] % 8 == 0
