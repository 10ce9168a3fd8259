"""A classifier's vocabulary, drawn as the edges that each SIFT word holds."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from partwise.core.errors import require
from partwise.features.dense_sift import DenseSIFT
from partwise.plot.glyphs import draw_strokes
from partwise.plot.panels import panels

_SHOWN = 24


def draw_vocabulary(encoder: Any) -> Figure:
    """Some words, mapped back from their principal components to descriptors."""
    if hasattr(encoder, "codebook_"):
        words = encoder.codebook_.words
        projection = encoder.codebook_.projection
        shift = encoder.codebook_.shift
    else:
        require(hasattr(encoder, "means_"), "This classifier has no words to draw.")
        words, projection, shift = encoder.means_, encoder.projection_, encoder.shift_
    require(
        encoder.extractor is None or isinstance(encoder.extractor, DenseSIFT),
        "Only words of dense SIFT can be drawn.",
    )
    shown = np.unique(np.linspace(0, len(words) - 1, _SHOWN).astype(int))
    descriptors = ((words[shown] - shift) @ np.linalg.pinv(projection))[:, :128].reshape(
        -1, 4, 4, 2, 4
    )
    figure, grid = panels([f"word {number}" for number in shown], 8, 1.2, 1.45)
    for axes, descriptor in zip(grid, descriptors, strict=True):
        draw_strokes(axes, np.square(descriptor.clip(0)).sum(axis=2), np.arange(4) * np.pi / 4)
    return figure
