"""Figures of a voting network: what it learned, and the cells behind its detections."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle
from PIL import Image
from skimage import data as photographs

from partwise.core.arrays import Doubles
from partwise.core.dataset import Dataset, ImageLike
from partwise.detect.options import SearchOptions
from partwise.imaging.octaves import Octaves
from partwise.learn.regression import logit
from partwise.methods.votes.inspection import CellPatch, VoteInspector, distinct_patches
from partwise.methods.votes.votes_detector import VotingDetector
from partwise.methods.votes.voting_network import LOG_ODDS_A_SCORE
from partwise.plot.annotate import annotate, as_rgb
from partwise.plot.panels import Sheet

_WIDTH = 10  # inches
_ROW_HEIGHT = 1.3  # inches, of a row of patches
_PATCHES_A_ROW = 8
_PATCH_PIXELS = 112
_SHOWN_SIDE = 1400  # Matplotlib is slow to reduce a large picture
_VOTERS_COMPARED = 4
_PICTURES_MEASURED = 4  # for what the head draws on
_SIZES_SHOWN = 8  # times the largest size of the finest level
_LEGEND_COLUMNS = 5
_LEGEND_LINE = 0.2  # inches
_VOTER_COLOURS = ("#F0E442", "#56B4E9", "#FF7A33", "#2FCB9E", "#E58FBF")
_BAR_COLOUR = "#56B4E9"


def draw_voters(model: VotingDetector, image: ImageLike, data: Dataset | None) -> Figure:
    """The detections and their voters. With data, the training patches like the strongest ones."""
    found = model.detect(image)
    voters = [_merged(cells) for cells in (() if found.voters is None else found.voters)]
    cells, boxes = _strongest_voters(voters if data else [])
    picture = as_rgb(image)
    height = float(np.clip(_WIDTH / 2 * picture.height / picture.width, 1, 7)) + 0.4
    figure, top, bottom = _sheet(height, len(cells))
    left, right = top.subplots(1, 2, subplot_kw={"xticks": [], "yticks": []})
    _show(left, annotate(image, found, model.classes_))
    left.set_title("Detections" if len(found) else "No detections", fontsize=10)
    _show(right, picture.convert("L").point(lambda grey: grey * 0.6).convert("RGB"))
    right.set_title("Cells that voted: a dot's area is its share of the vote", fontsize=10)
    for number, table in enumerate(voters):
        colour = _VOTER_COLOURS[number % len(_VOTER_COLOURS)]
        right.scatter(
            table[:, 0], table[:, 1], _dot_areas(table, picture.width), colour, linewidths=0
        )
    right.set(xlim=(0, picture.width), ylim=(picture.height, 0))
    if not (data and bottom):
        return figure

    inspector = VoteInspector(model.voter_)
    alike = inspector.lookalikes(Octaves.of(image), np.array(cells), data, _PATCHES_A_ROW - 1)
    bottom.suptitle("Strong voters, and the training patches most like them (cosine)", fontsize=10)
    for number, (row, box, patches) in enumerate(
        zip(_patch_grid(bottom, len(cells)), boxes, alike, strict=True), 1
    ):
        right.add_patch(Rectangle(tuple(box[:2]), *(box[2:] - box[:2]), fill=False, color="white"))
        right.annotate(
            str(number), tuple(box[:2].clip(0)), (2, -11), textcoords="offset points", color="white"
        )
        _show_patch(row[0], picture, box)
        row[0].set_title(f"voter {number}", fontsize=9, fontweight="bold")
        _show_patches(row[1:], patches)
    return figure


def _merged(voters: Doubles) -> Doubles:
    """One row for each cell. In a small object, a cell is heard several times."""
    cells, rows = np.unique(voters[:, :3], axis=0, return_inverse=True)
    return np.column_stack([cells, np.bincount(rows.ravel(), voters[:, 3])])


def _dot_areas(voters: Doubles, picture_width: int) -> Doubles:
    """In square points. The strongest voter's dot is about as wide as its cell."""
    cell_points = 72 * _WIDTH / 2 * voters[0, 2] / picture_width
    return np.asarray(np.clip(cell_points, 3, 12) ** 2 * voters[:, 3] / voters[:, 3].max())


def _strongest_voters(voters: Sequence[Doubles]) -> tuple[list[Doubles], list[Doubles]]:
    """The best of each detection, then its next best, and so on. Also returns their patches."""
    ranked = []
    for cells in voters[:_VOTERS_COMPARED]:
        kept, boxes = distinct_patches(cells[:, :2], cells[0, 2], cells[:, 3])
        ranked += [(rank, cells[row, :3], boxes[rank]) for rank, row in enumerate(kept)]
    chosen = sorted(ranked, key=lambda voter: voter[0])[:_VOTERS_COMPARED]
    return [cell for _, cell, _ in chosen], [box for _, _, box in chosen]


