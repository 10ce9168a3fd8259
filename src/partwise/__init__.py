"""Learn to find objects from a few dozen labelled pictures, on a CPU, in seconds."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from partwise.classify.classifier import ImageClassifier as ImageClassifier
    from partwise.classify.index import ImageIndex as ImageIndex
    from partwise.core.dataset import Dataset as Dataset
    from partwise.core.dataset import Sample as Sample
    from partwise.core.detections import Detections as Detections
    from partwise.core.errors import PartwiseError as PartwiseError
    from partwise.core.errors import PartwiseWarning as PartwiseWarning
    from partwise.encode.codebook import Codebook as Codebook
    from partwise.encode.encoder import GIST as GIST
    from partwise.encode.fisher import VLAD as VLAD
    from partwise.encode.fisher import FisherVector as FisherVector
    from partwise.encode.histograms import WordHistogram as WordHistogram
    from partwise.evaluate.classification import evaluate_classifier as evaluate_classifier
    from partwise.evaluate.classification import evaluate_presence as evaluate_presence
    from partwise.evaluate.classification import score_classes as score_classes
    from partwise.evaluate.detection import cross_validate as cross_validate
    from partwise.evaluate.detection import evaluate_detector as evaluate_detector
    from partwise.evaluate.detection import score_detections as score_detections
    from partwise.features.colour_hog import ColourHOG as ColourHOG
    from partwise.features.contrast_hog import ContrastHOG as ContrastHOG
    from partwise.features.dalal_triggs import DalalTriggsHOG as DalalTriggsHOG
    from partwise.features.dense_sift import DenseSIFT as DenseSIFT
    from partwise.features.descriptors import SIFT as SIFT
    from partwise.features.descriptors import NormalisedPatch as NormalisedPatch
    from partwise.features.edge_points import EdgePoints as EdgePoints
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
    from partwise.features.salient_regions import KadirBrady as KadirBrady
    from partwise.imaging.decode import as_image as as_image
    from partwise.imaging.headers import Channels as Channels
    from partwise.imaging.motion import masks_from_motion as masks_from_motion
    from partwise.io.datasets import read_dataset as read_dataset
    from partwise.io.frames import read_frames as read_frames
    from partwise.io.models import load as load
    from partwise.io.opencv_xml import export as export
    from partwise.io.writers import write_dataset as write_dataset
    from partwise.learn.classifiers import SVM as SVM
    from partwise.learn.classifiers import NaiveBayes as NaiveBayes
    from partwise.learn.similarity import histogram_kernel as histogram_kernel
    from partwise.learn.similarity import pyramid_match_kernel as pyramid_match_kernel
    from partwise.learn.topics import TopicModel as TopicModel
    from partwise.methods.cascade.detector import CascadeDetector as CascadeDetector
    from partwise.methods.components.detector import ComponentDetector as ComponentDetector
    from partwise.methods.constellation.detector import ConstellationModel as ConstellationModel
    from partwise.methods.dpm.detector import DeformablePartModel as DeformablePartModel
    from partwise.methods.hog.detector import HOGDetector as HOGDetector
    from partwise.methods.ism.detector import ImplicitShapeModel as ImplicitShapeModel
    from partwise.methods.objectness.objectness import Objectness as Objectness
    from partwise.methods.objectness.objectness import propose as propose
    from partwise.methods.pictorial.detector import PictorialStructure as PictorialStructure
    from partwise.methods.rowley.detector import RowleyDetector as RowleyDetector
    from partwise.methods.schneiderman_kanade.detector import (
        SchneidermanKanadeDetector as SchneidermanKanadeDetector,
    )
    from partwise.methods.shapes.correlation import match_template as match_template
    from partwise.methods.shapes.generalized import find_circles as find_circles
    from partwise.methods.shapes.generalized import match_shape as match_shape
    from partwise.methods.shapes.lines import find_lines as find_lines
    from partwise.methods.shapes.lines import hough_lines as hough_lines
    from partwise.methods.subwindow.branch_and_bound import best_boxes as best_boxes
    from partwise.methods.subwindow.detector import SubwindowDetector as SubwindowDetector
    from partwise.methods.sung_poggio.detector import SungPoggioDetector as SungPoggioDetector
    from partwise.plot.annotate import annotate as annotate
    from partwise.plot.explain import explain as explain
    from partwise.report.check import check_dataset as check_dataset
    from partwise.report.compare import compare as compare
    from partwise.report.pages import write_report as write_report
    from partwise.search.deformation import distance_transform as distance_transform
    from partwise.search.suppression import suppress as suppress
    from partwise.stages.layout.wrapper import LearnedLayout as LearnedLayout

# Names load on first use, so that a command pays only for what it needs.
_HOMES = {
    "CascadeDetector": "methods.cascade.detector",
    "Channels": "imaging.headers",
    "Codebook": "encode.codebook",
    "ColourHOG": "features.colour_hog",
    "ComponentDetector": "methods.components.detector",
    "ConstellationModel": "methods.constellation.detector",
    "ContrastHOG": "features.contrast_hog",
    "DalalTriggsHOG": "features.dalal_triggs",
    "Dataset": "core.dataset",
    "DeformablePartModel": "methods.dpm.detector",
    "DenseSIFT": "features.dense_sift",
    "DenseSampling": "features.interest_points",
    "Detections": "core.detections",
    "DoG": "features.interest_points",
    "EdgePoints": "features.edge_points",
    "Features": "features.local",
    "FisherVector": "encode.fisher",
    "GIST": "encode.encoder",
    "GridPatches": "features.local",
    "HOG31": "features.hog31",
    "HOGDetector": "methods.hog.detector",
    "Harris": "features.interest_points",
    "HarrisLaplace": "features.interest_points",
    "HessianLaplace": "features.interest_points",
    "ImageClassifier": "classify.classifier",
    "ImageIndex": "classify.index",
    "ImplicitShapeModel": "methods.ism.detector",
    "KadirBrady": "features.salient_regions",
    "LearnedLayout": "stages.layout.wrapper",
    "LocalFeatures": "features.local",
    "NaiveBayes": "learn.classifiers",
    "NormalisedPatch": "features.descriptors",
    "Objectness": "methods.objectness.objectness",
    "PartwiseError": "core.errors",
    "PartwiseWarning": "core.errors",
    "PictorialStructure": "methods.pictorial.detector",
    "RandomSampling": "features.interest_points",
    "RowleyDetector": "methods.rowley.detector",
    "SIFT": "features.descriptors",
    "SVM": "learn.classifiers",
    "Sample": "core.dataset",
    "SchneidermanKanadeDetector": "methods.schneiderman_kanade.detector",
    "SubwindowDetector": "methods.subwindow.detector",
    "SungPoggioDetector": "methods.sung_poggio.detector",
    "TopicModel": "learn.topics",
    "VLAD": "encode.fisher",
    "WordHistogram": "encode.histograms",
    "annotate": "plot.annotate",
    "as_image": "imaging.decode",
    "best_boxes": "methods.subwindow.branch_and_bound",
    "check_dataset": "report.check",
    "compare": "report.compare",
    "cross_validate": "evaluate.detection",
    "distance_transform": "search.deformation",
    "evaluate_classifier": "evaluate.classification",
    "evaluate_detector": "evaluate.detection",
    "evaluate_presence": "evaluate.classification",
    "explain": "plot.explain",
    "export": "io.opencv_xml",
    "find_circles": "methods.shapes.generalized",
    "find_lines": "methods.shapes.lines",
    "histogram_kernel": "learn.similarity",
    "hough_lines": "methods.shapes.lines",
    "load": "io.models",
    "masks_from_motion": "imaging.motion",
    "match_shape": "methods.shapes.generalized",
    "match_template": "methods.shapes.correlation",
    "propose": "methods.objectness.objectness",
    "pyramid_match_kernel": "learn.similarity",
    "read_dataset": "io.datasets",
    "read_frames": "io.frames",
    "score_classes": "evaluate.classification",
    "score_detections": "evaluate.detection",
    "suppress": "search.suppression",
    "write_dataset": "io.writers",
    "write_report": "report.pages",
}
__all__ = list(_HOMES)
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'partwise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"partwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
