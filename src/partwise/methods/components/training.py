"""Templates for the named regions, and the classifier that combines their scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import centres, clip, sizes
from partwise.core.dataset import Sample
from partwise.core.overlaps import overlapping
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.scan import scan
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.learn.margin import fit_non_negative_svm
from partwise.methods.components.assembly import (
    ABSENT,
    Combiner,
    agreed_boxes,
    assemble,
    evidence,
    weight_count,
)
from partwise.scanners.templates.bootstrap import Trained
from partwise.scanners.templates.training import Trainer
from partwise.search.filter_bank import Template
from partwise.training.calibration import Trial, calibrate
from partwise.training.mining import are_negative

_LEAST_CELLS = 3
_USUAL_RANGE = np.array([0.25, 0.1, 0.2])
_RANGE_PERCENTILE = 90
_RIGHT_IOU = 0.55
_COST = 300.0


def regions_of(boxes: Doubles, regions: Doubles) -> Doubles:
    """Regions, given as shares of a box, in each of these boxes."""
    return np.tile(boxes[..., :2], 2) + regions * np.tile(sizes(boxes), 2)


def region_template(whole: Template, region: Doubles) -> Template:
    """The part of a template that sees one region. It still stands for the whole object."""
    limits = np.array(whole.shape[::-1])
    corners = regions_of(whole.box, region).reshape(2, 2)
    # At the object's edge the region keeps the context that the template has there.
    corners = np.where(region.reshape(2, 2) == [[0], [1]], limits * [[0], [1]], corners)
    cells = np.maximum(np.round(corners[1] - corners[0]), _LEAST_CELLS).astype(int)
    origin = corners.mean(axis=0) - cells / 2
    columns, rows = cells.tolist()
    return replace(
        whole,
        weights=np.zeros((rows, columns, whole.weights.shape[2]), np.float32),
        box=whole.box - np.tile(origin, 2),
        overhang=(rows // 2, columns // 2),
    )


def learn_combination(
    trainer: Trainer, regions: Doubles, hide: bool, first: Trained
) -> tuple[list[Combiner], Trained]:
    """Train on the scores of components that have not seen the picture."""
    banks, count = [trainer.bank(own) for own in trainer.held_out], len(regions)

    def look(number: int) -> list[Candidates]:
        bank, sample = banks[trainer.folds[number]], trainer.samples[number]
        scans = [scan(trainer.scenes.pyramid(number), bank, ABSENT)]
        if hide and len(sample.boxes):
            rng = np.random.default_rng([trainer.recipe.seed, number])
            covered = _covered(trainer.scenes.read(number), sample.boxes, regions, rng)
            scans.append(scan(bank.pyramid(covered), bank, ABSENT))
        return scans

    scans = list(parallel_map(look, trainer.pictures, trainer.jobs, "Combining"))
    samples = [trainer.samples[number] for number in trainer.pictures]
    combiners, calibrated = [], []
    for label, name in enumerate(trainer.classes):
        own = [[hits[hits.column("sources") // count == label] for hits in pair] for pair in scans]
        ranges = _learn_ranges([pair[0] for pair in own], samples, name, count)
        combiner = Combiner(ranges, _learn_weights(own, samples, name, ranges))
        trials = []
        for (hits, *_), sample in zip(own, samples, strict=True):
            members = assemble(hits, hits.column("sources") % count, ranges)
            scores = combiner.score(hits, members)
            order = np.argsort(-scores, kind="stable")
            boxes, rule = agreed_boxes(hits, members[order]), first.rules[label]
            trials.append(Trial.of_windows(boxes, scores[order], rule, sample, name, _size(sample)))
        combiners.append(combiner)
        calibrated.append(calibrate(first.rules[label], trials))
    rules, thresholds = zip(*calibrated, strict=True)
    return combiners, Trained(list(rules), list(thresholds), first.suspects)


def _size(sample: Sample) -> tuple[int, int]:
    return read_header(sample.image).size


def _covered(
    picture: Octaves, boxes: Doubles, regions: Doubles, rng: np.random.Generator
) -> Octaves:
    """Hide one region of each object behind a piece from elsewhere in the picture."""
    size = picture.width, picture.height
    pixels: Floats = picture.planes.copy()
    partial = regions[sizes(regions).prod(axis=1) < 1] if len(regions) > 1 else regions
    hidden = regions_of(boxes, partial[rng.integers(len(partial), size=len(boxes))])
    for x0, y0, x1, y1 in clip(hidden, size).round().astype(int).tolist():
        left, top = rng.integers(np.subtract(size, (x1 - x0, y1 - y0)) + 1).tolist()
        pixels[:, y0:y1, x0:x1] = pixels[:, top : top + y1 - y0, left : left + x1 - x0][
            :, ::-1
        ].copy()
    return Octaves(pixels)


def _learn_ranges(
    scans: Sequence[Candidates], samples: Sequence[Sample], name: str, count: int
) -> Doubles:
    """How far each component's best window on an object may be from the object's box."""
    errors: list[list[Doubles]] = [[_USUAL_RANGE] for _ in range(count)]
    for hits, sample in zip(scans, samples, strict=True):
        objects = sample.objects(name)
        for index, near, _ in overlapping(objects, hits.boxes, 0.5).by_left():
            box = objects[index]
            kinds, firsts = np.unique(hits.column("sources")[near] % count, return_index=True)
            for kind, found in zip(kinds.tolist(), hits.boxes[near][firsts], strict=True):
                shift = np.abs(centres(found) - centres(box)) / sizes(box)
                errors[kind].append(np.append(shift, abs(sizes(found)[1] / sizes(box)[1] - 1)))
    ranges = np.array([np.percentile(own, _RANGE_PERCENTILE, axis=0) for own in errors])
    return np.maximum(ranges, _USUAL_RANGE / 4)


def _learn_weights(
    scans: Sequence[list[Candidates]], samples: Sequence[Sample], name: str, ranges: Doubles
) -> Doubles:
    """Each object's best hypothesis is a positive, and every wrong one a negative."""
    count = len(ranges)
    # One example of each kind keeps the fit sensible where the data offers none.
    blank = np.zeros((1, weight_count(count) - 1))
    positives, negatives = [blank + 1], [blank]
    for pair, sample in zip(scans, samples, strict=True):
        for hits in pair:
            members = assemble(hits, hits.column("sources") % count, ranges)
            rows, boxes = evidence(hits, members), clip(agreed_boxes(hits, members), _size(sample))
            negatives.append(rows[are_negative(boxes, sample, name)])
            for _, near, _ in overlapping(sample.objects(name), boxes, _RIGHT_IOU).by_left():
                positives.append(rows[near][np.argsort(rows[near].sum(axis=1))[-1:]])
    table = np.concatenate(positives + negatives).astype(np.float32)
    right = np.arange(len(table)) < sum(map(len, positives))
    # No weight may be negative: seeing a component never counts against an object.
    weights = fit_non_negative_svm(table, right, _COST)
    scores = table @ weights
    return np.append(
        weights, -np.mean([np.median(scores[right]), np.percentile(scores[~right], 90)])
    )
