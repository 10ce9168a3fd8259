"""Learning mean masks, and how to snap them, from labelled masks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Bools, Doubles, Floats
from partwise.core.dataset import Sample
from partwise.core.workers import parallel_map
from partwise.imaging.octaves import Octaves
from partwise.stages.outline.back_projection import PATCH_SIDE
from partwise.stages.outline.mask_frames import MASK_SIDE, labelled_mask
from partwise.stages.outline.mean_masks import MeanMasks
from partwise.stages.outline.snapping import Snapper, learn_snapping
from partwise.training.augment import choose_flips

_OBJECTS = 120  # of a class, whose masks are read


class ObjectWindow(NamedTuple):
    """Where a detector lay on a labelled object."""

    picture: int
    number: int  # of the object in its picture
    box: Doubles
    flipped: bool
    refined: Doubles  # the box after regression
    parts: Doubles


class _MaskExample(NamedTuple):
    component: int
    window: ObjectWindow
    mask: Floats  # over the refined box
    patches: Floats


def labelled_windows(samples: Sequence[Sample], name: str) -> list[ObjectWindow]:
    """The labelled boxes of a class, in place of a detector's."""
    return [
        ObjectWindow(picture, number, box, False, box, np.empty((0, 4)))
        for picture, sample in enumerate(samples)
        for number, box in enumerate(sample.boxes)
        if sample.labels[number] == name and not sample.ignore[number]
    ]


def learn_masks(
    samples: Sequence[Sample],
    windows: Sequence[list[ObjectWindow]],
    seed: int,
    jobs: int | None,
    either_way: bool = False,
) -> list[MeanMasks]:
    """The masks of one class's components, given the windows of each; or none at all."""
    examples = _cut_examples(samples, windows, seed, jobs)
    if not examples:
        return []
    if either_way:
        examples = _facing_one_way(examples)
    masks = [_average(examples, component, either_way) for component in range(len(windows))]

    def close_up(example: _MaskExample) -> tuple[Snapper, Floats, Floats, Bools]:
        window = example.window
        picture, truth = _read(samples, window)
        assert truth
        means = masks[example.component]
        means = means.mirrored() if window.flipped else means
        frame, snapper, rough, prior = means.close_up(picture, window.refined, window.parts)
        return snapper, rough, prior, truth.crop(frame.tolist(), *rough.shape)[0] > 0.5

    rounds = learn_snapping(list(parallel_map(close_up, examples[::2], jobs, "Outlining")), jobs)
    return [replace(means, snap_rounds=rounds) for means in masks]


def _read(samples: Sequence[Sample], window: ObjectWindow) -> tuple[Octaves, Octaves | None]:
    picture = Octaves.of(samples[window.picture].image)
    mask = labelled_mask(samples[window.picture], window.number, picture)
    return picture, None if mask is None else Octaves(mask[None].astype(np.float32))


def _cut_examples(
    samples: Sequence[Sample], windows: Sequence[list[ObjectWindow]], seed: int, jobs: int | None
) -> list[_MaskExample]:
    outlined = [
        (component, window)
        for component, of_component in enumerate(windows)
        for window in of_component
        if samples[window.picture].outlines
    ]

    def cut(row: int) -> _MaskExample | None:
        component, window = outlined[row]
        if not (truth := _read(samples, window)[1]):
            return None
        step = -1 if window.flipped else 1
        mask = truth.crop(window.refined.tolist(), MASK_SIDE, MASK_SIDE)[0]
        crops = [truth.crop(part, PATCH_SIDE, PATCH_SIDE)[0] for part in window.parts.tolist()]
        patches = np.reshape(crops, (-1, PATCH_SIDE, PATCH_SIDE))
        return _MaskExample(component, window, mask[:, ::step], patches[..., ::step])

    drawn = np.sort(np.random.default_rng(seed).permutation(len(outlined))[:_OBJECTS])
    return list(filter(None, parallel_map(cut, drawn.tolist(), jobs, "Learning masks")))


def _facing_one_way(examples: list[_MaskExample]) -> list[_MaskExample]:
    masks = np.array([example.mask for example in examples])
    flips = choose_flips(masks - masks[..., ::-1])
    masks[flips] = masks[flips, :, ::-1]
    return [example._replace(mask=mask) for example, mask in zip(examples, masks, strict=True)]


def _average(examples: list[_MaskExample], component: int, either_way: bool) -> MeanMasks:
    """A component that never met a mask gets its class's mean, and no patches."""
    met = [example for example in examples if example.component == component]
    mean = np.mean([example.mask for example in met or examples], axis=0)
    patches = np.empty((0, PATCH_SIDE, PATCH_SIDE))
    if met:
        patches = np.mean([example.patches for example in met], axis=0)
    return MeanMasks(mean, np.round(255 * patches).astype(np.uint8), np.empty(0), either_way)
