"""The Viola-Jones detector."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles
from partwise.core.errors import require
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.ending import Ending
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import KEEP_ALL, ClassRule
from partwise.imaging.octaves import Octaves
from partwise.methods.cascade.grouping import group_windows
from partwise.methods.cascade.opencv_scan import raw_windows
from partwise.scanners.patches.cascade import Cascade
from partwise.scanners.patches.patch_detector import PatchDetector
from partwise.scanners.patches.patch_training import OPENCV_CONTRAST, PatchRecipe
from partwise.scanners.patches.patch_view import PatchView

_USUAL_GROUP = 4  # windows: OpenCV's default of more than three, which scores 0.5
_GROUP_MARGIN = 0.8  # below the threshold of a whole object, for each of the windows on it


@dataclass(kw_only=True, eq=False)
class CascadeDetector(PatchDetector):
    """Reject most windows with a few Haar-like features, and spend more on the rest.

    A feature is a difference of rectangle sums, over the window's standard deviation. AdaBoost
    selects features for ``F(x) = sum_t h_t(x)``, and a window must reach a threshold at the end
    of every stage. Each stage learns from the false positives of those before it.

    Parameters
    ----------
    boosting : {"real", "discrete"}, default "real"
        "real" gives each leaf its own confidence, and carries the sum from stage to stage.
        "discrete" has the paper's voting stumps, its features, and stages that start anew.
    depth : int, default 2
        Of the later trees, 1 or 2.
    trees : int, optional
        The most in all. Default: from the number of objects.
    opencv : bool, default False
        Search and group windows as OpenCV does. So do a cascade that was read from OpenCV's
        XML, and any call of `detect` with ``min_neighbours``.
    shapes : int, optional
        The number of window shapes in each class, 1 to 8. Default: from the boxes.
    side : int, optional
        The root of an object's area in its window, 10 to 48 px. Default: 18 to 30, by the boxes.
    mirror : bool, optional
        Whether mirror images belong to the class. Default: yes, unless the labels say otherwise.
    seed : int, default 0
        The same seed gives the same model, with any number of jobs.
    rotate : {"auto", "none", "any"}, default "auto"
        "any" finds objects at every angle, by learning them upright and searching all angles.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the method's own, in order.

    Attributes
    ----------
    views_ : list of PatchView
        For each window shape, its cascade.

    References
    ----------
    Viola and Jones, "Robust Real-Time Face Detection", IJCV 57(2), 2004. Bourdev and Brandt,
    "Robust Object Detection via Soft Cascade", CVPR 2005.

    Examples
    --------
    >>> model = pw.CascadeDetector(side=12, trees=20)
    >>> model.fit(pw.read_dataset("train.json")[:1]).classes_
    ['flag']
    """

    method: ClassVar[str] = "cascade"
    groups_windows: ClassVar[bool] = True

    boosting: Literal["real", "discrete"] = "real"
    depth: Annotated[int, Meta(ge=1, le=2)] = 2
    trees: Annotated[int, Meta(ge=1)] | None = None
    opencv: bool = False

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Discrete AdaBoost on stumps, in stages that each grow until they reject enough."""
        return {"boosting": "discrete", "depth": 1, "shapes": 1}

    @classmethod
    def _from_opencv(cls, cascade: Cascade, label: str) -> Self:
        model = cls(opencv=True)
        box = np.array([0.0, 0, *cascade.size])
        model.views_ = [PatchView(0, box, cascade.size[1], OPENCV_CONTRAST, cascade)]
        model.classes_ = [label]
        model.rules_ = [ClassRule()]
        model.threshold_ = 0.5
        return model

    def _recipe(self, mirror: bool) -> PatchRecipe:
        require(
            not self.opencv, "opencv is for detection. Train without it, and set it afterwards."
        )
        paper = self.boosting == "discrete"
        return PatchRecipe(
            mirror=mirror, seed=self.seed, paper=paper, depth=self.depth, trees=self.trees
        )

    def _for_opencv(self, view: PatchView) -> Cascade:
        """A view's cascade with a higher last threshold: OpenCV counts, and does not score."""
        require(
            "rescore" not in self.stages,
            "OpenCV cannot rescore. Leave out min_neighbours and opencv, or train without rescore.",
        )
        score = self.rules_[view.label].raw_score(self.thresholds_[self.classes_[view.label]])
        last = view.zero + view.unit * (score - _GROUP_MARGIN)
        thresholds = view.cascade.stage_thresholds.copy()
        if not view.cascade.cumulative or last <= thresholds[-1]:
            return view.cascade
        thresholds[-1] = last
        return replace(view.cascade, stage_thresholds=thresholds)

    def _grouped(self, view: PatchView, picture: Octaves, search: SearchOptions) -> Candidates:
        """Scores here are the logarithm of a group's size, a little more for a clear pass."""
        boxes, margins = raw_windows(self._for_opencv(view), picture, search)
        counts = np.ones(len(boxes), np.int64)
        least = search.min_neighbours
        if least is None:
            odds = search.threshold / (1 + 1e-9 - search.threshold)
            least = math.floor(min(_USUAL_GROUP * odds, 1e6) - 0.01)
        if search.min_neighbours != 0:
            boxes, counts, margins = group_windows(boxes, margins, least)
        scores = np.log((counts + margins / (margins + 1.0001)) / _USUAL_GROUP)
        return Candidates.of_class(view.label, boxes, scores)

    def _as_opencv(self, search: SearchOptions) -> bool:
        return self.opencv or search.min_neighbours is not None

    def _propose(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        # OpenCV makes grey in a way of its own.
        propose = Detector._propose if self._as_opencv(search) else PatchDetector._propose
        return propose(self, picture, search, floors)

    def _proposer(self, search: SearchOptions) -> Proposer:
        if not self._as_opencv(search):
            return super()._proposer(search)

        def propose(picture: Octaves, _: Doubles, jobs: int | None) -> Candidates:
            options = replace(search, jobs=jobs)
            return Candidates.join(self._grouped(view, picture, options) for view in self.views_)

        return propose

    def _ending(self, search: SearchOptions) -> Ending:
        ending = super()._ending(search)
        if not self._as_opencv(search):
            return ending
        if search.angles is not None:
            return replace(ending, rules=[ClassRule(voting_margin=0)] * len(self.classes_))
        # OpenCV's groups are reported just as they are.
        any_size = replace(search, min_size=None, max_size=None)
        return replace(ending, rules=[KEEP_ALL] * len(self.classes_), search=any_size)
