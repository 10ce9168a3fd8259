"""The figures of detections against their labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from partwise.core.arrays import Ints
from partwise.core.dataset import Dataset, Sample
from partwise.core.detections import Detections
from partwise.core.errors import require
from partwise.evaluate.coco_ap import coco_average_precision
from partwise.evaluate.counts import Counts, confusion_matrix
from partwise.evaluate.curves import Curve
from partwise.evaluate.mask_scoring import have_masks, mask_ranking, mean_mask_iou
from partwise.evaluate.matching import Ranking, angle_errors, rank

_COLUMNS = {
    "AP50": "ap50",
    "AP": "ap",
    "VOC AP": "voc_ap",
    "EER": "equal_error_rate",
    "miss": "log_average_miss_rate",
    "prec.": "precision",
    "recall": "recall",
    "F1": "f1",
    "count error": "count_error",
    "count bias": "count_bias",
    "angle error": "angle_error",
    "mask AP50": "mask_ap50",
    "mask AP": "mask_ap",
    "mask IoU": "mask_iou",
}
NOTHING = "(nothing)"  # the last row and column of a confusion matrix


@dataclass(frozen=True)
class Figures:
    """The figures of one class, or their mean over classes.

    All but ``ap``, ``ap75`` and the mask figures are at IoU 0.5. A class that has false positives
    but no objects has a precision and an F1 of 0. Its other figures are NaN, and stay out of the
    mean. Turned boxes are compared as such. With dots on either side, ``1 - distance / size``
    stands in for the IoU.

    Attributes
    ----------
    objects : int
        How many are labelled, without the ignored ones.
    ap, ap50, ap75 : float
        COCO's average precision: over IoU 0.5 to 0.95, at 0.5, and at 0.75.
    voc_ap : float
        The area under the precision envelope, as in PASCAL VOC since 2010.
    recall_at_equal_error, equal_error_rate : float
        Recall where it equals precision, and one minus that.
    log_average_miss_rate : float
        The geometric mean of the miss rate, from 0.01 to 1 false positives a picture.
    precision, recall, f1 : float
        At the class's threshold.
    best_f1 : float
        At the best threshold.
    mask_ap, mask_ap50 : float or None
        COCO's average precision of masks, where both the model and the labels have outlines.
    mask_iou : float or None
        The mean IoU when a picture's n objects are paired with its n best masks.
    count_error : float or None
        The mean absolute error of a picture's count at the threshold, over the mean true count.
    count_bias : float or None
        The found total over the true total, less one.
    angle_error : float or None
        For turned boxes: the median, in degrees and up to a half turn, over the right detections.

    Examples
    --------
    >>> evaluation = pw.evaluate_detector(pw.load("model.pw"), pw.read_dataset("test.json"))
    >>> evaluation.classes["flag"].objects
    6
    """

    objects: int
    ap: float
    ap50: float
    ap75: float
    voc_ap: float
    recall_at_equal_error: float
    equal_error_rate: float
    log_average_miss_rate: float
    precision: float
    recall: float
    f1: float
    best_f1: float
    mask_ap: float | None = None
    mask_ap50: float | None = None
    mask_iou: float | None = None
    count_error: float | None = None
    count_bias: float | None = None
    angle_error: float | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the figures as plain values for JSON.

        Returns
        -------
        dict
            NaN becomes None.

        Examples
        --------
        >>> evaluation = pw.evaluate_detector(pw.load("model.pw"), pw.read_dataset("test.json"))
        >>> evaluation.mean.as_dict()["objects"]
        6
        """
        return {
            name: None if value is None or math.isnan(value) else value
            for name, value in asdict(self).items()
        }


_ONLY_FALSE_POSITIVES = replace(Figures(0, *[math.nan] * 11), precision=0.0, f1=0.0)


