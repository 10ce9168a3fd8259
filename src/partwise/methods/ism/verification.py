"""The stage that keeps the hypotheses that explain the picture best, and outlines them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from partwise.core.arrays import Doubles, Floats, objects
from partwise.core.boxes import sides, sizes
from partwise.core.soft_mask import SoftMask
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.stage import Stage
from partwise.imaging.octaves import Octaves
from partwise.methods.ism.description_length import savings_matrix, select_greedily
from partwise.methods.ism.hypotheses import match_words
from partwise.methods.ism.occurrences import OccurrenceTables, in_planes
from partwise.methods.ism.shape_model import ShapeModel
from partwise.search.voting import VoteFinder, Voters
from partwise.stages.outline.back_projection import back_project
from partwise.stages.outline.mask_frames import close_up, frame_around, stretch_into
from partwise.stages.outline.snapping import Snapper

_RADIUS = 0.16  # within which a vote agrees with a box, in the box's width and height
_DEPTH = 1.0  # the same in planes
_PRIOR_SHARE = 0.03  # of the mean vote mass, which the mean mask adds to every pixel
_ERROR_COST = 0.9  # the paper's K2 / K0


class BackProjection(NamedTuple):
    """Over a hypothesis's frame: ``p(figure)`` and ``p(ground)``, and their ratio."""

    label: int
    box: Doubles
    frame: Doubles
    masses: Floats
    probability: Floats
    pose: int


@dataclass(frozen=True)
class Verification(Stage):
    """``tables`` replaces each class's own, so that training can silence some occurrences."""

    model: ShapeModel
    tables: Sequence[OccurrenceTables] = ()
    outlines = True

    def revise(self, picture: Octaves, candidates: Candidates, search: SearchOptions) -> Candidates:
        """Keep the candidates that explain pixels of their own, with what they save as scores."""

        def project(row: int) -> BackProjection:
            label = candidates.labels[row]
            # Without a rescorer every hypothesis is outlined, so refinement waits for the chosen.
            dense = self.model.classes[label].rescorer is not None
            return self.project(picture, label, candidates.boxes[row], dense)

        projections = list(parallel_map(project, range(len(candidates)), search.jobs))
        candidates = replace(candidates, evidence=objects(projections))
        if self.model.verify and projections:
            savings = list(map(self._savings, projections, candidates.scores.tolist()))
            frames = np.array([projection.frame for projection in projections])
            chosen, gains = select_greedily(savings_matrix(savings, frames))
            candidates = replace(candidates[chosen], scores=gains)
        return candidates.best_first()

    def describe(self, picture: Octaves, found: Candidates, search: SearchOptions) -> Candidates:
        projections = found.column("evidence")
        masks = parallel_map(lambda rough: self._mask(picture, rough), projections, search.jobs)
        names = np.array([*self.model.poses, ""])
        poses = names[[projection.pose for projection in projections]]
        return replace(found, masks=objects(masks), poses=poses if self.model.poses else None)

    def project(
        self, picture: Octaves, label: int, box: Doubles, dense: bool = True
    ) -> BackProjection:
        """Sample a hypothesis anew at the learned size, and back-project the votes that agree."""
        model = self.model
        occurrences = model.classes[label].occurrences
        tables = self.tables[label] if self.tables else occurrences.tables
        frame, (height, width) = frame_around(box, model.side)
        extractor = model.extractor
        if dense and model.refine and hasattr(extractor, "densely"):
            extractor = extractor.densely()
        features = extractor(picture.crop(frame.tolist(), height, width))
        words, points, widths, activations = match_words(features, model.codebook)

        extent = sizes(box) * model.side / sides(box)
        from_centre = (points - (width / 2, height / 2)) / extent
        voters = Voters.build(words, from_centre, 1, in_planes(widths / model.unit), activations)
        support = VoteFinder(tables.relative, voters).near(0, 0, 0, _RADIUS, _DEPTH)
        x, y, _, votes = support.votes.T
        votes = votes * (1 - (x * x + y * y) / _RADIUS**2)
        sites = occurrences.sites[support.entries].astype(np.int64)

        half_shape = height // 2, width // 2
        squares = np.column_stack([points, widths]) / 2
        masses = back_project(
            squares, support.voters, sites, votes, occurrences.patches, half_shape
        )
        total = masses.sum(axis=0)
        prior_mass = np.float32(_PRIOR_SHARE * total.mean() + 1e-12)
        prior = stretch_into(model.classes[label].mean_mask, box, frame, half_shape)
        probability = (masses[0] + prior_mass * prior) / (total + prior_mass)

        pose_votes = np.bincount(occurrences.poses[sites] + 1, votes, len(model.poses) + 1)[1:]
        pose = int((pose_votes * model.pose_weights).argmax()) if pose_votes.any() else -1
        return BackProjection(label, box, frame, masses, probability, pose)

    def _savings(self, projection: BackProjection, score: float) -> Floats:
        """What each pixel of the figure saves: ``1 - K + K p(figure)``, over the usual area.

        ``p(figure)`` is scaled so that its mean is the hypothesis's votes, over the usual votes.
        """
        shape = self.model.classes[projection.label]
        inside = projection.probability > 0.5
        if shape.rescorer:  # its opinion sets the total, and the figure says where it lies
            return inside * np.float32(score / max(inside.sum(), 1))
        mass = projection.masses[0] * inside
        figure = mass * (score * inside.sum() / (mass.sum() + 1e-30))
        usual_area = shape.mean_mask.mean() * (self.model.side / 2) ** 2
        return ((inside * (1 - _ERROR_COST) + _ERROR_COST * figure) / usual_area).astype(np.float32)

    def close_up(self, picture: Octaves, rough: BackProjection) -> tuple[Snapper, Floats, Floats]:
        mean_mask = self.model.classes[rough.label].mean_mask
        return close_up(picture, rough.box, rough.frame, rough.probability, mean_mask)

    def _mask(self, picture: Octaves, projection: BackProjection) -> SoftMask:
        shape = self.model.classes[projection.label]
        if self.model.refine and not shape.rescorer:
            projection = self.project(picture, projection.label, projection.box)
        probability = projection.probability
        if len(shape.snap_rounds):
            snapper, soft_mask, prior = self.close_up(picture, projection)
            probability = snapper.snap(soft_mask, prior, shape.snap_rounds)
        return SoftMask(probability, tuple(projection.frame.tolist()), picture.size)
