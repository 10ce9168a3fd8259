"""Digests by which a model knows its training pictures again, wherever they lie."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from partwise.core.dataset import ImageLike, Sample
from partwise.core.signatures import BMP_565, DEEP_PNG, first_bytes
from partwise.core.workers import parallel_map

_DIGITS = 16  # 64 bits: a million pictures meet a million others without a collision
_EVERYDAY_FORMATS = ("JPEG", "PNG", "BMP", "WEBP")


def picture_digests(samples: Iterable[Sample | ImageLike], jobs: int | None = None) -> list[str]:
    """Give each picture a digest of 16 hexadecimal digits, which its name and labels do not affect.

    Arrays, PIL images and everyday 8-bit files are known by their upright pixels, so a picture
    that is loaded, or saved without loss, keeps its digest. Other files are known by their bytes.
    Models store these digests, so the recipe must not change.

    Parameters
    ----------
    samples
        Samples, or the pictures themselves.
    jobs
        Threads. Default: the cores available to the process.
    """
    images = [getattr(sample, "image", sample) for sample in samples]
    return [digest[:_DIGITS] for digest in parallel_map(_digest, images, jobs)]


def _digest(image: Any) -> str:
    if isinstance(image, str | os.PathLike):
        return _digest_of_file(Path(image))
    if isinstance(image, Image.Image):
        image = ImageOps.exif_transpose(image)
        image = image.convert("RGB") if image.mode == "P" else image
    return _digest_of_pixels(np.asarray(image))


def _digest_of_file(path: Path) -> str:
    try:
        start = first_bytes(path)
        has_16_bits = DEEP_PNG.match(start) or BMP_565.match(start)
        with Image.open(path, formats=_EVERYDAY_FORMATS) as picture:
            if picture.mode in ("L", "RGB", "RGBA", "P") and not has_16_bits:
                return _digest(picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        pass
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):  # whatever uses the picture reports it
        return hashlib.sha256(os.fsencode(path)).hexdigest()


def _digest_of_pixels(pixels: NDArray[Any]) -> str:
    pixels = np.atleast_3d(pixels)
    # A grey picture is the same picture in three equal channels.
    if all(np.array_equal(pixels[..., 0], pixels[..., k]) for k in range(1, pixels.shape[-1])):
        pixels = pixels[..., :1]
    digest = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode())
    digest.update(pixels.tobytes())
    return digest.hexdigest()
