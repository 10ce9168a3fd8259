"""Every picture of a TIFF is read, in order, and its samples mean what its tags say."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import partwise as pw
from partwise.imaging.decode import read_header

PALETTE = (np.arange(256) * [[0], [257], [0]]).astype("u2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def flat(values, size=(24, 32)):
    return np.multiply.outer(values, np.ones(size)).astype("u1")


def first_pixels(path):
    return [pw.as_image(frame.image)[:, 0, 0].tolist() for frame in pw.read_frames(path)]


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("odd_size", [(48, 33), (12, 16)])
@pytest.mark.parametrize("count", [4, 10])
def test_pages_of_other_sizes_keep_their_place(path, metadata, odd_size, count):
    with tifffile.TiffWriter(path) as file:
        for number in range(count):
            file.write(flat(number, odd_size if number == 2 else (24, 32)), metadata=metadata)
    assert first_pixels(path) == [[number] for number in range(count)]


def test_each_page_of_a_cmyk_stack(path):
    inks = np.moveaxis(flat([[55, 0, 0, 0], [0, 155, 0, 0]]), 1, -1)
    tifffile.imwrite(path, inks, photometric="separated")
    assert first_pixels(path) == [[200, 255, 255], [255, 100, 255]]


def test_masks_and_previews_are_no_pages(path):
    with tifffile.TiffWriter(path) as file:
        file.write(flat(20), metadata=None)
        file.write(np.ones((24, 32), bool), subfiletype=4, photometric="mask", metadata=None)
        file.write(flat(20, (5, 7)), subfiletype=1, metadata=None)
    assert first_pixels(path) == [[20]]


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"colormap": PALETTE}])
def test_imagej_stacks_of_channels(path, options):
    stack = flat([[10, 20], [30, 40], [50, 60]])
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TCYX"}, **options)
    assert first_pixels(path) == [[10, 20, 0], [30, 40, 0], [50, 60, 0]]


def test_every_ome_position_is_read(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(flat([[1, 2], [3, 4]]), metadata={"axes": "CZYX"})
        file.write(flat([5, 6], (30, 20)), metadata={"axes": "CYX"})
    assert first_pixels(path) == [[1, 3, 0], [2, 4, 0], [5, 6, 0]]


@pytest.mark.parametrize("shape", [(24, 32, 6), (24, 32, 1), (1, 24, 32), (1, 1), (1, 9)])
def test_an_array_that_was_saved_without_axes(path, rng, shape):
    array = rng.integers(256, size=shape, dtype="u1")
    tifffile.imwrite(path, array)
    expected = array[0] if shape == (1, 24, 32) else array
    np.testing.assert_array_equal(pw.as_image(path), pw.as_image(expected))


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1), ("?", 1)])
def test_white_is_zero(path, dtype, white):
    stored = (np.eye(8) * white).astype(dtype)
    tifffile.imwrite(path, stored, photometric="miniswhite")
    np.testing.assert_allclose(pw.as_image(path)[0], 255 - 255 * np.eye(8), atol=0.01)


@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "YCbCr"])
def test_every_colour_space_is_turned_upright(path, rng, mode):
    picture = Image.fromarray(rng.integers(256, size=(12, 20, 3), dtype="u1")).convert(mode)
    picture.save(path, tiffinfo={274: 6}, compression="jpeg" if mode == "YCbCr" else None)
    picture.save(path.with_stem("plain"), compression="jpeg" if mode == "YCbCr" else None)
    plain = pw.as_image(path.with_stem("plain"))
    assert np.abs(plain - pw.as_image(picture)).mean() < (30 if mode == "YCbCr" else 0.01)
    np.testing.assert_array_equal(pw.as_image(path), np.rot90(plain, -1, (1, 2)))
    assert read_header(path).size == (12, 20)


@pytest.mark.parametrize(("dtype", "fill"), [("f4", 1234), ("u2", 1234), ("i2", -5)])
def test_a_declared_no_data_value_is_black(path, dtype, fill):
    stored = np.full((40, 256), fill, dtype)
    stored[:6] = 7900 + np.arange(256)
    tifffile.imwrite(path, stored, extratags=[(42113, "s", 0, str(fill))])
    image = pw.as_image(path)[0]
    np.testing.assert_allclose(image[0], np.arange(256), atol=1)
    assert not image[6:].any()


def test_near_infrared_is_a_channel_and_opacity_is_not(path, rng):
    bands = rng.integers(256, size=(24, 32, 4), dtype="u1")
    tifffile.imwrite(path, bands)
    np.testing.assert_array_equal(pw.as_image(path), bands.transpose(2, 0, 1))
    bands[:10, :, 3], bands[12:, :, 3] = 0, 255
    tifffile.imwrite(path, bands)
    np.testing.assert_array_equal(pw.as_image(path), pw.as_image(bands))
    assert (pw.as_image(path)[:, :10] == 255).all()
