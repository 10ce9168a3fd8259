"""Learn to find objects from a few dozen labelled pictures, on a CPU, in seconds."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from partwise.core.dataset import Dataset as Dataset
    from partwise.core.dataset import Sample as Sample
    from partwise.core.detections import Detections as Detections
    from partwise.core.errors import PartwiseError as PartwiseError
    from partwise.core.errors import PartwiseWarning as PartwiseWarning
    from partwise.detect.hog.detector import HOGDetector as HOGDetector
    from partwise.detect.ism.detector import ImplicitShapeModel as ImplicitShapeModel
    from partwise.detect.registry import load as load
    from partwise.detect.shapes.correlation import match_template as match_template
    from partwise.detect.shapes.generalized import find_circles as find_circles
    from partwise.detect.shapes.generalized import match_shape as match_shape
    from partwise.detect.shapes.lines import find_lines as find_lines
    from partwise.detect.shapes.lines import hough_lines as hough_lines
    from partwise.encode.codebook import Codebook as Codebook
    from partwise.evaluate.detection import cross_validate as cross_validate
    from partwise.evaluate.detection import evaluate_detector as evaluate_detector
    from partwise.evaluate.detection import score_detections as score_detections
    from partwise.features.colour_hog import ColourHOG as ColourHOG
    from partwise.features.dalal_triggs import DalalTriggsHOG as DalalTriggsHOG
    from partwise.features.descriptors import SIFT as SIFT
    from partwise.features.descriptors import NormalisedPatch as NormalisedPatch
    from partwise.features.hog31 import HOG31 as HOG31
    from partwise.features.interest_points import DenseSampling as DenseSampling
    from partwise.features.interest_points import DoG as DoG
    from partwise.features.interest_points import Harris as Harris
    from partwise.features.interest_points import HarrisLaplace as HarrisLaplace
    from partwise.features.interest_points import HessianLaplace as HessianLaplace
    from partwise.features.interest_points import RandomSampling as RandomSampling
    from partwise.features.local import Features as Features
    from partwise.features.local import GridPatches as GridPatches
    from partwise.features.local import LocalFeatures as LocalFeatures
    from partwise.imaging.decode import as_image as as_image
    from partwise.imaging.motion import masks_from_motion as masks_from_motion
    from partwise.io.datasets import read_dataset as read_dataset
    from partwise.plot.annotate import annotate as annotate
    from partwise.plot.explain import explain as explain
    from partwise.search.suppression import suppress as suppress

# Names load on first use, so that a command pays only for what it needs.
_HOMES = {
    "Codebook": "encode.codebook",
    "ColourHOG": "features.colour_hog",
    "DalalTriggsHOG": "features.dalal_triggs",
    "Dataset": "core.dataset",
    "DenseSampling": "features.interest_points",
    "Detections": "core.detections",
    "DoG": "features.interest_points",
    "Features": "features.local",
    "GridPatches": "features.local",
    "HOG31": "features.hog31",
    "HOGDetector": "detect.hog.detector",
    "Harris": "features.interest_points",
    "HarrisLaplace": "features.interest_points",
    "HessianLaplace": "features.interest_points",
    "ImplicitShapeModel": "detect.ism.detector",
    "LocalFeatures": "features.local",
    "NormalisedPatch": "features.descriptors",
    "PartwiseError": "core.errors",
    "PartwiseWarning": "core.errors",
    "RandomSampling": "features.interest_points",
    "SIFT": "features.descriptors",
    "Sample": "core.dataset",
    "annotate": "plot.annotate",
    "as_image": "imaging.decode",
    "cross_validate": "evaluate.detection",
    "evaluate_detector": "evaluate.detection",
    "explain": "plot.explain",
    "find_circles": "detect.shapes.generalized",
    "find_lines": "detect.shapes.lines",
    "hough_lines": "detect.shapes.lines",
    "load": "detect.registry",
    "masks_from_motion": "imaging.motion",
    "match_shape": "detect.shapes.generalized",
    "match_template": "detect.shapes.correlation",
    "read_dataset": "io.datasets",
    "score_detections": "evaluate.detection",
    "suppress": "search.suppression",
}
__all__ = list(_HOMES)
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'partwise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"partwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
