"""The methods by name, and the exported class of each."""

import importlib
from typing import Any

DETECTORS = {
    "votes": "VotingDetector",
    "hog": "HOGDetector",
    "dpm": "DeformablePartModel",
    "components": "ComponentDetector",
    "pictorial": "PictorialStructure",
    "ism": "ImplicitShapeModel",
    "cascade": "CascadeDetector",
    "sung-poggio": "SungPoggioDetector",
    "rowley": "RowleyDetector",
    "schneiderman-kanade": "SchneidermanKanadeDetector",
    "subwindow": "SubwindowDetector",
    "constellation": "ConstellationModel",
}
DEFAULT_DETECTOR = "votes"
# The most accurate first.
CLASSIFIERS = ("network", "fisher", "vlad", "spm", "bow", "gist", "naive-bayes", "plsa", "lda")
METHODS = DETECTORS | {
    "layout": "LearnedLayout",
    "classifier": "ImageClassifier",
    "index": "ImageIndex",
}
STAGES = {"rescore": "Rescoring", "outline": "Outlining", "landmarks": "LandmarkPlacing"}


def class_of(method: str) -> Any:
    """It is imported only now: scikit-learn alone would double a short run."""
    return getattr(importlib.import_module("partwise"), METHODS[method])


def stage_class(name: str) -> Any:
    return getattr(importlib.import_module(f"partwise.stages.{name}.{name}_stage"), STAGES[name])
