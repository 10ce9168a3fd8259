"""The settings, the training and the scan of every detector that has linear templates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from partwise.core.arrays import Doubles, Floats
from partwise.core.boxes import centres
from partwise.core.errors import log, require
from partwise.core.model_file import ModelFile
from partwise.core.workers import parallel_map
from partwise.detect.base import Detector, Proposer
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.reach import PLAUSIBLE_SCORE
from partwise.detect.scan import scan
from partwise.detect.scoring import ClassRule
from partwise.features.catalogue import dense_extractor, describe_extractor, restore_extractor
from partwise.features.dense import DenseExtractor, FeatureSpace
from partwise.imaging.octaves import Octaves
from partwise.scanners.templates.bootstrap import Bootstrap, Calibration
from partwise.scanners.templates.planning import plan_templates
from partwise.scanners.templates.recipe import TemplateRecipe
from partwise.scanners.templates.turned_search import TurnedSearch, can_turn_filters
from partwise.search.filter_bank import FilterBank, Template, recent_bank, warn_if_too_small
from partwise.training.mirroring import decide_mirroring
from partwise.training.preparation import Prepared
from partwise.training.sizes import choose_cell_size

SCALE_STEP = 2 ** (1 / 8)  # between the levels of a search, by default

ComponentCount = Annotated[int, Meta(ge=1, le=16)]
_HEAT_SIDE = 512  # pixels, at which the map is drawn before it is enlarged


@dataclass(kw_only=True, eq=False)
class TemplateDetector(Detector):
    """Learns and saves templates. `HOGDetector` describes the settings and the attributes."""

    features: str | DenseExtractor | None = None
    mirror: bool | None = None
    cell_size: int | None = None
    jitter: bool = True
    C: Annotated[float, Meta(gt=0)] = 0.01
    seed: Annotated[int, Meta(ge=0)] = 0

    def _choose_space(self, data: Prepared) -> FeatureSpace:
        features = self.features or data.suitable_features()
        if isinstance(features, str):
            cell_size = self.cell_size or choose_cell_size(list(data.extents.values()))
            features = dense_extractor(features, cell_size, data.bands)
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
        plans = {}
        for label, (name, extents) in enumerate(data.extents.items()):
            margin = int(name not in data.cropped)  # a crop has no real surroundings to learn from
            plans[name] = plan_templates(label, extents, space, margin, components, window, zoom)
        return plans

    def _recipe(
        self, data: Prepared, space: FeatureSpace, sides: bool = True, refine: bool = True
    ) -> TemplateRecipe:
        mirror = decide_mirroring(self.mirror, data.samples)
        mirrors_filters = mirror and space.can_mirror
        return TemplateRecipe(
            mirror=mirror,
            sides=mirrors_filters and sides,
            symmetric=mirrors_filters and not sides,
            jitter=self.jitter,
            refine=refine,
            cost=self.C,
            seed=self.seed,
        )

    def _adopt(self, trainer: Bootstrap[Any], calibration: Calibration) -> None:
        log.info(trainer.summary)
        self.classes_ = trainer.classes
        self.space_ = trainer.space
        self.templates_ = trainer.bank().templates
        self.rules_, thresholds, self.suspects_ = calibration
        self.thresholds_ = dict(zip(self.classes_, thresholds, strict=True))

    def _bank(self, search: SearchOptions) -> FilterBank:
        bank = self._bank_for(search.scale_step or SCALE_STEP, search.min_size, search.max_size)
        warn_if_too_small(search.min_size, bank.least_height)
        return bank

    def _bank_for(self, step: float, min_size: float | None, max_size: float | None) -> FilterBank:
        return recent_bank(
            FilterBank, tuple(self.templates_), self.space_, step, min_size, max_size
        )

    def _write(self, file: ModelFile) -> None:
        file.header["features"] = describe_extractor(self.space_.extractor)
        file.header["templates"] = file.put_all("template", self.templates_)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        self.space_ = FeatureSpace(restore_extractor(file.header["features"], extractor))
        if "features" not in file.header["settings"]:
            self.features = self.space_.extractor
        entries = file.header["templates"]
        self.templates_ = file.get_all(Template, "template", entries, depth=self.space_.depth)
        labels = [template.label for template in self.templates_]
        require(max(labels) < len(self.classes_), "the label of a template is out of range")


class SlidingWindowDetector(TemplateDetector):
    """Each template stands for a whole object, so the peaks of its scores are the candidates."""

    def _propose(self, picture: Octaves, search: SearchOptions, floors: Doubles) -> Candidates:
        if search.angles is None or not can_turn_filters(bank := self._bank(search), search.turns):
            return super()._propose(picture, search, floors)
        plausible = [rule.raw_score(PLAUSIBLE_SCORE) for rule in self.rules_]
        return TurnedSearch(bank, search, plausible).propose(picture, floors)

    def _proposer(self, search: SearchOptions) -> Proposer:
        bank = self._bank(search)

        def propose(picture: Octaves, floors: Doubles, jobs: int | None) -> Candidates:
            return scan(bank.pyramid(picture), bank, floors[bank.labels], jobs)

        return propose

    def _heat(self, picture: Octaves, search: SearchOptions) -> Floats:
        return dense_heat_map(picture, self._bank(search), self.rules_, search)


def dense_heat_map(
    picture: Octaves, bank: FilterBank, rules: Sequence[ClassRule], search: SearchOptions
) -> Floats:
    """For each pixel, the highest probability of any window that is centred on it."""
    stride = max(max(picture.size) / _HEAT_SIDE, 1)
    shape = math.ceil(picture.height / stride), math.ceil(picture.width / stride)
    heat = np.zeros(shape, np.float32)
    for angle in search.turns.tolist():
        upright, to_picture = picture.turned_back(angle)
        pyramid = bank.pyramid(upright)
        to_upright = np.linalg.inv(np.vstack([to_picture, [0, 0, 1]]))[:2] * [stride, stride, 1]
        score_tile = partial(bank.score_maps, pyramid)
        maps = parallel_map(score_tile, range(len(pyramid.tiles)), search.jobs)
        for tile, by_template in zip(pyramid.tiles, maps, strict=True):
            for template, scores in zip(bank.templates, by_template, strict=True):
                # A frame of zeros keeps the tile's edge from repeating over the picture.
                chances = np.pad(rules[template.label].probability(scores), 1).astype(np.float32)
                first_centre = centres(template.box) + bank.space.trim / 2 + [tile.left, tile.top]
                to_grid = to_upright * tile.scale / bank.space.cell
                to_grid[:, 2] += 1.5 - first_centre  # the frame, and half a cell
                if chances.any():
                    warped = Octaves(chances[None]).warp(to_grid[None], *shape)[0]
                    np.maximum(heat, warped, out=heat)
    return Octaves(heat[None]).resize(stride, picture.height, picture.width)[0].clip(0, 1)
