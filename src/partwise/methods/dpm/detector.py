"""The deformable part model."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from partwise.core.dataset import Dataset
from partwise.core.errors import require
from partwise.core.model_file import ModelFile
from partwise.core.workers import single_threaded_algebra
from partwise.detect.options import SearchOptions
from partwise.features.hog31 import HOG31
from partwise.methods.dpm.star_bank import StarBank
from partwise.methods.dpm.stars import MAX_REACH, Star
from partwise.methods.dpm.storage import pack_stars, unpack_stars
from partwise.methods.dpm.training import PartRecipe, PartTrainer
from partwise.scanners.templates.base import SCALE_STEP, TemplateDetector
from partwise.scanners.templates.training import Trainer
from partwise.search.filter_bank import FilterBank
from partwise.stages.outline.mean_masks import Masks, learn_masks
from partwise.stages.outline.stage import Outlining
from partwise.training.preparation import prepare


@dataclass(kw_only=True, eq=False)
class DeformablePartModel(TemplateDetector):
    """A mixture of stars: each a root filter, and parts at twice its resolution on springs.

    A root at ``p_0`` with parts at ``p_k`` scores::

        sum_k F_k . x(p_k) - sum_{k > 0} d_k . (dx^2, dx, dy^2, dy) + b

    and a window takes the best component and placement. A latent SVM learns ``F``, ``d`` and ``b``
    from boxes alone. A detection's ``parts`` hold the box of each part. If every class had masks
    to learn from, detections have ``masks`` too.

    Parameters
    ----------
    components : the number of shapes in each class, each with its mirror image. Default: from
        the boxes.
    parts : of each component. Default: 4 to 8, by the number of objects.
    reach : the longest move of a part, in its own cells
    root_share : the weight in the score of the root's own detector, which is trained first
    borrow : let a component also learn from objects that another fits slightly better.
    exact : place the parts at every window, not only where the root scores well. It may be
        changed after training.

    The other settings are `HOGDetector`'s.

    Attributes
    ----------
    stars_ : the components, as `Star` objects
    masks_ : the `Masks` of each, or none

    References
    ----------
    Felzenszwalb, Girshick, McAllester and Ramanan, "Object Detection with Discriminatively
    Trained Part-Based Models", PAMI 32(9), 2010.
    """

    method: ClassVar[str] = "dpm"

    components: int | None = None
    parts: int | None = None
    reach: int = 3
    root_share: float = 0.5
    borrow: bool = True
    exact: bool = False

    @classmethod
    def _published_settings(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The paper's features, eight parts, no jitter, the latent SVM alone, and exact search."""
        features = HOG31(interpolate=False, cell_size=given.get("cell_size") or 8)
        recipe: dict[str, Any] = {"features": features, "parts": 8, "reach": 4}
        recipe |= {"jitter": False, "root_share": 0, "borrow": False, "exact": True}
        return recipe

    def _fit(self, dataset: Dataset, jobs: int | None) -> None:
        """Learn every class of the data set: first the roots, then the parts."""
        require(self.parts in (None, *range(1, 33)), f"parts is {self.parts}, not 1 to 32.")
        require(self.reach in range(MAX_REACH + 1), f"reach is {self.reach}, not 0 to {MAX_REACH}.")
        require(
            0 <= self.root_share < 1, f"root_share is {self.root_share}, not from 0 to under 1."
        )
        data = prepare(dataset, self.seed)
        space = self._choose_space(data)
        plans = self._plan(data, space, self.components)
        plan = PartRecipe(
            parts=self.parts, reach=int(self.reach), root_share=self.root_share, borrow=self.borrow
        )
        with single_threaded_algebra():
            roots = Trainer(data.samples, plans, space, self._recipe(data, space), jobs)
            roots.run()
            trainer = PartTrainer(roots, plan)
            self._adopt(trainer, trainer.run())
            masks = [
                learn_masks(data.samples, trainer.choices_of(name), self.seed, jobs)
                for name in plans
            ]
        flat = [own for by_class in masks for own in by_class] if all(masks) else []
        if trainer.recipe.sides:
            flat = [side for own in flat for side in (own, own.mirrored())]
        self._keep(trainer.with_mirrors(trainer.filters), flat)

    def _keep(self, stars: list[Star], masks: list[Masks]) -> None:
        self.stars_, self.masks_ = stars, masks
        self.stages_ = (Outlining(masks),) if masks else ()
        self.templates_ = [
            replace(star.root, regression=None, regression_bias=None) for star in stars
        ]
        self.fine_space_ = self.space_.finer()

    def _bank(self, search: SearchOptions) -> FilterBank:
        spaces, step = (self.space_, self.fine_space_), search.scale_step or SCALE_STEP
        return StarBank(self.stars_, spaces, step, search.min_size, search.max_size, self.exact)

    def _write(self, file: ModelFile) -> None:
        super()._write(file)
        header, arrays = pack_stars(self.stars_, self.masks_)
        file.header.update(header)
        file.add(**arrays)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        super()._read(file, extractor)
        self._keep(*unpack_stars(file, self.templates_))
