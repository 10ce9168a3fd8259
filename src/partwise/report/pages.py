"""One HTML page that needs no other file, and runs no script."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from partwise.core.boxes import around, centres, sizes, turned_corners
from partwise.core.dataset import ImageLike, Sample
from partwise.core.errors import PictureError
from partwise.core.files import PathLike, replacing
from partwise.evaluate.classification import Classification
from partwise.evaluate.curves import Curve
from partwise.evaluate.detection import NOTHING, Evaluation, figure_table, spell_thresholds
from partwise.evaluate.mistakes import Mistake, find_mistakes
from partwise.imaging.decode import as_pixels
from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves
from partwise.plot.charts import draw_confusion, draw_counts, draw_curves
from partwise.report.compare import Entry, comparison_table

_SHOWN = 18  # mistakes of each kind
_SIDE = 200  # of a thumbnail, in pixels
_CONTEXT = 1.35  # a thumbnail's view, over the longer side of its box
_TARGETS = (0.5, 0.8, 0.9, 0.95, 0.99)  # of recall and of precision, which get a threshold each
_LABEL_COLOUR = "#56B4E9"
_FALSE_POSITIVE_COLOUR = "#FF7A33"


@dataclass(frozen=True)
class _Section:
    title: str
    text: str = ""
    table: tuple[list[str], list[list[str]]] | None = None
    figures: list[tuple[str, str]] = field(default_factory=list)  # address and description
    pictures: list[tuple[str, str, str]] = field(default_factory=list)  # and the file's name


def write_report(
    result: Evaluation | Classification | Sequence[Entry],
    path: PathLike,
    *,
    title: str = "Evaluation",
) -> None:
    """Write a result as one HTML page that needs no other file.

    The page holds small copies of the pictures with the worst mistakes.

    Parameters
    ----------
    result : Evaluation, Classification or list of Entry
        What `evaluate_detector`, `cross_validate`, `evaluate_classifier` or `compare` gave.
    path : str or Path
        The file to write.
    title : str, default "Evaluation"
        The page's heading.

    Examples
    --------
    >>> evaluation = pw.evaluate_detector(pw.load("model.pw"), pw.read_dataset("test.json"))
    >>> pw.write_report(evaluation, "report.html", title="Flags")
    """
    import jinja2

    if isinstance(result, Evaluation):
        sections = _detection(result)
    elif isinstance(result, Classification):
        sections = _classification(result)
    else:
        sections = _comparison(result)
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title, sections=sections
    )
    with replacing(path) as stream:
        stream.write(page.encode(errors="replace"))


def _address(save: Any, kind: str) -> str:
    save(content := io.BytesIO())
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _figure(figure: Any, description: str) -> tuple[str, str]:
    return _address(lambda file: figure.savefig(file, format="png", dpi=150), "png"), description


def _thumbnail(image: ImageLike, mistake: Mistake | None = None, colour: str = "") -> str:
    """A square around the mistake, with the picture's labels; or the whole picture."""
    try:
        picture = Octaves.of(image)
    except PictureError:
        return ""
    box = np.array([0.0, 0, picture.width, picture.height]) if mistake is None else mistake.box
    side = sizes(box).max() * (1 if mistake is None else _CONTEXT)
    frame = around(centres(box), np.full(2, side))
    zoom = _SIDE / sizes(frame)[0]
    pixels = np.asarray(as_pixels(as_colour(picture.crop(frame.tolist(), _SIDE, _SIDE))))

    def placed(corners: Any) -> Any:
        return ((corners - np.tile(frame[:2], 2)) * zoom).round().astype(int).tolist()

    inside = placed(np.array([0, 0, picture.width, picture.height]))
    inside = tuple(np.clip(inside, 0, _SIDE).tolist())
    tile = Image.new("RGB", (_SIDE, _SIDE), "#888888")
    tile.paste(Image.fromarray(pixels.copy()).crop(inside), inside)
    if mistake is not None:
        pen = ImageDraw.Draw(tile)
        for labelled in turned_corners(*mistake.sample.turned_boxes):
            pen.polygon(((labelled - frame[:2]) * zoom).ravel().tolist(), outline=_LABEL_COLOUR)
        pen.rectangle(placed(box), outline=colour, width=3)
    return _address(lambda file: tile.save(file, "JPEG", quality=85), "jpeg")


def _threshold_rows(label: str, curve: Curve) -> Iterator[list[str]]:
    """The highest threshold for each target of recall, and the lowest for each of precision."""
    for name, values, pick in (("recall", curve.recall, 0), ("precision", curve.precision, -1)):
        for target in _TARGETS:
            reaching = curve.thresholds[values >= target]
            cells = ["out of reach", "", "", ""]
            if len(reaching):
                cells = _threshold_cells(curve, reaching[pick])
            yield [label, f"{name} {target:.0%}", *cells]


