"""The deformable part model."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from partwise.core.dataset import Dataset
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.features.hog31 import HOG31
from partwise.methods.dpm.root_training import RootTrainer
from partwise.methods.dpm.star_bank import StarBank
from partwise.methods.dpm.star_training import PartRecipe, StarTrainer
from partwise.methods.dpm.stars import Reach, Star
from partwise.scanners.templates.template_detector import (
    ComponentCount,
    SlidingWindowDetector,
)
from partwise.search.filter_bank import FilterBank, recent_bank
from partwise.stages.outline.mask_learning import learn_masks
from partwise.stages.outline.mean_masks import MeanMasks
from partwise.stages.outline.outline_stage import Outlining
from partwise.training.preparation import prepare


@dataclass(kw_only=True, eq=False)
class DeformablePartModel(SlidingWindowDetector):
    """A mixture of stars: each a root filter, and parts at twice its resolution on springs.

    A root at ``p_0`` with parts at ``p_k`` scores::

        sum_k F_k . x(p_k) - sum_{k > 0} d_k . (dx^2, dx, dy^2, dy) + b

    and a window takes the best component and placement. A latent SVM learns ``F``, ``d`` and ``b``
    from boxes alone. A detection's ``parts`` hold the box of each part. If every class had masks
    to learn from, detections have ``masks`` too.

    Parameters
    ----------
    components : int, optional
        The number of shapes in each class, 1 to 16, each with its mirror image. Default: from the
        boxes.
    parts : int, optional
        Of each component, 1 to 32. Default: 4 to 8, by the number of objects.
    depth : int, default 2
        2 is a root and its parts. With 3, each part has two of its own at twice its resolution.
    reach : int, default 3
        The longest move of a part, in its own cells; up to 16.
    root_share : float, default 0.5
        The weight in the score of the root as a detector by itself, which is trained first.
    borrow : bool, default True
        Let a component also learn from objects that another fits slightly better.
    exact : bool, default False
        Place the parts at every window, not only where the root scores well. It may be changed
        after training.
    features : {"colour-hog", "hog31", "dalal-triggs"} or DenseExtractor, optional
        Default: "colour-hog" if the pictures are in colour, and "hog31" otherwise.
    mirror : bool, optional
        Whether mirror images belong to the class. Default: yes, unless the labels say otherwise.
    cell_size : int, optional
        In pixels. Default: from the boxes.
    jitter : bool, default True
        Add shifted, scaled, turned and cut copies of each object.
    C : float, default 0.01
        The cost of a negative inside the SVM's margin.
    seed : int, default 0
        The same seed gives the same model, with any number of jobs.
    rotate : {"auto", "none", "any"}, default "auto"
        "any" finds objects at every angle, by learning them upright and searching all angles.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the method's own, in order.

    Attributes
    ----------
    stars_ : list of Star
        The components.
    masks_ : list of MeanMasks
        Those of each component, or none.

    References
    ----------
    Felzenszwalb, Girshick, McAllester and Ramanan, "Object Detection with Discriminatively
    Trained Part-Based Models", PAMI 32(9), 2010.

    Examples
    --------
    >>> model = pw.DeformablePartModel(parts=4).fit(pw.read_dataset("train.json")[:3])
    >>> model.detect("photo.png").parts.shape[1:]
    (4, 4)
    """

    method: ClassVar[str] = "dpm"

    components: ComponentCount | None = None
    parts: Annotated[int, Meta(ge=1, le=32)] | None = None
    depth: Annotated[int, Meta(ge=2, le=3)] = 2
    reach: Reach = 3
    root_share: Annotated[float, Meta(ge=0, lt=1)] = 0.5
    borrow: bool = True
    exact: bool = False

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The paper's features, eight parts, no jitter, the latent SVM alone, and exact search."""
        features = HOG31(interpolate=False, cell_size=given.get("cell_size") or 8)
        model = {"features": features, "parts": 8, "reach": 4, "exact": True}
        return model | {"jitter": False, "root_share": 0, "borrow": False}

    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        """First the roots, then the parts, then the masks."""
        data = prepare(samples, self.seed)
        space = self._choose_space(data)
        plans = self._plan(data, space, self.components)
        roots = RootTrainer(data.samples, plans, space, self._recipe(data, space), jobs)
        roots.borrow = self.borrow
        roots.run()
        plan = PartRecipe(
            parts=self.parts,
            depth=self.depth,
            reach=int(self.reach),
            root_share=self.root_share,
            borrow=self.borrow,
        )
        trainer = StarTrainer(roots, plan)
        self._adopt(trainer, trainer.run())
        by_class = [
            learn_masks(data.samples, trainer.windows_of(name), self.seed, jobs) for name in plans
        ]
        masks = [means for of_class in by_class for means in of_class] if all(by_class) else []
        if trainer.recipe.sides:
            masks = [side for left in masks for side in (left, left.mirrored())]
        self._keep(trainer.with_mirrors(), masks)

    def _keep(self, stars: list[Star], masks: list[MeanMasks]) -> None:
        self.stars_ = stars
        self.masks_ = masks
        self.stages_ = (Outlining(masks, with_parts=True),) if masks else ()
        self.templates_ = [
            replace(star.root, regression=None, regression_bias=None) for star in stars
        ]
        self.fine_space_ = self.space_.finer()

    def _bank_for(self, step: float, min_size: float | None, max_size: float | None) -> FilterBank:
        spaces = self.space_, self.fine_space_
        sizes = step, min_size, max_size
        return recent_bank(StarBank, tuple(self.stars_), spaces, *sizes, self.exact)

    def _write(self, file: ModelFile) -> None:
        super()._write(file)
        file.header["stars"] = file.put_all("star", self.stars_)
        file.put_all("masks", self.masks_)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        super()._read(file, extractor)
        entries = file.header["stars"]
        require(len(entries) == len(self.templates_), "its roots and stars differ in number")
        stars = [
            file.part(f"star.{number}").get(Star, entries[number], {"root": root})
            for number, root in enumerate(self.templates_)
        ]
        depths = {len(star.layers) + 1 for star in stars}
        require(depths == {self.depth}, "its stars differ from its depth")
        masks = []
        if file.has("masks.0.mean"):
            masks = file.get_all(MeanMasks, "masks", [{"either_way": False}] * len(stars))
        for star, means in zip(stars, masks, strict=False):
            require(len(means.patches) <= len(star.anchors), "a star has more patches than parts")
        self._keep(stars, masks)
