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
    Form,
    agreed_boxes,
    assemble,
    member_scores,
    terms,
)
from partwise.scanners.templates.bootstrap import Calibration
from partwise.scanners.templates.template_training import TemplateTrainer
from partwise.search.filter_bank import Template
from partwise.training.calibration import Trial, calibrate
from partwise.training.mining import are_negative

_LEAST_CELLS = 3  # along a side of a region's template
_USUAL_RANGE = np.array([0.25, 0.1, 0.2])  # shares of the width, the height and the scale
_RANGE_PERCENTILE = 90  # of a component's errors, which its range covers
_RIGHT_IOU = 0.55  # from which a hypothesis is a positive
_COST = 300.0  # of the combination's SVM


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
    trainer: TemplateTrainer, regions: Doubles, hide: bool, form: Form, first: Calibration
) -> tuple[list[Combiner], Calibration]:
    """Train on the scores of components that have not seen the picture."""
    banks = [trainer.bank(filters) for filters in trainer.held_out]

    def scan_picture(picture: int) -> list[Candidates]:
        """The hits in the picture, and perhaps in a copy with regions covered."""
        bank = banks[trainer.folds[picture]]
        boxes = trainer.samples[picture].boxes
        scans = [scan(trainer.pyramids.pyramid(bank, picture), bank, ABSENT)]
        if hide and len(boxes):
            rng = np.random.default_rng([trainer.recipe.seed, picture])
            covered = _covered(trainer.pyramids.read(picture), boxes, regions, rng)
            scans.append(scan(bank.pyramid(covered), bank, ABSENT))
        return scans

    every_scan = list(parallel_map(scan_picture, trainer.pictures, trainer.jobs, "Combining"))
    combiners = []
    calibrated = []
    for label, (name, rule) in enumerate(zip(trainer.classes, first.rules, strict=True)):
        scans = [[hits[hits.labels == label] for hits in pair] for pair in every_scan]
        uncovered = [pair[0] for pair in scans]
        ranges = _learn_ranges(uncovered, trainer.samples, name, len(regions))
        weights = _learn_weights(scans, trainer.samples, name, ranges, form)
        combiners.append(Combiner(ranges, weights, form))
        trials = []
        for hits, sample in zip(uncovered, trainer.samples, strict=True):
            members, scores = combiners[-1].hypotheses(hits)
            found = Candidates.of_class(label, agreed_boxes(hits, members), scores).best_first()
            trials.append(Trial.of_windows(found, rule, sample, name, _size(sample)))
        calibrated.append(calibrate(rule, trials))
    rules, thresholds = zip(*calibrated, strict=True)
    return combiners, Calibration(list(rules), list(thresholds), first.suspects)


def _size(sample: Sample) -> tuple[int, int]:
    return read_header(sample.image).size


def _covered(
    picture: Octaves, boxes: Doubles, regions: Doubles, rng: np.random.Generator
) -> Octaves:
    """Hide one region of each object behind a piece from elsewhere in the picture."""
    pixels: Floats = picture.planes.copy()
    partial = regions[sizes(regions).prod(axis=1) < 1] if len(regions) > 1 else regions
    hidden = regions_of(boxes, partial[rng.integers(len(partial), size=len(boxes))])
    for x0, y0, x1, y1 in clip(hidden, picture.size).round().astype(int).tolist():
        left, top = rng.integers(np.subtract(picture.size, (x1 - x0, y1 - y0)) + 1).tolist()
        piece = pixels[:, top : top + y1 - y0, left : left + x1 - x0]
        pixels[:, y0:y1, x0:x1] = piece[:, ::-1].copy()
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
    ranges = np.array([np.percentile(rows, _RANGE_PERCENTILE, axis=0) for rows in errors])
    return np.maximum(ranges, _USUAL_RANGE / 4)


def _learn_weights(
    scans: Sequence[list[Candidates]],
    samples: Sequence[Sample],
    name: str,
    ranges: Doubles,
    form: Form,
) -> Doubles:
    """Each object's best hypothesis is a positive, and every wrong one a negative."""
    # One example of each kind keeps the fit sensible where the data offers none.
    positives = [terms(np.zeros((1, len(ranges))), form)]
    negatives = [terms(np.full((1, len(ranges)), ABSENT), form)]
    for pair, sample in zip(scans, samples, strict=True):
        for hits in pair:
            members = assemble(hits, ranges)
            rows = terms(member_scores(hits, members), form)
            boxes = clip(agreed_boxes(hits, members), _size(sample))
            negatives.append(rows[are_negative(boxes, sample, name)])
            for _, near, _ in overlapping(sample.objects(name), boxes, _RIGHT_IOU).by_left():
                positives.append(rows[near][np.argsort(rows[near].sum(axis=1))[-1:]])
    table = np.concatenate(positives + negatives).astype(np.float32)
    right = np.arange(len(table)) < sum(map(len, positives))
    # No weight may be negative: seeing a component never counts against an object.
    weights = fit_non_negative_svm(table, right, _COST)
    scores = table @ weights
    boundary = (np.median(scores[right]) + np.percentile(scores[~right], 90)) / 2
    return np.append(weights, -boundary)
