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
    colours = Image.fromarray(colormaps["inferno"](np.sqrt(heat), bytes=True)[..., :3])
    return Image.blend(as_rgb(image).convert("L").convert("RGB"), colours, 0.65)