def draw_voting_model(model: VotingDetector, data: Dataset | None) -> Figure:
    """Its sizes, calibration and use of the network. With data, each class's surest patches."""
    inspector = VoteInspector(model.voter_)
    legend_height = _LEGEND_LINE * math.ceil(len(model.classes_) / _LEGEND_COLUMNS)
    figure, top, bottom = _sheet(3.4 + legend_height, len(model.classes_) if data else 0)
    sizes, calibration, reliance = top.subplots(1, 3)
    _draw_levels(sizes, model)
    _draw_calibration(calibration, top, model)
    _draw_reliance(reliance, inspector, model.voter_.scale.zoom, data)
    for axes in (sizes, calibration, reliance):
        axes.title.set_fontsize(10)
    if not (data and bottom):
        top.suptitle(
            "The model holds no pictures. Give the training data (--data) to see the patches that "
            "vote for each class.",
            fontsize=9,
        )
        return figure
    bottom.suptitle("The training patches that vote most strongly (confidence)", fontsize=10)
    surest = inspector.surest_patches(data, _PATCHES_A_ROW)
    for row, name, patches in zip(
        _patch_grid(bottom, len(surest)), model.classes_, surest, strict=True
    ):
        _show_patches(row, patches)
        row[0].set_ylabel(name, parse_math=False, fontsize=9)
    return figure


def _draw_levels(axes: Axes, model: VotingDetector) -> None:
    scale = model.voter_.scale
    side = round(_SIZES_SHOWN * scale.most / scale.zoom)
    levels = model.voter_.levels((side, side), SearchOptions(threshold=0))
    smallest = np.array([(level.least or scale.least) / level.zoom for level in levels])
    largest = np.array([level.most / level.zoom for level in levels])
    names = [f"{level.zoom:.2g}×" for level in levels]  # noqa: RUF001
    bars = axes.barh(names, largest - smallest, 0.6, smallest, color=_BAR_COLOUR)
    spans = [f"{low:.0f}-{high:.0f}" for low, high in zip(smallest, largest, strict=True)]
    axes.bar_label(bars, spans, label_type="center", fontsize=8)
    axes.set(xscale="log", xlabel="root of an object's area, in pixels", ylabel="zoom")
    axes.set_xticks([])
    axes.minorticks_off()
    axes.set(ylim=(len(levels) - 0.5, -0.5), xlim=(smallest[0] / 1.2, largest[-1] * 1.2))
    axes.set_title("Sizes sought on the first levels")


def _draw_calibration(axes: Axes, part: SubFigure, model: VotingDetector) -> None:
    confidences = np.linspace(0, 1, 200)
    dots = []
    for name, rule in zip(model.classes_, model.rules_, strict=True):
        scores = rule.probability(logit(confidences) / LOG_ODDS_A_SCORE)
        axes.plot(confidences, scores, "grey")
        threshold = model.thresholds_[name]
        dots += axes.plot(np.interp(threshold, scores, confidences), threshold, "o")
    names = [f"{name} from {model.thresholds_[name]:.2g}" for name in model.classes_]
    legend = part.legend(
        dots, names, fontsize=8, ncols=_LEGEND_COLUMNS, loc="outside lower center", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="the head's confidence", ylabel="score", xlim=(0, 1), ylim=(0, 1.02))
    axes.set_title("Calibration and thresholds")


def _draw_reliance(axes: Axes, inspector: VoteInspector, zoom: float, data: Dataset | None) -> None:
    if data:
        samples = list(data.labelled() or data)[:_PICTURES_MEASURED]
        changes = [inspector.reliance(Octaves.of(sample.image), zoom) for sample in samples]
        source = "training pictures"
    else:
        changes = [inspector.reliance(Octaves.of(photographs.astronaut()), 1.0)]
        source = "an unrelated photograph"
    axes.bar(["4 and 8", "16", "32"], np.mean(changes, axis=0), color=_BAR_COLOUR)
    axes.set(xlabel="stride of the network's features", ylabel="change of log odds without them")
    axes.set_title(f"What the head draws on,\non {source}")


def _sheet(top_height: float, rows: int) -> tuple[Figure, SubFigure, SubFigure | None]:
    """A figure, its upper part, and any part below that for rows of patches."""
    heights = [top_height, rows * _ROW_HEIGHT + 0.3] if rows else [top_height]
    figure = Sheet(_WIDTH, sum(heights))
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    return figure, figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1]) if rows else None


def _patch_grid(part: SubFigure, rows: int) -> list[list[Axes]]:
    bare = {"xticks": [], "yticks": [], "frame_on": False}
    return list(map(list, part.subplots(rows, _PATCHES_A_ROW, squeeze=False, subplot_kw=bare)))


def _show(axes: Axes, picture: Image.Image) -> None:
    """In the picture's own coordinates. ``picture`` may be made smaller."""
    extent = 0, picture.width, picture.height, 0
    picture.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    axes.imshow(picture, extent=extent)


def _show_patch(axes: Axes, picture: Image.Image, box: Doubles) -> None:
    x0, y0, x1, y1 = np.concatenate([np.floor(box[:2]), np.ceil(box[2:])]).tolist()
    axes.imshow(picture.crop((x0, y0, x1, y1)).resize((_PATCH_PIXELS, _PATCH_PIXELS)))


def _show_patches(row: Sequence[Axes], patches: Sequence[CellPatch]) -> None:
    for axes, patch in zip(row, patches, strict=False):
        _show_patch(axes, as_rgb(patch.image), patch.box)
        axes.set_title(f"{patch.score:.2f}", fontsize=9)
