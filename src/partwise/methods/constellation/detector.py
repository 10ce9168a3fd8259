"""The constellation model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from partwise.core.arrays import Doubles
from partwise.core.boxes import mirrored
from partwise.core.dataset import Dataset, ImageLike, Sample
from partwise.core.errors import PictureError, log, require, require_fitted, skip_picture
from partwise.core.model_file import ModelFile
from partwise.core.workers import cluster, parallel_map, single_threaded_algebra
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.reach import warn_if_too_small
from partwise.detect.scoring import ClassRule
from partwise.features.catalogue import describe_extractor, local_extractor, restore_extractor
from partwise.features.contrast_hog import ContrastHOG
from partwise.features.local import GridPatches, LocalExtractor
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import decodable, pictures_in, reachable, readable
from partwise.learn.regression import fit_sigmoid
from partwise.methods.constellation.assignment import MAX_PARTS, JointShape
from partwise.methods.constellation.choice import Picture
from partwise.methods.constellation.constellation import (
    Constellation,
    Describer,
    Regions,
    log_sum_exp,
)
from partwise.methods.constellation.constellation_training import (
    MAX_AREA,
    learn_clutter,
    learn_constellation,
    read_grey,
    working_area,
)
from partwise.methods.constellation.places import hypotheses_by_place
from partwise.methods.constellation.texture import boxes_around, learn_texture, textures
from partwise.training.crops import require_background
from partwise.training.mirroring import decide_mirroring

_MAX_PICTURES = 500, 300  # with the object, and without
_CELL, _BLOCK = 4, 4
_MOST_ROOM = 200  # of a searched picture, in training pictures; it bounds the memory
_USUAL_ZOOM = 1.3  # beside the training zoom
_MAX_ENLARGEMENT = 8
_NATS_A_SCORE = 10.0
_DETECTION_MARGIN = 60.0


@dataclass(kw_only=True, eq=False)
class ConstellationModel(Detector):
    """Learn an object's parts from pictures that show it somewhere, and pictures that do not.

    With ``h`` an assignment of regions to parts, a picture scores the likelihood ratio::

        R = sum_h  p(A | h) p(X | h) p(S | h) p(h)  /  p(A, X, S | clutter)

    of its regions' appearances ``A``, places ``X`` and scales ``S``, where ``p(h)`` has each
    part's chance of being occluded. `presence_of` turns ``R`` into the chance that the object is
    present. `detect` gives the best hypotheses: their ``parts``, and a box around them.

    Parameters
    ----------
    features : a `LocalExtractor`, or a name such as "kadir-brady:patch". Default: every block of
        4 x 4 cells of "contrast-hog". Colour is never used.
    parts : 2 to 10
    regions : of each picture, that the search considers: those that look most like some part
    dimensions : principal components of a region's descriptor
    trust : the weight of appearance beside shape. It is 1 in a true likelihood.
    texture : also weigh what fills the box around the parts, for things that have little shape.
    mirror : whether mirror images belong to the class. Default: unless the labels contradict it.
    seed : the same seed gives the same model, with any number of jobs.

    Attributes
    ----------
    model_ : the parts and their shape, as a `Constellation`
    mirror_ : whether mirror images are searched too

    References
    ----------
    Weber, Welling and Perona, "Unsupervised Learning of Models for Recognition", ECCV 2000.
    Fergus, Perona and Zisserman, "Object Class Recognition by Unsupervised Scale-Invariant
    Learning", CVPR 2003.
    """

    method: ClassVar[str] = "constellation"

    features: str | LocalExtractor | None = None
    parts: int = 6
    regions: int = 120
    dimensions: int = 96
    trust: float = 0.6
    texture: bool = True
    mirror: bool | None = None
    seed: int = 0

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """30 salient regions a picture, as 15 principal components of 11 x 11 patches."""
        recipe: dict[str, Any] = {"features": "kadir-brady:patch", "regions": 30, "dimensions": 15}
        recipe |= {"trust": 1.0, "texture": False}
        return recipe

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
        """A sample with any box shows the object, wherever that box is. The others do not."""
        require(
            self.parts in range(2, MAX_PARTS + 1), f"parts is {self.parts}, not 2 to {MAX_PARTS}."
        )
        require(
            self.regions >= self.parts, f"regions is {self.regions}, which is fewer than the parts."
        )
        require(self.dimensions >= 1 and self.trust > 0, "dimensions and trust must be positive.")
        label, kinds = self._sort(dataset, jobs)
        require_background(*kinds)
        self.mirror_ = decide_mirroring(self.mirror, [*kinds[0], *kinds[1]])
        self.area_, extractor = working_area(*kinds), self.features
        cell = _CELL
        if extractor is None:
            extractor = GridPatches(grid=ContrastHOG(cell_size=cell), side=_BLOCK)
        elif isinstance(extractor, str):
            extractor = local_extractor(extractor, cell)
        with single_threaded_algebra():
            self.describer_, crowding = learn_clutter(
                kinds, extractor, self.area_, self.dimensions, self.seed, jobs
            )
            positives, negatives = (
                [
                    own
                    for own in parallel_map(self._describe, kind, jobs, "Finding regions")
                    if all(len(side.looks) for side in own)
                ]
                for kind in kinds
            )
            require(positives and negatives, f"The pictures of {label} hold no regions.")
            self.model_ = learn_constellation(
                positives,
                negatives,
                self.parts,
                self.regions,
                crowding,
                self.trust,
                self.seed,
                jobs,
            )
            groups, depth = self.describer_.clutter_means.shape
            if depth < self.dimensions:
                log.info(
                    f"Using {depth} dimensions, not {self.dimensions}: the features have no more."
                )
            self.texture_ = np.zeros(groups + depth + 1)
            if self.texture:
                self.texture_ = learn_texture(
                    self.model_, positives, negatives, self.regions, groups, jobs
                )
            self._calibrate(positives, negatives, jobs)
        self.zoom_ = float(np.median([read_grey(own, self.area_)[1] for own in kinds[0][:9]]))
        self.classes_, self.threshold_ = [label], 0.5

    def _sort(self, dataset: Iterable[Sample], jobs: int | None) -> tuple[str, list[Dataset]]:
        given = readable(dataset)
        names = list(given.counts())
        require(
            names, "The data set has no usable object to learn from. Give pictures that show it."
        )
        require(
            len(names) == 1,
            f"A constellation has one class. Choose with --label: {', '.join(names)}.",
        )
        kinds = (
            [own for own in given if (~own.ignore).any()],
            [own for own in given if not len(own.boxes)],
        )
        require(kinds[1], "A constellation also needs pictures without the object, as --negatives.")
        rng = np.random.default_rng(self.seed)
        some = [
            decodable([kind[k] for k in np.sort(rng.permutation(len(kind))[:most])], jobs)
            for kind, most in zip(kinds, _MAX_PICTURES, strict=True)
        ]
        require(all(some), "The pictures with the object, or those without, cannot be read.")
        return names[0], some

    def _describe(self, sample: Sample) -> Picture:
        picture, zoom = read_grey(sample, self.area_)
        return [self.describer_(picture, zoom, side) for side in (False, True)[: 1 + self.mirror_]]

    def _texture_ratios(self, regions: Regions, parts: Doubles) -> Doubles:
        """What the filling of each hypothesis's box adds to its log ratio."""
        if not self.texture:
            return np.zeros(len(parts))
        fillings = textures(regions, boxes_around(parts), len(self.describer_.clutter_means))
        return fillings @ self.texture_[:-1] + self.texture_[-1]

    def _best_ratios(self, regions: Regions) -> Doubles:
        """Those of the few hypotheses that make up nearly all of a picture's sum."""
        shortlist = self.model_.shortlist(regions, self.regions)
        hypotheses, ratios = self.model_.hypotheses(shortlist, 4, (4, 4))
        best = np.argsort(-ratios, kind="stable")[:8]
        parts = self.model_.part_boxes(shortlist.places, hypotheses[best])
        return ratios[best] + self._texture_ratios(regions, parts)

    def _log_ratio(self, picture: Picture) -> float:
        """The landmark could have been any region, so their number divides the sum."""
        scores = list(map(self._best_ratios, picture))
        count = sum(len(side.looks) for side in picture)
        return max(float(log_sum_exp(np.concatenate(scores))) - math.log(count + 1), -1e3)

    def _calibrate(
        self, positives: list[Picture], negatives: list[Picture], jobs: int | None
    ) -> None:
        # A picture has drawn each part's mean towards itself, which a new one has not.
        flattery = (
            self.trust
            * self.model_.presence.sum()
            * self.model_.means.shape[1]
            / (len(positives) + 1)
        )
        on, off = (
            np.array(list(parallel_map(self._log_ratio, own, jobs)))
            for own in (positives, negatives)
        )
        # The two kinds are to be equally likely, whatever their numbers.
        count = max(len(on), len(off))
        scores = (
            np.concatenate([np.resize(on - flattery, count), np.resize(off, count)]) / _NATS_A_SCORE
        )
        middle = float(np.median(scores[count:]) + np.median(scores[:count])) / 2
        slope, shift = fit_sigmoid(scores - middle, np.arange(2 * count) < count)
        self.rules_ = [
            ClassRule(
                max_iou=0.25,
                max_cover=0.6,
                voting_margin=0,
                slope=slope,
                shift=shift - slope * middle,
            )
        ]
        self.typical_regions_ = float(np.mean([len(own[0].looks) for own in positives]))

    def presence_of(
        self, images: Sequence[ImageLike], *, jobs: int | None = None, client: Any = None
    ) -> Iterator[float | None]:
        """Each picture's chance of showing the object. An unreadable one gives a warning and None.

        Each picture is brought to the size of the training ones, so the object must fill about as
        much of it. `detect` also finds smaller ones.
        """
        require_fitted(self, "classes_")

        def attempt(image: ImageLike) -> float | PictureError:
            try:
                ratio = self._log_ratio(self._describe(Sample(image)))
            except PictureError as error:
                return error
            return float(self.rules_[0].probability(np.array(ratio / _NATS_A_SCORE)))

        client = client or cluster.get()
        pictures = [reachable(own, client) for own in pictures_in(images)]
        for result in parallel_map(attempt, pictures, jobs, "Classifying", client):
            if isinstance(result, PictureError):
                skip_picture(result)
            yield result if isinstance(result, float) else None

    def _zoom(self, picture: Octaves, search: SearchOptions) -> float:
        fitting = math.sqrt(self.area_ / (picture.width * picture.height))
        places = np.array([[0, 0, self.describer_.least_size]])
        parts = self.model_.part_boxes(places, np.array([[0] + [-1] * (self.parts - 1)]))
        height = float(np.ptp(parts[..., 1::2]))  # of the smallest object, after zooming
        most = min(_MAX_ENLARGEMENT * max(self.zoom_, 1), fitting * math.sqrt(_MOST_ROOM))
        wanted = height / search.min_size if search.min_size else None
        usual = _USUAL_ZOOM * max(self.zoom_, fitting)
        warn_if_too_small(search.min_size or height / self.zoom_, height / most)
        return min(wanted or usual, most)

    def _propose(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        return super()._propose(picture.grey(), search, floors)

    def _proposer(self, search: SearchOptions) -> Proposer:
        require(
            search.scale_step is None,
            "A constellation has fixed steps of scale. Leave out --scale-step.",
        )

        def find(upright: Octaves, _: Doubles, jobs: int | None) -> Candidates:
            zoom = self._zoom(upright, search)
            sides = parallel_map(
                lambda side: self._windows(upright, zoom, side),
                (False, True)[: 1 + self.mirror_],
                jobs,
            )
            return Candidates.join(sides)

        return find

    def _windows(self, picture: Octaves, zoom: float, side: bool) -> Candidates:
        regions = self.describer_(picture, zoom, side)
        hypotheses, ratios = hypotheses_by_place(
            self.model_, regions, self.regions, self.describer_.least_size, _DETECTION_MARGIN
        )
        parts = self.model_.part_boxes(regions.places, hypotheses)
        ratios += self._texture_ratios(regions, parts)
        parts = (mirrored(parts, round(picture.width * zoom)) if side else parts) / zoom
        boxes = boxes_around(parts)
        parts[hypotheses < 0] = np.nan
        scores = (ratios - math.log(self.typical_regions_ * (1 + self.mirror_))) / _NATS_A_SCORE
        labels = np.zeros(len(scores), np.int64)
        return Candidates(boxes, scores, labels, parts=parts)

    def _write(self, file: ModelFile) -> None:
        model, describer = self.model_, self.describer_
        header = {
            "features": describe_extractor(describer.extractor),
            "mirrored": bool(self.mirror_),
        }
        arrays = {
            name: getattr(describer, name)
            for name in ("projection", "shift", "clutter_means", "clutter_shares")
        }
        arrays |= {name: getattr(model, name) for name in ("means", "variances", "presence")}
        arrays["texture"] = self.texture_
        sizes = (
            self.area_,
            self.zoom_,
            self.typical_regions_,
            describer.least_size,
            math.exp(model.crowding),
        )
        arrays |= {
            "shape": model.shape.mean,
            "covariance": model.shape.covariance,
            "sizes": np.array(sizes),
        }
        file.header.update(header)
        file.add(**arrays)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        model = self
        parts = model.parts
        require(
            parts in range(2, MAX_PARTS + 1) and model.regions >= parts,
            "its parts are out of range",
        )
        model.mirror_ = bool(file.header.get("mirrored", model.mirror))
        features = restore_extractor(file.header["features"], extractor)
        if "features" not in file.header["settings"]:
            model.features = features
        projection = file.array("projection", np.float32, None, None)
        depth, sizes = projection.shape[1], file.array("sizes", np.float64, 5)
        clutter = file.array("clutter_means", np.float32, None, depth)
        variances, presence = (
            file.array("variances", np.float32, parts, depth),
            file.array("presence", np.float64, parts),
        )
        covariance = file.array("covariance", np.float64, 3 * parts - 3, 3 * parts - 3)
        positive = sizes, variances, presence, np.linalg.eigvalsh(covariance)
        require(
            min(own.min() for own in positive) > 0 and sizes[0] <= MAX_AREA,
            "a size or a variance is out of range",
        )
        model.area_, model.zoom_, model.typical_regions_, least, crowding = sizes.tolist()
        shift, shares = (
            file.array("shift", np.float32, depth),
            file.array("clutter_shares", np.float32, len(clutter)),
        )
        model.describer_ = Describer(features, projection, shift, clutter, shares, least)
        shape = JointShape(file.array("shape", np.float64, 3 * parts - 3), covariance)
        model.texture_ = file.array("texture", np.float64, len(clutter) + depth + 1)
        means = file.array("means", np.float32, parts, depth)
        model.model_ = Constellation(
            means, variances, shape, presence, math.log(crowding), float(model.trust)
        )