def _threshold_cells(curve: Curve, score: float) -> list[str]:
    digits = 3 if 0.01 < score < 0.99 else 7
    # Rounded down, so that the detection on the line still counts.
    threshold = np.floor(score * 10**digits) / 10**digits
    precision, recall, _ = curve.at(threshold)
    false_rate = curve.false_per_picture[curve.thresholds >= threshold][-1]
    return [f"{threshold:.{digits}f}", f"{recall:.3f}", f"{precision:.3f}", f"{false_rate:.2f}"]


def _file_name(sample: Sample) -> str:
    return PureWindowsPath(sample.name).name


def _gallery(mistakes: list[Mistake], colour: str) -> list[tuple[str, str, str]]:
    gallery = []
    for mistake in mistakes[:_SHOWN]:
        score = f"{mistake.score:.2f}" if mistake.score else "not found"
        thumbnail = _thumbnail(mistake.sample.image, mistake, colour)
        gallery.append((thumbnail, f"{mistake.label}: {score}", _file_name(mistake.sample)))
    return gallery


def _charts(
    curves: dict[str, Curve], thresholds: dict[str, float] | None = None
) -> list[tuple[str, str]]:
    return [
        _figure(draw_curves(curves, "precision", thresholds), "Precision against recall"),
        _figure(draw_curves(curves, "misses", thresholds), "Misses against false positives"),
    ]


def _detection(result: Evaluation) -> list[_Section]:
    misses, false_positives = find_mistakes(result.samples, result.found, result.thresholds)
    titles = ["class", "wanted", "threshold", "recall", "precision", "false positives a picture"]
    rows = [
        row
        for label, curve in result.curves.items()
        if curve.objects
        for row in _threshold_rows(label, curve)
    ]
    return [
        _Section(
            "Figures",
            f"{result.pictures} pictures. AP is COCO's, over IoU 0.5 to 0.95; EER is the equal "
            "error rate, and miss the log-average miss rate. Precision, recall and F1 are at the "
            f"model's threshold of {spell_thresholds(result.thresholds)}, which is the dot on each "
            "curve.",
            figure_table(result),
            _charts(result.curves, result.thresholds),
        ),
        _counts(result),
        _Section(
            "Choosing a threshold",
            "Give it to detect as --threshold. These values hold for these pictures; new ones will "
            "differ a little.",
            (titles, rows),
        ),
        _Section(
            f"Missed objects: {len(misses)}",
            "The lowest scores first." * bool(misses),
            pictures=_gallery(misses, _LABEL_COLOUR),
        ),
        _Section(
            f"False positives: {len(false_positives)}",
            "The highest scores first, in orange. Labels are blue. One on a real object means a "
            "missing label." * bool(false_positives),
            pictures=_gallery(false_positives, _FALSE_POSITIVE_COLOUR),
        ),
    ]


def _counts(result: Evaluation) -> _Section:
    mean = result.mean
    text = (
        f"At the model's threshold, a picture's count is off by {mean.count_error:.1%} of the mean "
        f"count, and the total by {mean.count_bias:+.1%}. Each dot is one picture."
    )
    figures = [_figure(draw_counts(result.counts), "Found against true counts")]
    if len(result.classes) > 1:
        matrix = draw_confusion(result.confusion, [*result.classes, NOTHING])
        figures.append(_figure(matrix, "The confusion matrix"))
    return _Section("Counts", text, figures=figures)


def _classification(result: Classification) -> list[_Section]:
    rows = [[name, f"{accuracy:.3f}"] for name, accuracy in result.per_class_accuracy.items()]
    pictures = [
        (_thumbnail(sample.image), f"{truth}, taken for {guess}: {chance:.2f}", _file_name(sample))
        for sample, truth, guess, chance in result.mistakes[:_SHOWN]
    ]
    figure = _figure(draw_confusion(result.confusion, result.labels), "The confusion matrix")
    return [
        _Section("Figures", result.summary(), figures=[figure]),
        _Section("Each class", table=(["class", "accuracy"], rows)),
        _Section("The surest mistakes", pictures=pictures),
    ]


def _comparison(entries: Sequence[Entry]) -> list[_Section]:
    failures = " ".join(
        f"{entry.method} was left out: {entry.failure}" for entry in entries if entry.failure
    )
    sections = [_Section("Methods", f"The best come first. {failures}", comparison_table(entries))]
    scored = {entry.method: entry.evaluation for entry in entries if entry.evaluation}
    for label in list(next(iter(scored.values())).curves if scored else ())[:20]:
        curves = {
            method: result.curves[label]
            for method, result in scored.items()
            if label in result.curves
        }
        sections.append(_Section(label, figures=_charts(curves)))
    return sections