@dataclass(frozen=True)
class Evaluation:
    """A detector's figures and curves, for each class.

    Attributes
    ----------
    pictures : int
        How many were scored.
    thresholds : dict of str to float
        For each class, the score at which precision, recall and F1 are taken.
    classes : dict of str to Figures
        The figures of each class. `mean` averages them.
    curves : dict of str to Curve
        The curves of each class.
    samples : sequence of Sample
        The pictures that were scored.
    found : sequence of Detections
        For each of them, what was found at any score.
    counts : dict of str to (true, found)
        For each class, its count in each picture at the threshold.

    Examples
    --------
    >>> evaluation = pw.evaluate_detector(pw.load("model.pw"), pw.read_dataset("test.json"))
    >>> evaluation.pictures, list(evaluation.classes)
    (3, ['flag'])
    """

    pictures: int
    thresholds: dict[str, float]
    classes: dict[str, Figures]
    curves: dict[str, Curve]
    samples: Sequence[Sample] = field(default=(), repr=False)
    found: Sequence[Detections] = field(default=(), repr=False)
    counts: dict[str, Counts] = field(default_factory=dict, repr=False)

    @property
    def threshold(self) -> float:
        """The lowest of the classes' thresholds."""
        return min(self.thresholds.values())

    @property
    def mean(self) -> Figures:
        """The mean over classes. ``objects`` and the counts are of all classes together."""
        rows = [figures.as_dict() for figures in self.classes.values()]
        means: dict[str, Any] = {}
        for name in rows[0]:
            if values := [row[name] for row in rows if row[name] is not None]:
                means[name] = float(np.mean(values))
        means["objects"] = sum(row["objects"] for row in rows)
        if self.counts:
            together = Counts(*np.sum(list(self.counts.values()), axis=0))
            means |= {"count_error": together.error, "count_bias": together.bias}
        return Figures(**means)

    @property
    def confusion(self) -> Ints:
        """At the thresholds. Rows are true ``classes``, columns found ones; the last are none."""
        return confusion_matrix(self.samples, self.found, self.thresholds)

    def as_dict(self) -> dict[str, Any]:
        """Return what ``partwise evaluate --json`` prints.

        Returns
        -------
        dict
            The means, and under "classes" each class's figures and curves.

        Examples
        --------
        >>> evaluation = pw.evaluate_detector(pw.load("model.pw"), pw.read_dataset("test.json"))
        >>> list(evaluation.as_dict()["classes"])
        ['flag']
        """
        columns = ("thresholds", "precision", "recall", "miss_rate", "false_per_picture")
        classes = {
            label: {
                **self.classes[label].as_dict(),
                "threshold": self.thresholds[label],
                "best_threshold": curve.best_f1()[1] if curve.objects else None,
                "curve": {name: getattr(curve, name).round(5).tolist() for name in columns},
            }
            for label, curve in self.curves.items()
        }
        return {
            "pictures": self.pictures,
            "threshold": self.threshold,
            **self.mean.as_dict(),
            "labels": [*self.classes, NOTHING],
            "confusion": self.confusion.tolist(),
            "classes": classes,
        }


def spell_thresholds(thresholds: Mapping[str, float]) -> str:
    if len(set(thresholds.values())) == 1:
        return f"{min(thresholds.values()):.4g}"
    return ", ".join(f"{threshold:.4g} for {label}" for label, threshold in thresholds.items())


def figure_table(evaluation: Evaluation) -> tuple[list[str], list[list[str]]]:
    """Titles, and a row of text for each class and for their mean."""
    mean = evaluation.mean.as_dict()
    columns = {title: name for title, name in _COLUMNS.items() if mean[name] is not None}
    classes = list(evaluation.classes.items())
    if len(classes) > 1:
        classes.append(("(mean)", evaluation.mean))
    rows = []
    for label, figures in classes:
        values = map(figures.as_dict().get, columns.values())
        cells = ["-" if value is None else f"{value:.3f}" for value in values]
        rows.append([label, str(figures.objects), *cells])
    return ["class", "objects", *columns], rows


def curve_of(rankings: Sequence[Ranking]) -> Curve:
    scores = np.concatenate([ranking.scores for ranking in rankings])
    verdicts = np.concatenate([ranking.verdicts() for ranking in rankings])
    objects = sum(int(np.count_nonzero(~ranking.ignore)) for ranking in rankings)
    return Curve.from_verdicts(scores, verdicts, objects, len(rankings))


