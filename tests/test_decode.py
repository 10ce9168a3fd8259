import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import partwise as pw
from partwise.imaging import decode
from partwise.io.folders import list_pictures


@pytest.fixture
def rgb(rng):
    return rng.integers(0, 256, (12, 20, 3), np.uint8)


def planes(pixels):
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def with_alpha(pixels, value=255):
    return np.dstack([pixels, np.full(pixels.shape[:2], value, pixels.dtype)])


def pillow(kind, convert=lambda pixels: pixels, **options):
    return lambda path, pixels: Image.fromarray(convert(pixels)).save(path, kind, **options)


def twelve_bits(pixels):
    return np.round(pixels / 255 * 4095).astype(np.uint16)


WRITERS = {
    "png": pillow("PNG"),
    "webp": pillow("WEBP", lossless=True),
    "netpbm": pillow("PPM"),
    "bmp": pillow("BMP"),
    "lzw tiff": pillow("TIFF", compression="tiff_lzw"),
    "alpha": pillow("PNG", with_alpha),
    "unused alpha": pillow("PNG", lambda pixels: with_alpha(pixels, 0)),
    "cmyk": lambda path, pixels: Image.fromarray(pixels).convert("CMYK").save(path, "TIFF"),
    "12-bit png": lambda path, pixels: path.write_bytes(
        imagecodecs.png_encode(twelve_bits(pixels))
    ),
    "16-bit png": lambda path, pixels: path.write_bytes(
        imagecodecs.png_encode(pixels * np.uint16(257))
    ),
    "12-bit tiff": lambda path, pixels: tifffile.imwrite(path, twelve_bits(pixels), byteorder=">"),
    "float tiff": lambda path, pixels: tifffile.imwrite(
        path, (pixels / 255).astype(np.float32), photometric="rgb" if pixels.ndim == 3 else None
    ),
    "12-bit netpbm": lambda path, pixels: path.write_bytes(
        b"P%d 20 12 65535\n" % (pixels.ndim + 3) + twelve_bits(pixels).astype(">u2").tobytes()
    ),
}


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_file_gives_the_plain_picture(kind, grey, rgb, tmp_path):
    pixels = np.ascontiguousarray(rgb[..., 0]) if grey else rgb
    path = tmp_path / "Übung 猫 1.JPG"  # the ending lies
    WRITERS[kind](path, pixels)
    assert np.abs(pw.as_image(path) - planes(pixels)).max() < 0.05
    assert decode.read_header(path).size == (20, 12)


def test_palette_planar_and_inverted_files(rgb, tmp_path):
    palette = Image.fromarray(rgb).quantize(64)
    palette.save(tmp_path / "palette.png")
    assert np.array_equal(
        pw.as_image(tmp_path / "palette.png"), planes(np.array(palette.convert("RGB")))
    )
    tifffile.imwrite(
        tmp_path / "planar.tif", planes(rgb), photometric="rgb", planarconfig="separate"
    )
    assert np.array_equal(pw.as_image(tmp_path / "planar.tif"), planes(rgb))
    tifffile.imwrite(tmp_path / "inverted.tif", 255 - rgb[..., 0], photometric="miniswhite")
    assert np.array_equal(pw.as_image(tmp_path / "inverted.tif"), planes(rgb[..., 0]))


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a / 255,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int64),
        lambda a: a * 1e-9,
        lambda a: a * 1e9,
        lambda a: a / 127.5 - 1,
        lambda a: np.asfortranarray(a),
        lambda a: np.broadcast_to(a[::-1].copy()[::-1], a.shape),
        Image.fromarray,
    ],
)
def test_arrays_of_any_range_and_layout(convert, rgb):
    rgb[0, :2] = [[0], [255]]
    np.testing.assert_allclose(pw.as_image(convert(rgb)), planes(rgb), atol=1e-3)


def test_transparent_pixels_are_white(rgb):
    rgba = with_alpha(rgb)
    rgba[:4, :, 3] = 0
    image = pw.as_image(rgba)
    assert (image[:, :4] == 255).all()
    assert np.array_equal(image[:, 4:], planes(rgb[4:]))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation, suffix, rgb, tmp_path):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[274] = orientation
    Image.fromarray(rgb).save(path, exif=exif)
    with Image.open(path) as opened:
        expected = np.array(ImageOps.exif_transpose(opened))
    assert expected.shape[0] == (20 if orientation > 4 else 12)
    assert np.array_equal(pw.as_image(path), planes(expected))
    assert decode.read_header(path).size == expected.shape[1::-1]
    with Image.open(path) as opened:
        assert np.array_equal(pw.as_image(opened), planes(expected))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((0, 4)), "shape"),
        (np.zeros((3, 40, 50)), "shape"),
        (np.full((4, 4), np.nan), "NaN"),
        (None, "pass a path"),
        ("nowhere.png", "no such picture"),
    ],
)
def test_bad_pictures_name_their_fault(image, message):
    with pytest.raises(pw.PartwiseError, match=message):
        pw.as_image(image)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_truncated_files_are_refused(suffix, rng, tmp_path):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(rng.integers(0, 256, (90, 90, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(pw.PartwiseError, match=f"cut.{suffix}: cannot be read"):
        pw.as_image(path)


def test_a_picture_over_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 20000 255\n")
    with pytest.raises(pw.PartwiseError, match="limit of 170,000,000 pixels"):
        pw.as_image(tmp_path / "huge.pgm")


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16", "F"])
def test_a_large_picture_is_taken_over_in_bands_unchanged(rng, monkeypatch, mode):
    picture = Image.fromarray(rng.integers(256, size=(23, 17, 4), dtype=np.uint8))
    picture = (picture.convert("L") if mode == "I;16" else picture).convert(mode)
    whole = pw.as_image(picture)
    monkeypatch.setattr("partwise.imaging.headers._BAND_PIXELS", 100)
    np.testing.assert_array_equal(pw.as_image(picture), whole)


def test_avif(tmp_path):
    Image.new("RGB", (20, 12), (200, 90, 30)).save(tmp_path / "a.avif")
    np.testing.assert_allclose(pw.as_image(tmp_path / "a.avif")[:, 5, 5], [200, 90, 30], atol=4)


def test_heic_without_its_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(pw.PartwiseError, match=r"a\.HEIC.*partwise\[heic\]"):
        pw.as_image(*list_pictures(tmp_path))
