"""A trained Implicit Shape Model, and the steps of recognition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import sides, sizes
from partwise.core.errors import require
from partwise.core.soft_mask import SoftMask
from partwise.core.workers import parallel_map
from partwise.detect.reach import tail_passes
from partwise.detect.scoring import ClassRule
from partwise.encode.codebook import Codebook
from partwise.features.local import LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.methods.ism.description_length import savings_matrix, select_greedily
from partwise.methods.ism.geometry import in_planes
from partwise.methods.ism.hypotheses import Election, Hypotheses, Matched, match_words
from partwise.methods.ism.occurrences import Occurrences, Tables
from partwise.search.suppression import suppress
from partwise.search.voting import Ballots, Voters
from partwise.stages.outline.back_projection import back_project
from partwise.stages.outline.mask_frames import close_up, frame_around, stretch_into
from partwise.stages.outline.snapping import Snapper
from partwise.stages.rescore.rescorer import Rescorer

MAX_WORKING_PIXELS = 50_000_000
_VOTE_WEIGHT = 0.8  # of the log of the votes, beside the SVM's score
_WORTH_OFFSET = 2.0  # makes the savings of every hypothesis that matters positive
_RELATIVE_RADIUS, _RELATIVE_DEPTH = 0.16, 1.0
_PRIOR_SHARE = 0.03  # of the mean vote mass, which the mean mask adds to every pixel
_ERROR_COST = 0.9  # K2 / K0


@dataclass(frozen=True, eq=False)
class ClassModel:
    """What was learned of one class.

    ``typical_votes`` is what a training object gathers. ``snap_rounds`` are the weights of
    `Snapper`, and may be none.
    """

    occurrences: Occurrences
    mean_mask: Floats
    log_aspect: float
    min_side: float
    rule: ClassRule
    typical_votes: float
    snap_rounds: Doubles
    rescorer: Rescorer | None = None

    def rescore(
        self, picture: Octaves, found: Hypotheses, plausible: float
    ) -> tuple[Ints, Doubles, Doubles]:
        """The rows of the hypotheses that deserve it, their better boxes, and their worths."""
        kept = np.flatnonzero(found.votes > 0)
        boxes, votes = found.boxes[kept], found.votes[kept] / self.typical_votes
        if not self.rescorer:
            return kept, boxes, votes
        vote_terms = _VOTE_WEIGHT * np.log(votes) + _WORTH_OFFSET
        rows, boxes = self.rescorer.shortlist(picture, boxes, plausible - vote_terms)
        scores, boxes = self.rescorer.look(picture, boxes)
        return kept[rows], boxes, scores + vote_terms[rows]


class Candidate(NamedTuple):
    """A hypothesis in the picture's pixels. ``voters`` has rows of (x, y, size, weight)."""

    label: int
    box: Doubles
    worth: float
    voters: Doubles


