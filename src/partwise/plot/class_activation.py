"""A classifier on the pretrained network: where it looks, and how it weighs the channels."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from partwise.core.arrays import Floats
from partwise.core.dataset import ImageLike
from partwise.core.errors import require
from partwise.imaging.filters import as_colour
from partwise.plot.panels import panels

_LIKELIEST = 3  # classes whose maps are shown
_CLASSES = 30  # whose weights are shown
_CHANNELS_A_CLASS = 4  # that are shown


def _class_weights(model: Any) -> Floats:
    """In shape (channels, classes), less what all classes share, which a softmax ignores."""
    require(
        getattr(model.learner_, "kernel", None) == "linear",
        "Only a linear SVM over the network can be drawn.",
    )
    weights = model.learner_.weights_
    return weights - weights.mean(axis=1, keepdims=True)


def activation_maps(model: Any, planes: Floats) -> Floats:
    """What each cell adds to each class's score, in shape (classes, rows, columns).

    References
    ----------
    Zhou, Khosla, Lapedriza, Oliva and Torralba, "Learning Deep Features for Discriminative
    Localization", CVPR 2016.
    """
    weights = _class_weights(model)
    layers = model.encoder_._layers(planes)
    side = max(layer.shape[1] for layer in layers)
    cells = np.concatenate(
        [
            layer.repeat(side // layer.shape[1], axis=1).repeat(side // layer.shape[2], axis=2)
            for layer in layers
        ]
    )
    return np.tensordot(weights.T, cells, 1)


def draw_activations(model: Any, image: ImageLike) -> Figure:
    """The picture, and the places that speak for each of its likeliest classes."""
    from partwise.encode.encoder import working_image

    planes = working_image(image)
    chances = model.predict_proba([image])[0]
    likeliest = np.argsort(-chances, kind="stable")[:_LIKELIEST]
    maps = activation_maps(model, planes)[likeliest].clip(0)
    pixels = as_colour(planes).transpose(1, 2, 0).clip(0, 255) / 255
    height, width = planes.shape[1:]
    titles = [f"{model.classes_[label]}: {chances[label]:.2f}" for label in likeliest]
    panel_height = float(np.clip(3.2 * height / width, 1, 6)) + 0.4
    figure, grid = panels(["Picture", *titles], 1 + _LIKELIEST, 3.2, panel_height)
    extent = 0, width, height, 0
    grid[0].imshow(pixels, extent=extent)
    for axes, heat in zip(grid[1:], maps / (maps.max() + 1e-12), strict=True):
        axes.imshow(pixels.mean(axis=2), "gray", vmin=0, vmax=1, extent=extent)
        axes.imshow(
            heat, "inferno", vmin=0, vmax=1, extent=extent, alpha=0.65, interpolation="bicubic"
        )
    return figure


def draw_class_weights(model: Any) -> Figure:
    """The channels that each class weighs most, and how alike the classes' weights are."""
    weights = _class_weights(model)[:, :_CLASSES].T
    count = len(weights)
    channels = np.argsort(-weights, axis=1)[:, :_CHANNELS_A_CLASS].ravel()
    directions = weights / (np.linalg.norm(weights, axis=1, keepdims=True) + 1e-12)
    titles = [
        f"Weights of each class's {_CHANNELS_A_CLASS} strongest channels",
        "Cosine between the classes' weights",
    ]
    figure, grid = panels(titles, 2, 6, 2.5 + 0.16 * count)
    if count < len(model.classes_):
        figure.suptitle(f"The first {count} of {len(model.classes_)} classes")
    names = [f"{label} ({number})" for number, label in enumerate(model.classes_[:count], 1)]
    for axes, values in zip(grid, (weights[:, channels], directions @ directions.T), strict=True):
        limit = float(np.abs(values).max())
        figure.colorbar(axes.imshow(values, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto"))
        axes.set_yticks(range(count), names, parse_math=False, fontsize=8)
    grid[1].set_xticks(range(count), [str(number + 1) for number in range(count)], fontsize=8)
    return figure
