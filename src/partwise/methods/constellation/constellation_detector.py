"""The constellation model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles
from partwise.core.boxes import mirrored
from partwise.core.dataset import Dataset, ImageLike, Sample
from partwise.core.errors import log, require, require_fitted
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import ClassRule
from partwise.features.catalogue import describe_extractor, local_extractor, restore_extractor
from partwise.features.contrast_hog import ContrastHOG
from partwise.features.descriptors import NormalisedPatch
from partwise.features.local import GridPatches, LocalExtractor, LocalFeatures
from partwise.features.salient_regions import KadirBrady
from partwise.imaging.octaves import Octaves
from partwise.imaging.samples import map_pictures
from partwise.learn.regression import fit_sigmoid
from partwise.methods.constellation.assignment import JointShape
from partwise.methods.constellation.constellation import (
    Constellation,
    Describer,
    Picture,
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
from partwise.methods.constellation.graphs import MAX_FULL_PARTS, MAX_PARTS, Connectivity, GraphName
from partwise.methods.constellation.places import hypotheses_by_place
from partwise.methods.constellation.texture import boxes_around, learn_texture, textures
from partwise.search.filter_bank import MAX_ENLARGEMENT, warn_if_too_small
from partwise.stages.rescore.rescore_stage import proposer_rules
from partwise.training.crops import require_background
from partwise.training.mirroring import decide_mirroring

_MAX_PICTURES = 500, 300  # with the object, and without
_CELL = 4  # pixels a side, in the default features
_BLOCK = 4  # cells a side
_MOST_ROOM = 200  # of a searched picture, in training pictures; it bounds the memory
_USUAL_ZOOM = 1.3  # beside the training zoom
_NATS_A_SCORE = 10.0  # brings log ratios to the scale of an SVM's scores
_DETECTION_MARGIN = 60.0  # nats by which a hypothesis may fall behind the best near it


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
    features : LocalExtractor or str, optional
        Such as "kadir-brady:patch". Default: every block of 4 x 4 cells of "contrast-hog". Colour
        is never used.
    parts : int, default 6
        From 2 to 20, or to 10 if they are fully connected.
    graph : {"full", "bag", "star", "tree", "fan", "sparse"}, default "full"
        What a part's place depends on: all others, nothing, the landmark, also one other part, the
        first ``links`` parts, or its ``links`` nearest.
    links : int, default 2
        The k of a fan or a sparse model, from 1 to 4.
    regions : int, default 120
        Of each picture, that the search considers: those that look most like some part.
    dimensions : int, default 96
        Principal components of a region's descriptor.
    trust : float, default 0.6
        The weight of appearance beside shape. It is 1 in a true likelihood.
    texture : bool, default True
        Also weigh what fills the box around the parts, for things that have little shape.
    mirror : bool, optional
        Whether mirror images belong to the class. Default: unless the labels contradict it.
    seed : int, default 0
        The same seed gives the same model, with any number of jobs.
    rotate : {"auto", "none"}, default "auto"
        It learns objects as they lie.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the method's own, in order.

    Attributes
    ----------
    model_ : Constellation
        The parts and their shape.
    mirror_ : bool
        Whether mirror images are searched too.

    References
    ----------
    Weber, Welling and Perona, "Unsupervised Learning of Models for Recognition", ECCV 2000.
    Fergus, Perona and Zisserman, "Object Class Recognition by Unsupervised Scale-Invariant
    Learning", CVPR 2003.

    Examples
    --------
    >>> clutter = np.random.default_rng(0).random((12, 60, 80))
    >>> samples = [*pw.read_dataset("train.json")[:3], *map(pw.Sample, clutter)]
    >>> pw.ConstellationModel(parts=3).fit(samples).classes_
    ['flag']
    """

    method: ClassVar[str] = "constellation"
    searches_angles: ClassVar[bool] = False

    features: str | LocalExtractor | None = None
    parts: Annotated[int, Meta(ge=2, le=MAX_PARTS)] = 6
    graph: GraphName = "full"
    links: Annotated[int, Meta(ge=1, le=4)] = 2
    regions: int = 120
    dimensions: Annotated[int, Meta(ge=1)] = 96
    trust: Annotated[float, Meta(gt=0)] = 0.6
    texture: bool = True
    mirror: bool | None = None
    seed: int = 0

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Salient regions, as 15 principal components of 11 x 11 patches.

        The paper's 30 regions a picture seldom fall on the same parts, so there are more.
        """
        discs = KadirBrady(count=500, scales=14, window="disc", gap=0.08, area=MAX_AREA)
        patches = LocalFeatures(points=discs, descriptor=NormalisedPatch(), upright=True)
        return {"features": patches, "dimensions": 15, "trust": 1.0, "texture": False}

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
        """A sample with any box shows the object, wherever that box is. The others do not."""
        self._check_sizes()
        label, kinds = self._sort(dataset)
        require_background(*kinds)
        self.mirror_ = decide_mirroring(self.mirror, [*kinds[0], *kinds[1]])
        self.area_ = working_area(*kinds)
        self.describer_, crowding = learn_clutter(
            kinds, self._extractor(), self.area_, self.dimensions, self.seed, jobs
        )
        groups, depth = self.describer_.clutter_means.shape
        if depth < self.dimensions:
            log.info(f"Using {depth} dimensions, not {self.dimensions}: the features have no more.")
        positives, negatives = (self._describe_all(kind, jobs) for kind in kinds)
        require(positives and negatives, f"The pictures of {label} hold no regions.")
        self.typical_regions_ = float(np.mean([len(picture[0].places) for picture in positives]))
        graph = self._graph(crowding)
        self.model_ = learn_constellation(
            positives,
            negatives,
            self.parts,
            graph,
            self.regions,
            crowding,
            self.trust,
            self.seed,
            jobs,
        )
        self.texture_ = np.zeros(groups + depth + 1)
        if self.texture:
            self.texture_ = learn_texture(
                self.model_, positives, negatives, self.regions, groups, jobs
            )
        self._calibrate(positives, negatives, jobs)
        self.zoom_ = float(np.median([read_grey(sample, self.area_)[1] for sample in kinds[0][:9]]))
        self.classes_ = [label]
        self.threshold_ = 0.5

    def _check_sizes(self) -> None:
        require(self.regions >= self.parts, f"regions is {self.regions}, fewer than the parts.")
        require(
            self.graph != "full" or self.parts <= MAX_FULL_PARTS,
            f"At most {MAX_FULL_PARTS} parts can be fully connected, not {self.parts}. Set graph "
            "to star, tree, fan or sparse.",
        )

    def _graph(self, crowding: float) -> Connectivity:
        return Connectivity(self.graph, self.links, crowding - math.log(self.typical_regions_))

    def _extractor(self) -> LocalExtractor:
        if self.features is None:
            return GridPatches(grid=ContrastHOG(cell_size=_CELL), side=_BLOCK)
        if isinstance(self.features, str):
            return local_extractor(self.features, _CELL)
        points = getattr(self.features, "points", None)
        if (
            isinstance(self.features, LocalFeatures)
            and isinstance(points, KadirBrady)
            and points.area
        ):
            # A searched picture gets regions as densely as a training picture did.
            return replace(self.features, points=replace(points, area=max(self.area_, 100)))
        return self.features

    def _sort(self, dataset: Dataset) -> tuple[str, list[Dataset]]:
        """The class, and a draw of the samples with it and of those without."""
        names = list(dataset.counts())
        require(
            names, "The data set has no usable object to learn from. Give pictures that show it."
        )
        require(
            len(names) == 1,
            f"A constellation has one class. Choose with --label: {', '.join(names)}.",
        )
        positives = [sample for sample in dataset if (~sample.ignore).any()]
        negatives = [sample for sample in dataset if not len(sample.boxes)]
        require(
            negatives, "A constellation also needs pictures without the object, as --negatives."
        )
        rng = np.random.default_rng(self.seed)
        return names[0], [
            Dataset(kind[k] for k in np.sort(rng.permutation(len(kind))[:most]))
            for kind, most in zip((positives, negatives), _MAX_PICTURES, strict=True)
        ]

    @property
    def _sides(self) -> list[bool]:
        return [False, True] if self.mirror_ else [False]

    def _describe_all(self, samples: Dataset, jobs: int | None) -> list[Picture]:
        pictures = parallel_map(self._describe, samples, jobs, "Finding regions")
        return [picture for picture in pictures if all(len(side.places) for side in picture)]

    def _describe(self, sample: Sample) -> Picture:
        picture, zoom = read_grey(sample, self.area_)
        return [self.describer_(picture, zoom, side) for side in self._sides]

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
        count = sum(len(side.appearances) for side in picture)
        return max(float(log_sum_exp(np.concatenate(scores))) - math.log(count + 1), -1e3)

    def _calibrate(
        self, positives: list[Picture], negatives: list[Picture], jobs: int | None
    ) -> None:
        # A picture has drawn each part's mean towards itself, which a new one has not.
        optimism = self.trust * self.model_.presence.sum() * self.model_.means.shape[1]
        optimism /= len(positives) + 1
        on = np.array(list(parallel_map(self._log_ratio, positives, jobs))) - optimism
        off = np.array(list(parallel_map(self._log_ratio, negatives, jobs)))
        # The two kinds are to be equally likely, whatever their numbers.
        count = max(len(on), len(off))
        scores = np.concatenate([np.resize(on, count), np.resize(off, count)]) / _NATS_A_SCORE
        middle = float(np.median(scores[count:]) + np.median(scores[:count])) / 2
        slope, shift = fit_sigmoid(scores, np.arange(2 * count) < count, middle)
        rule = ClassRule(max_iou=0.25, max_cover=0.6, voting_margin=0, slope=slope, shift=shift)
        self.rules_ = [rule]

    def presence_of(
        self, images: Sequence[ImageLike], *, jobs: int | None = None, client: Any = None
    ) -> Iterator[float | None]:
        """Give each picture's chance of showing the object.

        Each picture is brought to the size of the training ones, so the object must fill about as
        much of it. `detect` also finds smaller ones.

        Parameters
        ----------
        images : sequence of paths, PIL images or arrays
        jobs : int, optional
            Threads. Default: the cores available to the process.
        client : dask.distributed.Client, optional
            Its workers read and score the pictures.

        Yields
        ------
        float or None
            In order. An unreadable picture gives a warning and None.

        Examples
        --------
        >>> clutter = np.random.default_rng(0).random((12, 60, 80))
        >>> samples = [*pw.read_dataset("train.json")[:3], *map(pw.Sample, clutter)]
        >>> (chance,) = pw.ConstellationModel(parts=3).fit(samples).presence_of(clutter[:1])
        >>> chance < 0.5
        True
        """
        require_fitted(self, "classes_")

        def chance(image: ImageLike, jobs: int) -> float:
            ratio = self._log_ratio(self._describe(Sample(image)))
            return float(proposer_rules(self)[0].probability(np.array(ratio / _NATS_A_SCORE)))

        return map_pictures(chance, images, jobs, "Classifying", client)

    def _zoom(self, picture: Octaves, search: SearchOptions) -> float:
        fitting = math.sqrt(self.area_ / (picture.width * picture.height))
        places = np.array([[0, 0, self.describer_.least_size]])
        parts = self.model_.part_boxes(places, np.array([[0] + [-1] * (self.parts - 1)]))
        height = float(np.ptp(parts[..., 1::2]))  # of the smallest object, after zooming
        most = min(MAX_ENLARGEMENT * max(self.zoom_, 1), fitting * math.sqrt(_MOST_ROOM))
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
            search_side = partial(self._windows, upright, self._zoom(upright, search))
            return Candidates.join(parallel_map(search_side, self._sides, jobs))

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
        return Candidates.of_class(0, boxes, scores, parts=parts)

    def _write(self, file: ModelFile) -> None:
        file.header["features"] = describe_extractor(self.describer_.extractor)
        file.header["mirrored"] = bool(self.mirror_)
        file.put(self.describer_)
        file.put(self.model_)
        shape = self.model_.shape
        crowding = math.exp(self.model_.crowding)
        sizes = self.area_, self.zoom_, self.typical_regions_, self.describer_.least_size, crowding
        file.add(texture=self.texture_, shape=shape.mean, covariance=shape.covariance, sizes=sizes)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        self.mirror_ = bool(file.header.get("mirrored", self.mirror))
        features = restore_extractor(file.header["features"], extractor)
        if "features" not in file.header["settings"]:
            self.features = features
        sizes = file.array("sizes", np.float64, 5, above=0).tolist()
        self.area_, self.zoom_, self.typical_regions_, least_size, crowding = sizes
        require(self.area_ <= MAX_AREA, "a size is out of range")
        self._check_sizes()
        apart = {"extractor": features, "least_size": least_size}
        self.describer_ = file.get(Describer, None, apart)
        groups, depth = self.describer_.clutter_means.shape
        self.texture_ = file.array("texture", np.float64, groups + depth + 1)
        length = 3 * self.parts - 3
        covariance = file.array("covariance", np.float64, length, length)
        require(np.linalg.eigvalsh(covariance).min() > 0, "a variance is out of range")
        graph = self._graph(math.log(crowding))
        shape = JointShape(file.array("shape", np.float64, length), covariance, graph)
        apart = {"shape": shape, "crowding": math.log(crowding), "trust": self.trust}
        self.model_ = file.get(Constellation, None, apart, parts=self.parts, depth=depth)
