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
    from partwise.detect.registry import load as load
    from partwise.evaluate.detection import cross_validate as cross_validate
    from partwise.evaluate.detection import evaluate_detector as evaluate_detector
    from partwise.evaluate.detection import score_detections as score_detections
    from partwise.features.colour_hog import ColourHOG as ColourHOG
    from partwise.features.dalal_triggs import DalalTriggsHOG as DalalTriggsHOG
    from partwise.features.hog31 import HOG31 as HOG31
    from partwise.imaging.decode import as_image as as_image
    from partwise.io.datasets import read_dataset as read_dataset
    from partwise.plot.annotate import annotate as annotate
    from partwise.plot.explain import explain as explain
    from partwise.search.suppression import suppress as suppress

# Names load on first use, so that a command pays only for what it needs.
_HOMES = {
    "ColourHOG": "features.colour_hog",
    "DalalTriggsHOG": "features.dalal_triggs",
    "Dataset": "core.dataset",
    "Detections": "core.detections",
    "HOG31": "features.hog31",
    "HOGDetector": "detect.hog.detector",
    "PartwiseError": "core.errors",
    "PartwiseWarning": "core.errors",
    "Sample": "core.dataset",
    "annotate": "plot.annotate",
    "as_image": "imaging.decode",
    "cross_validate": "evaluate.detection",
    "evaluate_detector": "evaluate.detection",
    "explain": "plot.explain",
    "load": "detect.registry",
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
