"""Winograd's convolution against the plain one."""

import numpy as np
import pytest

from partwise.methods.votes.winograd import Convolution

pytestmark = pytest.mark.kernels


def convolve(maps, weights, dilation):
    _, rows, columns, _ = maps.shape
    padded = np.pad(maps, [(0, 0), (dilation,) * 2, (dilation,) * 2, (0, 0)])
    shifted = [
        padded[:, y * dilation :, x * dilation :][:, :rows, :columns] for y, x in np.ndindex(3, 3)
    ]
    return np.concatenate(shifted, axis=3) @ weights


@pytest.mark.parametrize("dilation", [1, 2, 4])
@pytest.mark.parametrize("grid", [(1, 1), (8, 8), (7, 18)])
def test_the_result_and_its_gradients(rng, grid, dilation):
    maps, other_maps = rng.normal(size=(2, 2, *grid, 32)).astype(np.float32)
    weights, other_weights = rng.normal(size=(2, 9 * 32, 16)).astype(np.float32)
    pull = rng.normal(size=(2, *grid, 16)).astype(np.float32)
    convolution = Convolution(maps, weights, dilation)
    np.testing.assert_allclose(convolution.result(), convolve(maps, weights, dilation), atol=5e-3)
    # The result is linear in each, so a gradient tells the effect of any change.
    by_weights, by_maps = convolution.gradients(pull)
    expected = convolve(maps, other_weights, dilation), convolve(other_maps, weights, dilation)
    assert (by_weights * other_weights).sum() == pytest.approx((expected[0] * pull).sum(), abs=0.1)
    assert (by_maps * other_maps).sum() == pytest.approx((expected[1] * pull).sum(), abs=0.1)