class Projection(NamedTuple):
    """``p(figure)`` and ``p(ground)`` over a frame, their ratio as a probability, and the pose."""

    frame: Doubles
    masses: Floats
    probability: Floats
    pose: int


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """Objects were learned with a side of ``side`` pixels, and ``unit`` is the smallest feature."""

    extractor: LocalExtractor
    codebook: Codebook
    side: int
    unit: float
    classes: Sequence[ClassModel]
    pose_weights: Doubles
    refine: bool
    verify: bool

    def match(self, picture: Octaves, least_side: float) -> tuple[Matched, float]:
        """Match the picture at the zoom that shows the smallest objects as they were learned."""
        zoom = self.side / least_side
        height, width = max(round(picture.height * zoom), 1), max(round(picture.width * zoom), 1)
        require(
            height * width <= MAX_WORKING_PIXELS,
            f"Finding objects this small would enlarge the picture to {width}x{height} px, over "
            f"the limit of {MAX_WORKING_PIXELS:,}. Use --method hog, or detect with a larger "
            "--min-size.",
        )
        matched = match_words(self.extractor(picture.resize(zoom, height, width)), self.codebook)
        return matched._replace(points=matched.points / zoom, sizes=matched.sizes / zoom), zoom

    def election(
        self, matched: Matched, zoom: float, label: int, tables: Tables | None = None
    ) -> Election:
        occurrences = self.classes[label].occurrences
        return Election(
            matched, occurrences, tables or occurrences.tables, self.side / zoom, self.unit / zoom
        )

    def planes(
        self, election: Election, size: tuple[int, int], least: float, most: float
    ) -> tuple[int, int]:
        """The planes that hold objects with sides in a range, as far as the picture has room."""
        most = min(most, 1.2 * math.sqrt(size[0] * size[1]))
        first = max(round(in_planes(least / election.side)), 0)
        return first, max(round(in_planes(most / election.side)), first)

    def propose(
        self,
        picture: Octaves,
        election: Election,
        label: int,
        least: float,
        most: float,
        plausible: float = math.inf,
    ) -> list[Candidate]:
        """Vote, find the modes, and rescore them.

        More modes are taken as long as the weakest still have a ``plausible`` worth.
        """
        model, size = self.classes[label], (picture.width, picture.height)
        planes, rule = self.planes(election, size, least, most), model.rule
        effort, earlier_count = 1, 0
        while True:
            found = election.hypotheses(size, planes, effort)
            kept, boxes, worths = model.rescore(picture, found, plausible)
            cover = 1 if self.verify else rule.max_cover
            rows = suppress(boxes, worths, iou=rule.max_iou, cover=cover)
            passes = np.zeros(len(found.votes), bool)
            passes[kept[rows]] = worths[rows] > max(plausible, 0)
            if len(passes) <= earlier_count or not tail_passes(passes):
                break
            effort, earlier_count = 2 * effort, len(passes)
        matched, candidates = election.matched, []
        for row in rows[worths[rows] > 0].tolist():
            voters, shares = found.voters[kept[row]]
            voters, places = np.unique(voters[shares > 0], return_inverse=True)
            weights = np.bincount(places, shares[shares > 0])
            table = np.column_stack(
                [matched.points[voters], matched.sizes[voters], weights / weights.sum()]
            )
            candidates.append(Candidate(label, boxes[row], float(worths[row]), table))
        return candidates

    def project(
        self,
        picture: Octaves,
        label: int,
        box: Doubles,
        tables: Tables | None = None,
        dense: bool = True,
    ) -> Projection:
        """Sample a hypothesis anew at the learned size, and back-project the votes that agree."""
        own = self.classes[label]
        frame, shape = frame_around(box, self.side)
        extractor = self.extractor
        if dense and self.refine and hasattr(extractor, "densely"):
            extractor = extractor.densely()
        matched = match_words(extractor(picture.crop(frame.tolist(), *shape)), self.codebook)
        extent = sizes(box) * self.side / sides(box)
        points = (matched.points - np.divide(shape[::-1], 2)) / extent
        voters = Voters.build(
            matched.words, points, 1, in_planes(matched.sizes / self.unit), matched.weights
        )
        support = Ballots((tables or own.occurrences.tables).relative, voters).near(
            0, 0, 0, _RELATIVE_RADIUS, _RELATIVE_DEPTH
        )
        x, y, _, weights = support.votes.T
        weights = weights * (1 - (x * x + y * y) / _RELATIVE_RADIUS**2)
        sites = own.occurrences.sites[support.entries].astype(np.int64)
        half = shape[0] // 2, shape[1] // 2
        squares = np.column_stack([matched.points, matched.sizes]) / 2
        masses = back_project(
            squares, support.voters, sites, weights, own.occurrences.patches, half
        )
        floor = np.float32(_PRIOR_SHARE * masses.sum(axis=0).mean() + 1e-12)
        prior = stretch_into(own.mean_mask, box, frame, half)
        poses = (
            np.bincount(own.occurrences.poses[sites] + 1, weights, len(self.pose_weights) + 1)[1:]
            * self.pose_weights
        )
        pose = int(poses.argmax()) if poses.any() else -1
        return Projection(
            frame, masses, (masses[0] + floor * prior) / (masses.sum(axis=0) + floor), pose
        )

    def savings(self, candidate: Candidate, projection: Projection) -> Floats:
        """What each pixel of the figure saves: ``1 - K + K p(figure)``, over the usual area.

        ``p(figure)`` is scaled so that its mean is the hypothesis's votes, over the usual votes.
        """
        own, inside = self.classes[candidate.label], projection.probability > 0.5
        if own.rescorer:  # its opinion sets the total, and the figure says where it lies
            return inside * np.float32(candidate.worth / max(inside.sum(), 1))
        mass = projection.masses[0] * inside
        figure = mass * (candidate.worth * inside.sum() / (mass.sum() + 1e-30))
        usual_area = own.mean_mask.mean() * (self.side / 2) ** 2
        return ((inside * (1 - _ERROR_COST) + _ERROR_COST * figure) / usual_area).astype(np.float32)

    def select(
        self,
        picture: Octaves,
        candidates: Sequence[Candidate],
        tables: Sequence[Tables] = (),
        jobs: int | None = 1,
    ) -> list[tuple[Candidate, Projection]]:
        """Outline the candidates, and keep those that explain pixels of their own, for as much."""

        def project(own: Candidate) -> Projection:
            # Without a rescorer every hypothesis is outlined, so refinement waits for the chosen.
            dense = self.classes[own.label].rescorer is not None
            return self.project(
                picture, own.label, own.box, tables[own.label] if tables else None, dense
            )

        projections = list(parallel_map(project, candidates, jobs))
        if not self.verify or not candidates:
            return list(zip(candidates, projections, strict=True))
        savings = list(map(self.savings, candidates, projections))
        chosen, gains = select_greedily(
            savings_matrix(savings, np.array([own.frame for own in projections]))
        )
        return [
            (candidates[k]._replace(worth=gain), projections[k])
            for k, gain in zip(chosen.tolist(), gains.tolist(), strict=True)
        ]

    def close_up(
        self, picture: Octaves, label: int, box: Doubles, projection: Projection
    ) -> tuple[Snapper, Floats, Floats]:
        mean_mask = self.classes[label].mean_mask
        return close_up(picture, box, projection.frame, projection.probability, mean_mask)

    def figure(self, picture: Octaves, candidate: Candidate, projection: Projection) -> SoftMask:
        if self.refine and not self.classes[candidate.label].rescorer:
            projection = self.project(picture, candidate.label, candidate.box)
        probability, rounds = projection.probability, self.classes[candidate.label].snap_rounds
        if len(rounds):
            snapper, figure, prior = self.close_up(
                picture, candidate.label, candidate.box, projection
            )
            probability = snapper.snap(figure, prior, rounds)
        return SoftMask(
            probability, tuple(projection.frame.tolist()), (picture.width, picture.height)
        )
