"""A trained Implicit Shape Model, its saved form, and how it proposes hypotheses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats, objects
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.schema import APART, Shape
from partwise.detect.candidates import Candidates
from partwise.detect.reach import tail_passes
from partwise.detect.scoring import ClassRule
from partwise.encode.codebook import Codebook
from partwise.features.catalogue import describe_extractor, restore_extractor
from partwise.features.local import LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.methods.ism.hypotheses import Activations, VotingSpace, match_words
from partwise.methods.ism.occurrences import Occurrences, OccurrenceTables
from partwise.search.suppression import suppress
from partwise.stages.outline.snapping import EVIDENCE
from partwise.stages.rescore.rescorer import Rescorer

MAX_WORKING_PIXELS = 50_000_000
_VOTE_WEIGHT = 0.8  # of the log of the votes, beside the SVM's score
_SCORE_OFFSET = 2.0  # makes the savings of every hypothesis that matters positive


@dataclass(frozen=True, eq=False)
class ClassShape:
    """What was learned of one class.

    ``typical_votes`` is what a training object gathers. ``snap_rounds`` are the weights of
    `Snapper`, and may be none.
    """

    occurrences: Annotated[Occurrences, APART]
    mean_mask: Annotated[Floats, Shape(None, None)]
    log_aspect: Annotated[float, Meta(ge=-10, le=10)]
    min_side: Annotated[float, Meta(ge=1, le=1e9)]
    rule: ClassRule
    typical_votes: Annotated[float, Meta(ge=1e-30, le=1e30)]
    snap_rounds: Annotated[Doubles, Shape(None, EVIDENCE + 1)]
    rescorer: Annotated[Rescorer | None, APART] = None

    def check(self) -> None:
        require(self.mean_mask.any(), "the mean mask of a class is empty")

    def score(self, picture: Octaves, modes: Candidates, plausible: float) -> Candidates:
        """From sums of votes to the model's raw scores. A rescorer drops hopeless modes."""
        modes = modes[modes.scores > 0]
        votes = modes.scores / self.typical_votes
        if not self.rescorer:
            return replace(modes, scores=votes)
        priors = _VOTE_WEIGHT * np.log(votes) + _SCORE_OFFSET
        return self.rescorer.rescore(picture, replace(modes, scores=priors), plausible)


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """Objects were learned with a side of ``side`` pixels, and ``unit`` is the smallest feature."""

    extractor: Annotated[LocalExtractor, APART]
    codebook: Annotated[Codebook, APART]
    classes: Annotated[Sequence[ClassShape], APART]
    refine: Annotated[bool, APART]
    verify: Annotated[bool, APART]
    side: Annotated[int, Meta(ge=16, le=512)]
    unit: Annotated[float, Meta(ge=1, le=512)]
    poses: list[str]
    pose_weights: Annotated[Doubles, Shape("poses")]

    def match(self, picture: Octaves, least_side: float) -> tuple[Activations, float]:
        """Match the picture at the zoom that shows the smallest objects as they were learned."""
        zoom = self.side / least_side
        width, height = (max(round(length * zoom), 1) for length in picture.size)
        require(
            height * width <= MAX_WORKING_PIXELS,
            f"Finding objects this small would enlarge the picture to {width}x{height} px, over "
            f"the limit of {MAX_WORKING_PIXELS:,}. Use --method hog, or detect with a larger "
            "--min-size.",
        )
        zoomed = match_words(self.extractor(picture.resize(zoom, height, width)), self.codebook)
        return zoomed._replace(points=zoomed.points / zoom, sizes=zoomed.sizes / zoom), zoom

    def vote(
        self,
        activations: Activations,
        zoom: float,
        label: int,
        tables: OccurrenceTables | None = None,
    ) -> VotingSpace:
        occurrences = self.classes[label].occurrences
        tables = tables or occurrences.tables
        return VotingSpace(
            label, activations, occurrences, tables, self.side / zoom, self.unit / zoom
        )

    def propose(
        self,
        picture: Octaves,
        space: VotingSpace,
        least: float,
        most: float = math.inf,
        plausible: float = math.inf,
    ) -> Candidates:
        """Find the modes for objects with sides in a range, and score them.

        More modes are taken as long as the weakest still have a ``plausible`` score.
        """
        shape = self.classes[space.label]
        first, last = space.planes(picture.size, least, most)
        peaks = space.peaks(picture.size, first, last)
        cover = 1 if self.verify else shape.rule.max_cover
        start = 0
        stop = space.plenty(picture.size, first)
        found = Candidates()
        while True:
            modes = space.climb(peaks[start:stop])
            scored = shape.score(picture, replace(modes, sources=np.arange(len(modes))), plausible)
            scored = replace(scored, sources=start + scored.column("sources"))
            found = Candidates.join([scored[scored.scores > 0], found])
            found = found[suppress(found.boxes, found.scores, iou=shape.rule.max_iou, cover=cover)]
            passes = np.isin(np.arange(stop), found.column("sources")[found.scores > plausible])
            if stop >= len(peaks) or not tail_passes(passes):
                break
            start, stop = stop, 2 * stop
        voters = objects(
            space.activations.voter_table(*votes) for votes in found.column("evidence")
        )
        return Candidates(found.boxes, found.scores, found.labels, voters=voters)

    def write(self, file: ModelFile) -> None:
        entries = file.put_all("class", self.classes)
        for label, shape in enumerate(self.classes):
            part = file.part(f"class.{label}")
            part.put(shape.occurrences)
            if shape.rescorer:
                entries[label]["rescorer"] = shape.rescorer.write(part.part("rescorer"))
        file.add(**self.codebook.arrays())
        features = describe_extractor(self.extractor)
        file.header.update(file.put(self), features=features, models=entries)

    @classmethod
    def read(cls, file: ModelFile, extractor: Any, refine: bool, verify: bool) -> Self:
        extractor = restore_extractor(file.header["features"], extractor)
        codebook = Codebook.from_file(file)
        poses = len(file.header["poses"])
        classes = []
        for label, entry in enumerate(file.header["models"]):
            part = file.part(f"class.{label}")
            occurrences = part.get(Occurrences, words=len(codebook), poses=poses)
            apart: dict[str, Any] = {"occurrences": occurrences}
            if "rescorer" in entry:
                grid = getattr(extractor, "grid", None)
                apart["rescorer"] = Rescorer.read(part.part("rescorer"), entry["rescorer"], grid)
            classes.append(part.get(ClassShape, entry, apart))
        apart = {"extractor": extractor, "codebook": codebook, "classes": classes}
        return file.get(cls, file.header, apart | {"refine": refine, "verify": verify}, poses=poses)
