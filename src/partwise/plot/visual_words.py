"""A classifier's words: the edges that each holds, its patches in a picture, and its topics."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import around
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.features.dense_sift import DenseSIFT
from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves
from partwise.learn.nearest import Neighbours
from partwise.plot.glyphs import draw_strokes
from partwise.plot.panels import Sheet, panels

_SHOWN = 24  # words of a vocabulary
_PATCHES = 4  # along each side of one word's sheet
_PATCH_SIDE = 24  # pixels
_PATCH_WORDS = 10  # whose patches are shown
_TOPICS = 8  # that are shown
_WORDS_A_TOPIC = 6


def word_space(encoder: Any) -> tuple[Floats, Floats, Floats]:
    """The words, and the projection and shift that take a descriptor to them."""
    if hasattr(encoder, "codebook_"):
        return encoder.codebook_.words, encoder.codebook_.projection, encoder.codebook_.shift
    require(hasattr(encoder, "means_"), "This classifier has no words to draw.")
    return encoder.means_, encoder.projection_, encoder.shift_


def _draw_words(grid: list[Axes], encoder: Any, numbers: Any) -> None:
    """Mapped back from their principal components to descriptors."""
    words, projection, shift = word_space(encoder)
    require(
        isinstance(encoder._extractor, DenseSIFT),
        "Only words of dense SIFT can be drawn. Give a picture, to see their patches.",
    )
    descriptors = ((words[numbers] - shift) @ np.linalg.pinv(projection))[:, :128]
    for axes, descriptor in zip(grid, descriptors.reshape(-1, 4, 4, 2, 4), strict=True):
        draw_strokes(axes, np.square(descriptor.clip(0)).sum(axis=2), np.arange(4) * np.pi / 4)


def draw_vocabulary(encoder: Any) -> Figure:
    shown = np.unique(np.linspace(0, len(word_space(encoder)[0]) - 1, _SHOWN).astype(int))
    figure, grid = panels([f"word {number}" for number in shown], 8, 1.2, 1.45)
    _draw_words(grid, encoder, shown)
    return figure


def draw_topics(model: Any) -> Figure:
    """A row for each of the first topics, with the words that set it apart."""
    chances = model.learner_.components_
    lifts = chances * np.log((chances + 1e-9) / (chances.mean(axis=0) + 1e-9))
    shown = np.argsort(-lifts[:_TOPICS], axis=1)[:, :_WORDS_A_TOPIC]
    titles = [
        f"{f'topic {topic + 1}' * (place == 0)}\nword {word}: {chances[topic, word]:.0%}"
        for (topic, place), word in np.ndenumerate(shown)
    ]
    figure, grid = panels(titles, shown.shape[1], 1.35, 1.6)
    _draw_words(grid, model.encoder_, shown.ravel())
    return figure


def draw_word_patches(model: Any, image: ImageLike) -> Figure:
    """Where a picture's commonest words lie, and the patches that are nearest to each."""
    from partwise.encode.encoder import working_image

    space = word_space(model.encoder_)
    planes = working_image(image)
    points, sizes, descriptors, _ = model.encoder_._extractor(planes)
    require(len(sizes), "The picture holds no features.")
    nearest, distances = nearest_words(descriptors, *space)
    counts = np.bincount(nearest)
    common = np.argsort(-counts, kind="stable")[: min(_PATCH_WORDS, np.count_nonzero(counts))]
    chances = model.predict_proba([image])[0]
    picture = Octaves(as_colour(planes))
    figure = Sheet(12, 4.6)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(1, 1.5))[0]
    whole = left.add_subplot(xticks=[], yticks=[])
    whole.imshow(picture.planes.transpose(1, 2, 0).clip(0, 255) / 255)
    whole.set_title(f"{model.classes_[chances.argmax()]}: {chances.max():.2f}", parse_math=False)
    for place, word in enumerate(common.tolist()):
        members = np.flatnonzero(nearest == word)
        whole.scatter(*points[members].T, 7, f"C{place}", linewidths=0)
        closest = members[np.argsort(distances[members])[: _PATCHES**2]]
        axes = right.add_subplot(2, _PATCH_WORDS // 2, place + 1, xticks=[], yticks=[])
        axes.imshow(_patch_sheet(picture, around(points[closest], sizes[closest, None])))
        axes.set_title(f"word {word}: {counts[word]}", color=f"C{place}", fontsize=10)
    return figure


def nearest_words(
    descriptors: Floats, words: Floats, projection: Floats, shift: Floats
) -> tuple[Ints, Floats]:
    used = projection.any(axis=0)  # a Fisher vector's words also have a place
    nearest, distances = Neighbours(words[:, used])((descriptors @ projection + shift)[:, used], 1)
    return nearest[:, 0], distances[:, 0]


def _patch_sheet(picture: Octaves, boxes: Doubles) -> Doubles:
    sheet = np.ones((_PATCHES, _PATCH_SIDE + 2, _PATCHES, _PATCH_SIDE + 2, 3))
    for number, box in enumerate(boxes.tolist()):
        patch = picture.crop(box, _PATCH_SIDE, _PATCH_SIDE).transpose(1, 2, 0)
        sheet[number // _PATCHES, 1:-1, number % _PATCHES, 1:-1] = patch.clip(0, 255) / 255
    return sheet.reshape(_PATCHES * (_PATCH_SIDE + 2), -1, 3)
