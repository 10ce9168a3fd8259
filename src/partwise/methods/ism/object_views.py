"""Training objects at the learned size, with their masks and their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import around, centres, log_aspects, sides, sizes
from partwise.core.dataset import Sample
from partwise.encode.codebook import Codebook
from partwise.features.local import Features, LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.imaging.resample import sample_patches
from partwise.methods.ism.occurrences import Occurrences, in_planes
from partwise.stages.outline.back_projection import PATCH_SIDE
from partwise.stages.outline.mask_frames import MASK_SIDE, frame_around, labelled_mask, stretch_into
from partwise.stages.outline.snapping import Snapper
from partwise.training.augment import mirrored_name

_LARGEST_FEATURE = 0.62  # of the object's side
_NEAR = 0.08  # of the side: features this far outside the box still show its outline
# For masks that must be guessed: colour counts, then edges, and the oval holds it all in place.
_GUESSING = np.array([[0.8, 0.5, 0.3, 0.3, 0.5, 0, 0]] * 2)


class ObjectView(NamedTuple):
    """One object, or its mirror image, in a frame of its own. ``box`` is in the frame's pixels."""

    pose: str
    box: Doubles
    mask: Floats
    features: Features


def guess_mask(image: Floats, box: Doubles) -> Floats:
    """For a box alone: a rounded box, moved to what differs from its surroundings."""
    _, height, width = image.shape
    steps = np.abs(np.linspace(-1, 1, MASK_SIDE, dtype=np.float32)) ** 3
    oval = np.clip(1.5 * (1.05 - steps - steps[:, None]), 0, 0.9)
    prior = stretch_into(oval, box, np.array([0.0, 0, width, height]), (height, width))
    return Snapper(image).snap(prior, prior, _GUESSING) * (prior > 0)


@dataclass(frozen=True)
class ObjectViewer:
    """Shows objects with a side of ``side`` pixels, and keeps ``quota`` features of a view."""

    extractor: LocalExtractor
    side: int
    mirror: bool
    quota: int

    def views(
        self, picture: Octaves, sample: Sample, index: int, rng: np.random.Generator
    ) -> Iterator[ObjectView]:
        box = sample.boxes[index]
        frame, shape = frame_around(box, self.side)
        image = picture.crop(frame.tolist(), *shape)
        inner = around(np.divide(shape[::-1], 2), sizes(box) * self.side / sides(box))
        labelled = labelled_mask(sample, index, picture)
        if labelled is None:
            mask = guess_mask(image, inner)
        else:
            whole = np.concatenate([np.floor(box[:2]), np.ceil(box[2:])])
            x0, y0, x1, y1 = whole.astype(int)
            mask = stretch_into(labelled[y0:y1, x0:x1].astype(np.float32), whole, frame, shape)
        pose = str(sample.poses[index])
        yield ObjectView(pose, inner, mask, self._features(image, inner, rng))
        if self.mirror:
            features = self._features(image[..., ::-1], inner, rng)
            yield ObjectView(mirrored_name(pose), inner, mask[:, ::-1].copy(), features)

    def _features(self, image: Floats, box: Doubles, rng: np.random.Generator) -> Features:
        points, widths, descriptors, _ = self.extractor(np.ascontiguousarray(image))
        near = (np.abs(points - centres(box)) < sizes(box) / 2 + _NEAR * self.side).all(axis=1)
        small = widths <= max(_LARGEST_FEATURE * self.side, widths.min(initial=np.inf))
        usable = np.flatnonzero(near & small & descriptors.any(axis=1))
        kept = np.sort(rng.permutation(usable)[: self.quota])
        return Features(points[kept], widths[kept], descriptors[kept])


def mean_mask(views: Sequence[ObjectView]) -> Floats:
    masks = [
        Octaves(view.mask[None]).crop(view.box.tolist(), MASK_SIDE, MASK_SIDE)[0] for view in views
    ]
    return np.mean(masks, axis=0)


def _patches(view: ObjectView) -> Floats:
    """The mask under each feature, sampled twice as finely and averaged."""
    points, widths = view.features[:2]
    steps = widths[:, None, None] / (2 * PATCH_SIDE) * np.eye(2)
    matrices = np.concatenate([steps, (points - widths[:, None] / 2)[:, :, None]], axis=2)
    fine = sample_patches(view.mask[None], matrices, 2 * PATCH_SIDE, 2 * PATCH_SIDE)[0]
    return (fine[:, ::2, ::2] + fine[:, 1::2, ::2] + fine[:, ::2, 1::2] + fine[:, 1::2, 1::2]) / 4


def record_occurrences(
    views: Sequence[ObjectView], codebook: Codebook, unit: float, poses: Sequence[str]
) -> Occurrences:
    """Match one class's training features to the codebook, and store where each word was seen."""
    counts = [len(view.features.sizes) for view in views]
    boxes = np.repeat([view.box for view in views], counts, axis=0)
    points, widths, descriptors = (
        np.concatenate([view.features[column] for view in views]) for column in range(3)
    )
    offsets = centres(boxes) - points
    pose_indices = [poses.index(view.pose) if view.pose else -1 for view in views]
    patches = np.concatenate([_patches(view) for view in views])
    words, activations = codebook.activate(descriptors)
    sites, ranks = np.nonzero(activations)
    words, activations = words[sites, ranks], activations[sites, ranks]
    # A word that was hardly ever seen is given less than its whole vote.
    totals = np.bincount(words, activations, len(codebook)) + 1
    return Occurrences(
        offsets=(offsets / widths[:, None]).astype(np.float32),
        relative=(offsets / sizes(boxes)).astype(np.float32),
        planes=in_planes(unit / widths).astype(np.float32),
        aspects=log_aspects(sizes(boxes)).astype(np.float32),
        poses=np.repeat(pose_indices, counts).astype(np.int32),
        patches=np.round(255 * patches.clip(0, 1)).astype(np.uint8),
        words=words.astype(np.int32),
        sites=sites.astype(np.int32),
        chances=(activations / totals[words]).astype(np.float32),
        word_weights=np.ones(len(codebook), np.float32),
    )
