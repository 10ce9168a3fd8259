"""The methods by name, and where each one lives."""

import importlib
from typing import Any

# A method is imported only when it is used: scikit-learn alone would double a short run.
DETECTORS = {
    "hog": "methods.hog.detector:HOGDetector",
    "dpm": "methods.dpm.detector:DeformablePartModel",
    "components": "methods.components.detector:ComponentDetector",
    "pictorial": "methods.pictorial.detector:PictorialStructure",
    "ism": "methods.ism.detector:ImplicitShapeModel",
    "cascade": "methods.cascade.detector:CascadeDetector",
    "sung-poggio": "methods.sung_poggio.detector:SungPoggioDetector",
    "rowley": "methods.rowley.detector:RowleyDetector",
    "schneiderman-kanade": "methods.schneiderman_kanade.detector:SchneidermanKanadeDetector",
    "subwindow": "methods.subwindow.detector:SubwindowDetector",
    "constellation": "methods.constellation.detector:ConstellationModel",
}
DEFAULT_DETECTOR = "dpm"
CLASSIFIERS = ("fisher", "vlad", "spm", "bow", "gist", "naive-bayes", "plsa", "lda")  # best first
METHODS = DETECTORS | {
    "layout": "stages.layout.wrapper:LearnedLayout",
    "classifier": "classify.classifier:ImageClassifier",
    "index": "classify.index:ImageIndex",
}


STAGES = {
    "rescore": "stages.rescore.stage:Rescoring",
    "outline": "stages.outline.stage:Outlining",
    "landmarks": "stages.landmarks.stage:LandmarkPlacing",
}


def class_of(method: str) -> Any:
    return _imported(METHODS[method])


def stage_class(name: str) -> Any:
    return _imported(STAGES[name])


def _imported(home: str) -> Any:
    module, name = home.split(":")
    return getattr(importlib.import_module(f"partwise.{module}"), name)
