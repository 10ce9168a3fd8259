"""The settings and the first stage of every detector that scans linear templates."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from partwise.core.arrays import Doubles, Floats
from partwise.core.detections import Detections
from partwise.core.errors import log, require
from partwise.core.model_file import ModelFile
from partwise.detect import windows
from partwise.detect.base import Detector, Search
from partwise.features.catalogue import dense_extractor, describe_extractor, restore_extractor
from partwise.features.dense import DenseExtractor, FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.scanners.templates.bootstrap import Bootstrap, Trained
from partwise.scanners.templates.planning import plan_templates
from partwise.scanners.templates.recipe import Recipe
from partwise.scanners.templates.storage import pack_templates, unpack_templates
from partwise.search.filter_bank import FilterBank, Template
from partwise.training.mirroring import decide_mirroring
from partwise.training.preparation import Prepared
from partwise.training.sizes import choose_cell_size

SCALE_STEP = 2 ** (1 / 8)


@dataclass(kw_only=True, eq=False)
class TemplateDetector(Detector):
    """`HOGDetector` describes the settings and the attributes."""

    features: str | DenseExtractor | None = None
    mirror: bool | None = None
    cell_size: int | None = None
    jitter: bool = True
    C: float = 0.01
    seed: int = 0

    def _choose_space(self, data: Prepared) -> FeatureSpace:
        return self._make_space(
            self.features or data.suitable_features(), list(data.extents.values()), data.bands
        )

    def _make_space(
        self, features: str | DenseExtractor, extents: list[Doubles], bands: int = 3
    ) -> FeatureSpace:
        if isinstance(features, str):
            features = dense_extractor(features, self.cell_size or choose_cell_size(extents), bands)
        require(
            self.cell_size in (None, features.cell_size),
            f"cell_size is {self.cell_size}, but the extractor's is {features.cell_size}. Give it "
            "to the extractor alone.",
        )
        return FeatureSpace(features)

    def _plan(
        self,
        data: Prepared,
        space: FeatureSpace,
        components: int | None = None,
        window: tuple[int, int] | None = None,
        zoom: float = 1.0,
    ) -> dict[str, list[Template]]:
        require(components in (None, *range(1, 17)), f"components is {components}, not 1 to 16.")
        return {
            # A crop has no real surroundings to learn from.
            name: plan_templates(
                label, own, space, int(name not in data.cropped), components, window, zoom
            )
            for label, (name, own) in enumerate(data.extents.items())
        }

    def _recipe(
        self, data: Prepared, space: FeatureSpace, sides: bool = True, refine: bool = True
    ) -> Recipe:
        require(0 < self.C < np.inf, f"C is {self.C}, but it must be positive.")
        mirror = decide_mirroring(self.mirror, data.samples)
        mirrored = mirror and space.can_mirror
        return Recipe(
            mirror=mirror,
            sides=mirrored and sides,
            symmetric=mirrored and not sides,
            jitter=self.jitter,
            refine=refine,
            cost=self.C,
            seed=self.seed,
        )

    def _adopt(self, trainer: Bootstrap[Any], trained: Trained) -> None:
        log.info(trainer.summary)
        self.rules_, thresholds, self.suspects_ = trained
        self.space_, self.templates_ = trainer.space, trainer.bank().templates
        self.classes_ = trainer.classes
        self.thresholds_ = dict(zip(self.classes_, thresholds, strict=True))

    def _bank(self, search: Search) -> FilterBank:
        step = search.scale_step or SCALE_STEP
        return FilterBank(self.templates_, self.space_, step, search.min_size, search.max_size)

    def _finder(self, search: Search) -> windows.Finder:
        return windows.bank_finder(self._bank(search))

    def _merge(self, picture: Octaves, search: Search) -> windows.Windows:
        finder = self._finder(search)
        return windows.find_objects(picture, finder, self.rules_, search)

    def _find(self, picture: Octaves, search: Search) -> Detections:
        found = self._merge(picture, search).as_detections(self.classes_, search)
        return windows.report(found, picture, search)

    def _heat(self, picture: Octaves, search: Search) -> Floats:
        return windows.heat_map(picture, self._bank(search), self.rules_, search)

    def _pack(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """The header's entries and the arrays that a method adds to its templates."""
        return {}, {}

    def _unpack(self, file: ModelFile) -> None:
        """Restore what `_pack` added."""

    def _to_file(self) -> ModelFile:
        entries, arrays = pack_templates(self.templates_)
        more_entries, more_arrays = self._pack()
        header = {
            **self._common_header(),
            "features": describe_extractor(self.space_.extractor),
            "rules": [asdict(rule) for rule in self.rules_],
            "templates": entries,
        }
        return ModelFile(self.method, header | more_entries, arrays | more_arrays)

    @classmethod
    def from_file(cls, file: ModelFile, extractor: Any = None) -> Self:
        model = cls._from_common_header(file)
        space = FeatureSpace(restore_extractor(file.header["features"], extractor))
        if "features" not in file.header["settings"]:
            model.features = space.extractor
        model.space_, model.rules_ = space, model._rules_from(file)
        model.templates_ = unpack_templates(file, len(model.classes_), space.depth)
        model._unpack(file)
        return model
