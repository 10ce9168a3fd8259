"""Outliers and offsets change nothing else in a picture, and rare signal is no outlier."""

import numpy as np
import pytest
from scipy import ndimage

import partwise as pw
from partwise.features.edges import find_edges
from partwise.imaging import scaling


@pytest.fixture
def photograph(rng):
    smooth = ndimage.gaussian_filter(rng.normal(size=(150, 200)), 3)
    return np.clip(128 + 60 * smooth / smooth.std(), 0, 255).round()


PLACES = {
    "pixel": np.s_[71, 50],
    "cluster": np.s_[:2, :2],
    "scattered": np.s_[5::31, 7::29],
    "hole": np.s_[40:60, 50:80],
    "border": np.s_[:, :130],
}
NO_DATA = [
    ("f4", 1 / 255, 0, -9999),
    ("f4", 1 / 255, 0, np.nan),
    ("f4", 1 / 255, 0, np.inf),
    ("f4", 1 / 255, 0, np.finfo("f4").min),
    ("f8", 1 / 255, 0, np.finfo("f8").min),
    ("f4", 0.02, 290, 9.97e36),
    ("i2", 4095 / 255, 0, -9999),
    ("u2", 4095 / 255, 0, 65535),
    ("u2", 1, 7900, 0),
    (">u2", 1, 7900, 65535),
    ("i4", 1, 10**9, -1),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("dtype", "gain", "offset", "fill"), NO_DATA)
def test_no_data_leaves_the_rest_as_it_was(photograph, place, dtype, gain, offset, fill):
    stored, valid = (photograph * gain + offset).astype(dtype), np.ones(photograph.shape, bool)
    stored[PLACES[place]], valid[PLACES[place]] = fill, False
    image = pw.as_image(stored)[0]
    np.testing.assert_allclose(image[valid], photograph[valid], atol=0.1)
    assert 0 <= image.min() < image.max() < 255.01


@pytest.mark.parametrize("band", [500, 10**6])
def test_hot_and_dead_pixels_of_any_value_beside_a_border(photograph, rng, monkeypatch, band):
    monkeypatch.setattr(scaling, "_BAND_VALUES", band)
    stored = photograph + 7900
    stored[::31, ::29] = rng.uniform(9000, 60000, (5, 7))
    stored[9::31, 9::29] = rng.uniform(10, 7000, (5, 7))
    stored[:20], stored[-9:] = -9999, -32768
    valid = stored == photograph + 7900
    np.testing.assert_allclose(pw.as_image(stored)[0, valid], photograph[valid], atol=0.1)


@pytest.mark.parametrize("cell", [np.s_[50:53, 70:73], np.s_[90:102, 20:32], np.s_[33, 20:60]])
@pytest.mark.parametrize(("ground", "noise"), [(0, 0), (100, 5)])
@pytest.mark.parametrize(("level", "grain"), [(3000, 0), (3000, 40), (65535, 0)])
def test_rare_bright_cells_stand_out_from_their_ground(rng, cell, ground, noise, level, grain):
    stored = rng.normal(ground, noise, (600, 800))
    stored[cell] = rng.normal(level, grain, stored[cell].shape)
    image = pw.as_image(stored.astype("u2"))[0]
    assert image[cell].min() > 150
    assert image[200:].max() < 15


@pytest.mark.parametrize(("dtype", "white"), [("u2", 65535), ("u2", 4095), ("f4", 1)])
def test_a_copy_of_a_dull_picture_is_that_picture(photograph, dtype, white):
    dull = photograph // 8 + 100
    stored = dull * white / 255
    stored = (stored.round() if white > 1 else stored).astype(dtype)
    np.testing.assert_allclose(pw.as_image(stored)[0], dull, atol=0.05)


@pytest.mark.parametrize("labels", [(0, 26000, 26001, 26002), (0, 1, 2, 65535)])
def test_the_labels_of_a_mask_stay_apart(labels):
    mask = np.repeat([labels], 30, axis=1).repeat(40, axis=0).astype("u2")
    assert len(np.unique(pw.as_image(mask))) == 4


def test_a_hot_pixel_hides_no_edges_of_a_dim_picture():
    dim = np.full((80, 100), 10, np.float32)
    dim[20:60, 30:70] = 18
    clean = find_edges(dim).lookup >= 0
    dim[5, 5] = 255
    assert clean.sum() > 140
    np.testing.assert_array_equal(find_edges(dim).lookup[12:] >= 0, clean[12:])
