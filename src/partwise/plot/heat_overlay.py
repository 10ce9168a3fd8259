"""Scores laid over their picture."""

import numpy as np
from PIL import Image

from partwise.core.arrays import Floats
from partwise.core.dataset import ImageLike
from partwise.plot.annotate import as_rgb


def overlay_heat(image: ImageLike, heat: Floats) -> Image.Image:
    """Colour a grey copy of the picture by scores in 0..1, from black over red to pale yellow."""
    from matplotlib import colormaps

    # The root shows weak responses too, and keeps one scale for all pictures.
    levels = Image.fromarray((255 * np.sqrt(heat)).astype(np.uint8))
    levels.putpalette(colormaps["inferno"](np.arange(256), bytes=True)[:, :3].tobytes())
    return Image.blend(as_rgb(image).convert("L").convert("RGB"), levels.convert("RGB"), 0.65)
