"""The methods by name, and where each one lives."""

import importlib
from typing import Any

# A method is imported only when it is used: scikit-learn alone would double a short run.
DETECTORS = {
    "hog": "methods.hog.hog_detector:HOGDetector",
    "dpm": "methods.dpm.dpm_detector:DeformablePartModel",
    "components": "methods.components.components_detector:ComponentDetector",
    "pictorial": "methods.pictorial.pictorial_detector:PictorialStructure",
    "ism": "methods.ism.ism_detector:ImplicitShapeModel",
    "cascade": "methods.cascade.cascade_detector:CascadeDetector",
    "sung-poggio": "methods.sung_poggio.sung_poggio_detector:SungPoggioDetector",
    "rowley": "methods.rowley.rowley_detector:RowleyDetector",
    "schneiderman-kanade": "methods.schneiderman_kanade.schneiderman_kanade_detector:SchneidermanKanadeDetector",
    "subwindow": "methods.subwindow.subwindow_detector:SubwindowDetector",
    "constellation": "methods.constellation.constellation_detector:ConstellationModel",
}
DEFAULT_DETECTOR = "dpm"
CLASSIFIERS = ("fisher", "vlad", "spm", "bow", "gist", "naive-bayes", "plsa", "lda")  # best first
METHODS = DETECTORS | {
    "layout": "stages.layout.wrapper:LearnedLayout",
    "classifier": "classify.classifier:ImageClassifier",
    "index": "classify.index:ImageIndex",
}


STAGES = {
    "rescore": "stages.rescore.rescore_stage:Rescoring",
    "outline": "stages.outline.outline_stage:Outlining",
    "landmarks": "stages.landmarks.landmarks_stage:LandmarkPlacing",
}


def class_of(method: str) -> Any:
    return _imported(METHODS[method])


def stage_class(name: str) -> Any:
    return _imported(STAGES[name])


def _imported(home: str) -> Any:
    module, name = home.split(":")
    return getattr(importlib.import_module(f"partwise.{module}"), name)