def best_first(found: Detections, label: str) -> Detections:
    """The detections of one class, from the highest score down."""
    rows = np.flatnonzero(found.labels == label)
    return found[rows[np.argsort(-found.scores[rows], kind="stable")]]


def score_detections(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    threshold: float | Mapping[str, float] = 0.5,
    labels: Sequence[str] | None = None,
) -> Evaluation:
    """Score detections from any source.

    Parameters
    ----------
    samples : sequence of Sample
        The labelled pictures.
    found : sequence of Detections
        One for each picture.
    threshold : float or dict of str to float, default 0.5
        The score at which precision, recall and F1 are taken, or one for each class.
    labels : sequence of str, optional
        The classes to score. Default: all that are labelled or found. One without objects gets
        figures only if it has false positives at the threshold.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> sample = pw.Sample("photo.png", [[20, 30, 64, 86], [115, 60, 175, 136]], "flag")
    >>> found = pw.load("model.pw").detect("photo.png")
    >>> pw.score_detections([sample], [found[:1]]).mean.recall
    0.5
    """
    require(
        len(samples) == len(found), f"There are {len(samples)} pictures but {len(found)} results."
    )
    present = Dataset(samples).counts()
    absent = {label for detections in found for label in detections.counts()} - set(present)
    scored = [label for label in [*present, *sorted(absent)] if labels is None or label in labels]
    require(set(scored) - absent, "The pictures hold no labelled object to score against.")
    given = threshold if isinstance(threshold, Mapping) else dict.fromkeys(scored, threshold)
    thresholds = dict.fromkeys(scored, 1.0) | dict(given)  # a class that the model lacks gets 1
    classes, curves, counts = {}, {}, {}
    for label in scored:
        ranked = [best_first(detections, label) for detections in found]
        rankings = [rank(*picture, label) for picture in zip(ranked, samples, strict=True)]
        curve = curve_of(rankings)
        tally = Counts.of(rankings, thresholds[label])
        if curve.objects:
            figures = _figures(rankings, curve, tally, thresholds[label])
            classes[label] = replace(figures, **_shape_figures(samples, ranked, rankings, label))
        elif (curve.thresholds >= thresholds[label]).any():
            classes[label] = _ONLY_FALSE_POSITIVES
        else:
            continue
        curves[label] = curve
        counts[label] = tally
    used = {label: thresholds[label] for label in classes}
    return Evaluation(len(samples), used, classes, curves, samples, found, counts)


def _figures(
    rankings: Sequence[Ranking], curve: Curve, counts: Counts, threshold: float
) -> Figures:
    by_iou = coco_average_precision(rankings)
    precision, recall, f1 = curve.at(threshold)
    return Figures(
        objects=curve.objects,
        ap=float(np.mean(by_iou)),
        ap50=by_iou[0],
        ap75=by_iou[5],
        voc_ap=curve.average_precision(),
        recall_at_equal_error=curve.recall_at_equal_error(),
        equal_error_rate=1 - curve.recall_at_equal_error(),
        log_average_miss_rate=curve.log_average_miss_rate(),
        precision=precision,
        recall=recall,
        f1=f1,
        best_f1=curve.best_f1()[0],
        count_error=counts.error,
        count_bias=counts.bias,
    )


def _shape_figures(
    samples: Sequence[Sample], ranked: Sequence[Detections], rankings: Sequence[Ranking], label: str
) -> dict[str, Any]:
    """Those of angles and of masks, where both sides have them."""
    figures: dict[str, Any] = {}
    pictures = list(zip(samples, ranked, rankings, strict=True))
    if errors := [error for picture in pictures for error in angle_errors(*picture, label)]:
        figures["angle_error"] = float(np.median(errors))
    if have_masks(samples, ranked):
        by_masks = [mask_ranking(sample, found, label) for sample, found, _ in pictures]
        by_iou = coco_average_precision(by_masks)
        figures |= {"mask_ap": float(np.mean(by_iou)), "mask_ap50": by_iou[0]}
        figures["mask_iou"] = mean_mask_iou(by_masks)
    return figures
