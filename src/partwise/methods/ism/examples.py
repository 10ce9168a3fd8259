"""Training objects at the learned size, with their masks and their features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.boxes import around, sides, sizes
from partwise.encode.codebook import Codebook
from partwise.features.local import Features, LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.imaging.resample import sample_patches
from partwise.methods.ism.geometry import in_planes
from partwise.methods.ism.occurrences import Occurrences
from partwise.stages.outline.back_projection import PATCH_SIDE
from partwise.stages.outline.mask_frames import MASK_SIDE, frame_around, stretch_into
from partwise.stages.outline.snapping import Snapper
from partwise.training.augment import mirrored_name

_LARGEST_FEATURE = 0.62  # of the object's side
_NEAR = 0.08  # of the side: features this far outside the box still show its outline
# For masks that must be guessed: colour counts, then edges, and the oval holds it all in place.
_GUESSING = np.array([[0.8, 0.5, 0.3, 0.3, 0.5, 0, 0]] * 2)


class View(NamedTuple):
    """One object, or its mirror image, in a frame of its own. ``box`` is in the frame's pixels."""

    picture: int
    label: int
    pose: str
    box: Doubles
    mask: Floats
    features: Features


def guess_mask(image: Floats, box: Doubles) -> Floats:
    """For a box alone: a rounded box, moved to what differs from its surroundings."""
    steps = np.abs(np.linspace(-1, 1, MASK_SIDE, dtype=np.float32)) ** 3
    oval = np.clip(1.5 * (1.05 - steps - steps[:, None]), 0, 0.9)
    prior = stretch_into(oval, box, np.array([0.0, 0, *image.shape[:0:-1]]), image.shape[1:])
    return Snapper(image).snap(prior, prior, _GUESSING) * (prior > 0)


def views_of(
    picture: Octaves,
    box: Doubles,
    mask: Bools | None,
    identity: tuple[int, int, str],
    extractor: LocalExtractor,
    side: int,
    mirror: bool,
    quota: int,
    rng: np.random.Generator,
) -> list[View]:
    """``identity`` is (picture number, label, pose). A view keeps ``quota`` features."""
    frame, shape = frame_around(box, side)
    image = picture.crop(frame.tolist(), *shape)
    inner = around(np.divide(shape[::-1], 2), sizes(box) * side / sides(box))
    if mask is None:
        figure = guess_mask(image, inner)
    else:
        x0, y0, x1, y1 = whole = np.concatenate([np.floor(box[:2]), np.ceil(box[2:])]).astype(int)
        figure = stretch_into(
            mask[y0:y1, x0:x1].astype(np.float32), whole.astype(float), frame, shape
        )
    number, label, pose = identity
    views = []
    for step, own_pose in ((1, pose), (-1, mirrored_name(pose)))[: 1 + mirror]:
        points, widths, descriptors, _ = extractor(np.ascontiguousarray(image[..., ::step]))
        near = (np.abs(points - np.divide(shape[::-1], 2)) < sizes(inner) / 2 + _NEAR * side).all(
            axis=1
        )
        usable = np.flatnonzero(
            near
            & (widths <= max(_LARGEST_FEATURE * side, widths.min(initial=np.inf)))
            & descriptors.any(axis=1)
        )
        kept = np.sort(rng.permutation(usable)[:quota])
        features = Features(points[kept], widths[kept], descriptors[kept])
        views.append(
            View(number, label, own_pose, inner, np.ascontiguousarray(figure[:, ::step]), features)
        )
    return views


def mean_mask(views: Sequence[View]) -> Floats:
    masks = [
        Octaves(view.mask[None]).crop(view.box.tolist(), MASK_SIDE, MASK_SIDE)[0] for view in views
    ]
    return np.mean(masks, axis=0)


def _patches(view: View) -> Floats:
    points, widths = view.features[:2]
    steps = widths[:, None, None] / (2 * PATCH_SIDE) * np.eye(2)
    matrices = np.concatenate([steps, (points - widths[:, None] / 2)[:, :, None]], axis=2)
    fine = sample_patches(view.mask[None], matrices, 2 * PATCH_SIDE, 2 * PATCH_SIDE)[0]
    return (fine[:, ::2, ::2] + fine[:, 1::2, ::2] + fine[:, ::2, 1::2] + fine[:, 1::2, 1::2]) / 4


def record_occurrences(
    views: Sequence[View], codebook: Codebook, unit: float, poses: Sequence[str]
) -> Occurrences:
    """Match one class's training features to the codebook, and store where each word was seen."""
    counts = [len(view.features.sizes) for view in views]
    boxes = np.repeat([view.box for view in views], counts, axis=0)
    points, widths, descriptors = (
        np.concatenate([view.features[k] for view in views]) for k in range(3)
    )
    words, activations = codebook.activate(descriptors)
    sites, ranks = np.nonzero(activations)
    words, activations = words[sites, ranks], activations[sites, ranks]
    offsets, extents = (boxes[:, :2] + boxes[:, 2:]) / 2 - points, sizes(boxes)
    # A word that was hardly ever seen is given less than its whole vote.
    totals = np.bincount(words, activations, len(codebook)) + 1
    return Occurrences(
        offsets=(offsets / widths[:, None]).astype(np.float32),
        relative=(offsets / extents).astype(np.float32),
        planes=in_planes(unit / widths).astype(np.float32),
        aspects=np.log(extents[:, 0] / extents[:, 1]).astype(np.float32),
        poses=np.repeat(
            [poses.index(view.pose) if view.pose else -1 for view in views], counts
        ).astype(np.int32),
        patches=np.round(
            255 * np.concatenate([_patches(view) for view in views]).clip(0, 1)
        ).astype(np.uint8),
        words=words.astype(np.int32),
        sites=sites.astype(np.int32),
        chances=(activations / totals[words]).astype(np.float32),
        word_weights=np.ones(len(codebook), np.float32),
    )
