"""The Viola-Jones detector."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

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
    of every stage. Each stage learns from the false alarms of those before it.

    Parameters
    ----------
    boosting : "real" gives each leaf its own confidence, and carries the sum from stage to stage.
        "discrete" has the paper's voting stumps, its features, and stages that start anew.
    depth : of the later trees, 1 or 2
    trees : the most in all. Default: from the number of objects.
    shapes : the number of window shapes in each class. Default: from the boxes.
    side : the root of an object's area in its window, in pixels. Default: 18 to 30, by the boxes.
    mirror : whether mirror images belong to the class. Default: yes, unless the labels say
        otherwise.
    opencv : search and group windows as OpenCV does. So do a cascade that was read from OpenCV's
        XML, and any call of `detect` with ``min_neighbours``.
    seed : the same seed gives the same model, with any number of jobs.

    Attributes
    ----------
    views_ : a `PatchView` for each window shape, which holds its `Cascade`

    References
    ----------
    Viola and Jones, "Robust Real-Time Face Detection", IJCV 57(2), 2004. Bourdev and Brandt,
    "Robust Object Detection via Soft Cascade", CVPR 2005.
    """

    method: ClassVar[str] = "cascade"
    groups_windows: ClassVar[bool] = True

    boosting: str = "real"
    depth: int = 2
    trees: int | None = None
    opencv: bool = False

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Discrete AdaBoost on stumps, in stages that each grow until they reject enough."""
        recipe: dict[str, Any] = {"boosting": "discrete", "depth": 1, "shapes": 1}
        return recipe

    @classmethod
    def from_opencv(cls, cascade: Cascade, label: str) -> Self:
        model, box = cls(opencv=True), np.array([0.0, 0, *cascade.size])
        model.views_ = [PatchView(0, box, cascade.size[1], OPENCV_CONTRAST, cascade)]
        model.classes_, model.rules_, model.threshold_ = [label], [ClassRule()], 0.5
        return model

    def _recipe(self, mirror: bool) -> PatchRecipe:
        require(
            not self.opencv, "opencv is for detection. Train without it, and set it afterwards."
        )
        paper = self.boosting == "discrete"
        require(
            paper or self.boosting == "real",
            f"boosting is {self.boosting!r}, not 'real' or 'discrete'.",
        )
        require(self.depth in (1, 2), f"depth is {self.depth}, not 1 or 2.")
        require(self.trees is None or self.trees >= 1, f"trees is {self.trees}, not 1 or more.")
        depth = 1 if paper else self.depth
        return PatchRecipe(
            mirror=mirror, seed=self.seed, paper=paper, depth=depth, trees=self.trees
        )

    def for_opencv(self, view: PatchView) -> Cascade:
        """A view's cascade with a higher last threshold: OpenCV counts, and does not score."""
        wanted = (
            self.rules_[view.label].raw_score(self.thresholds_[self.classes_[view.label]])
            - _GROUP_MARGIN
        )
        thresholds = view.cascade.stage_thresholds.copy()
        if not view.cascade.cumulative or view.zero + view.unit * wanted <= thresholds[-1]:
            return view.cascade
        thresholds[-1] = view.zero + view.unit * wanted
        return replace(view.cascade, stage_thresholds=thresholds)

    def _grouped(self, view: PatchView, picture: Octaves, search: SearchOptions) -> Candidates:
        """Scores here are the logarithm of a group's size, a little more for a clear pass."""
        boxes, margins = raw_windows(self.for_opencv(view), picture, search)
        counts, least = np.ones(len(boxes), np.int64), search.min_neighbours
        if least is None:
            least = math.floor(
                min(_USUAL_GROUP * search.threshold / (1 + 1e-9 - search.threshold), 1e6) - 0.01
            )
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
