"""Figures of what a model learned, and of what it sees in a picture."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from partwise.core.dataset import ImageLike, Sample
from partwise.core.errors import require, require_fitted
from partwise.detect.base import Detector
from partwise.imaging.samples import readable
from partwise.methods.hog.hog_detector import HOGDetector
from partwise.methods.ism.ism_detector import ImplicitShapeModel
from partwise.plot.annotate import annotate
from partwise.plot.class_activation import draw_activations, draw_class_weights
from partwise.plot.glyphs import draw_glyphs
from partwise.plot.heat_overlay import overlay_heat
from partwise.plot.network_votes import draw_voters, draw_voting_model
from partwise.plot.panels import panels
from partwise.plot.parts import draw_components, draw_stars, draw_structures
from partwise.plot.patches import draw_cascades, draw_networks, draw_prototypes, draw_tables
from partwise.plot.training_patches import draw_bag_patches, draw_ism_patches, draw_part_patches
from partwise.plot.visual_words import draw_topics, draw_vocabulary, draw_word_patches
from partwise.plot.votes import draw_recognition, draw_words
from partwise.plot.weak import draw_constellation, draw_layout, draw_subwindows

_SHOWN_SIDE = 1400  # Matplotlib is slow to reduce a large picture


def explain(
    model: Any, image: ImageLike | None = None, *, data: Iterable[Sample] | None = None
) -> Figure:
    """Draw what a model learned or, given a picture, what it sees there.

    Parameters
    ----------
    model : Detector or ImageClassifier
        A trained one.
    image : path, PIL image or array, optional
        A picture to search or to classify.
    data : iterable of Sample, optional
        The training pictures of a `VotingDetector`, an `ImplicitShapeModel`, a
        `ConstellationModel` or a classifier of visual words. The figure then shows their real
        patches: those behind what is found in ``image`` or, without that, behind the model's
        strongest votes, words or parts. Each picture costs about one detection.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> pw.explain(pw.load("model.pw")).savefig("learned.png")
    """
    if model.method == "votes":
        require_fitted(model, "classes_")
        samples = None if data is None else readable(data)
        if image is None:
            return draw_voting_model(model, samples)
        return draw_voters(model, image, samples)
    if data is not None:
        require(
            model.method in _WITH_PATCHES,
            "Training data explains votes, ism, a constellation or a classifier of visual words, "
            f"but not {model.method}.",
        )
        return _WITH_PATCHES[model.method](model, readable(data), image)
    if model.method == "classifier":
        if hasattr(model.encoder_, "weights_"):  # the pretrained network's
            return draw_class_weights(model) if image is None else draw_activations(model, image)
        if image is not None:
            return draw_word_patches(model, image)
        return (
            draw_topics(model)
            if hasattr(model.learner_, "components_")
            else draw_vocabulary(model.encoder_)
        )
    if isinstance(model, ImplicitShapeModel):
        return draw_words(model) if image is None else draw_recognition(model, image)
    if image is not None:
        return _explain_picture(model, image)
    return _LEARNED[model.method](model)


def _explain_templates(model: HOGDetector) -> Figure:
    titles = [
        f"{model.classes_[template.label]}, {template.shape[1]} x {template.shape[0]} cells"
        for template in model.templates_
    ]
    figure, grid = panels(titles, 4, 2.8, 3)
    for axes, template in zip(grid, model.templates_, strict=True):
        draw_glyphs(axes, template.weights, model.space_.extractor, template.box)
    return figure


def _explain_picture(model: Detector, image: ImageLike) -> Figure:
    pictures = (
        annotate(image, model.detect(image), parts=True),
        overlay_heat(image, model.heat_map(image)),
    )
    height = float(np.clip(5 * pictures[0].height / pictures[0].width, 1, 8)) + 0.4
    figure, grid = panels(["Detections", "Best score of an object centred here"], 2, 5, height)
    for axes, picture in zip(grid, pictures, strict=True):
        picture.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
        axes.imshow(picture)
    return figure


_WITH_PATCHES: dict[str, Callable[..., Figure]] = {
    "ism": draw_ism_patches,
    "constellation": draw_part_patches,
    "classifier": draw_bag_patches,
}
_LEARNED: dict[str, Callable[[Any], Figure]] = {
    "hog": _explain_templates,
    "dpm": draw_stars,
    "pictorial": draw_structures,
    "components": draw_components,
    "constellation": draw_constellation,
    "subwindow": draw_subwindows,
    "layout": draw_layout,
    "cascade": draw_cascades,
    "sung-poggio": draw_prototypes,
    "rowley": draw_networks,
    "schneiderman-kanade": draw_tables,
}
