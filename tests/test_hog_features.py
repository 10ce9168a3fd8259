import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import partwise as pw

pytestmark = pytest.mark.kernels

images = st.builds(
    lambda *shape: 255 * np.random.default_rng(1).random(shape, np.float32),
    st.sampled_from([1, 3]),
    st.integers(16, 45),
    st.integers(16, 45),
)
cells = st.sampled_from([2, 4, 6, 8])


def votes(image, bins, first_centre, interpolate=True):
    """Each pixel's gradient magnitude, shared among bins of 20 degrees."""
    padded = np.pad(image.astype(float), ((0, 0), (1, 1), (1, 1)), mode="reflect")
    gradient = (
        padded[:, 1:-1, 2:]
        - padded[:, 1:-1, :-2]
        + 1j * (padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1])
    )
    gradient = np.take_along_axis(gradient, np.abs(gradient).argmax(axis=0)[None], axis=0)[0]
    position = np.angle(gradient, deg=True)[..., None] / 20 - first_centre
    position = position if interpolate else np.floor(position + 0.5)
    distance = np.abs((position - np.arange(bins) + bins / 2) % bins - bins / 2)
    return np.abs(gradient)[..., None] * np.maximum(1 - distance, 0)


def tents(pixels, cell):
    offsets = (np.arange(pixels) + 0.5) / cell - np.arange(pixels // cell)[:, None] - 0.5
    return np.maximum(1 - np.abs(offsets), 0)


def plain_hog31(image, cell, interpolate):
    weights = tents(image.shape[1], cell), tents(image.shape[2], cell)
    signed = np.einsum("ry,cx,yxo->rco", *weights, votes(image, 18, 0, interpolate), optimize=True)
    both = np.dstack([signed, signed[..., :9] + signed[..., 9:]])
    energy = np.pad((both[..., 18:] ** 2).sum(axis=-1), 1, mode="edge")
    blocks = np.sqrt(sliding_window_view(energy, (2, 2)).sum(axis=(2, 3)) + 1)
    norms = sliding_window_view(blocks, (2, 2)).reshape(*both.shape[:2], 4, 1)
    clipped = np.minimum(both[:, :, None] / norms, 0.2)
    return np.dstack([clipped.sum(axis=2) / 2, clipped[..., :18].sum(axis=3) / np.sqrt(18)])


@given(images, cells, st.booleans())
def test_hog31(image, cell, gamma):
    expected = plain_hog31(np.sqrt(image) if gamma else image, cell, True)
    np.testing.assert_allclose(pw.HOG31(cell_size=cell, gamma=gamma)(image), expected, atol=2e-4)


def test_hog31_as_published_votes_for_the_nearest_orientation(rng):
    image = 255 * rng.random((3, 32, 40), np.float32)
    image[:, :, [1, -2]] = image[:, :, [0, -1]] = 0  # the border's exact 90 degrees would be a tie
    image[:, :, [2, -3]] = 255
    np.testing.assert_allclose(
        pw.HOG31(interpolate=False)(image), plain_hog31(image, 8, False), atol=2e-4
    )


@given(images, cells)
def test_dalal_triggs(image, cell):
    blocks = sliding_window_view(votes(image, 9, 0.5), (2 * cell, 2 * cell), (0, 1))[::cell, ::cell]
    weights = tents(2 * cell, cell) * np.exp(-0.5 * ((np.arange(2 * cell) + 0.5) / cell - 1) ** 2)
    raw = np.einsum("rcoyx,ay,bx->rcoab", blocks, weights, weights).reshape(*blocks.shape[:2], 36)
    clipped = np.minimum(raw / (np.linalg.norm(raw, axis=-1, keepdims=True) + 1), 0.2)
    expected = clipped / (np.linalg.norm(clipped, axis=-1, keepdims=True) + 1e-3)
    np.testing.assert_allclose(pw.DalalTriggsHOG(cell_size=cell)(image), expected, atol=2e-4)


@given(images, cells)
def test_colour_channels(image, cell):
    grid = pw.ColourHOG(cell_size=cell, colour_weight=0.5)(image)
    means = sliding_window_view(image, (cell, cell), (1, 2))[:, ::cell, ::cell].mean(axis=(3, 4))
    tint = np.broadcast_to(
        (means - means.mean(axis=0)) / (means.mean(axis=0) + 4), (3, *grid.shape[:2])
    )
    tint = 0.5 * tint / (np.abs(tint) + 0.2)
    np.testing.assert_allclose(grid[..., 31:], np.dstack([*tint, *-tint]).clip(0), atol=1e-4)
    assert np.array_equal(grid[..., :31], pw.HOG31(cell_size=cell)(image))


EXTRACTORS = [pw.HOG31(), pw.ColourHOG(cell_size=4), pw.DalalTriggsHOG()]


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_mirror_order_describes_the_mirrored_picture(extractor, rng):
    image = 255 * rng.random((3, 32, 48), np.float32)
    expected = extractor(image)[:, ::-1][..., extractor.mirror]
    np.testing.assert_allclose(extractor(image[..., ::-1]), expected, atol=2e-4)


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 4, 5), (3, 40, 40)])
def test_flat_pictures_have_zero_features(extractor, shape):
    assert not extractor(np.full(shape, 128, np.float32)).any()


def test_odd_cell_size_is_refused():
    with pytest.raises(pw.PartwiseError, match="even"):
        pw.HOG31(cell_size=5)
