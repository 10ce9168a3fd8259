"""The structures of parts: a constellation's graphs and regions, and a deformable model's depth.

PARTWISE_MODELS and PARTWISE_SETS work as for field.py. Figures go to the working folder.
"""

import functools
import warnings
from dataclasses import replace
from pathlib import Path

import caltech
import numpy as np
from common import COCO_SETS, race, run
from field import MODELS, SETS, splits, trained
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from PIL import Image
from scipy.io import loadmat

import partwise as pw
from partwise.evaluate.classification import equal_error_rate

GRAPHS = "bag", "star", "tree", "fan", "sparse", "full"
BACKGROUNDS = "caltech_4/background"
SAMPLERS = {
    "30 Gaussian windows": pw.KadirBrady(),
    "30 discs": pw.KadirBrady(window="disc", scales=14),
    "500 discs": pw.ConstellationModel.published().features.points,
}


def _kept(name: str, model: pw.Detector, train) -> pw.Detector:
    path = MODELS / f"{name}.pw"
    if not path.exists():
        model.fit(train, jobs=1).save(path)
    return pw.load(path)


def graphs(data: Path):
    """Airplanes, without the texture term, from a quarter of the training half."""
    train, test = caltech.sides(data / caltech.SETS["airplanes"], "airplane")
    rest, others = caltech.sides(data / BACKGROUNDS, None)
    test, train = test[::2], train[::4] + rest[::2]
    figure = Figure((8, 3.2), layout="constrained")
    errors, costs = figure.subplots(1, 2, subplot_kw={"xlabel": "Parts", "xticks": (3, 6, 10, 20)})
    pictures = []
    for graph in GRAPHS:
        rows = []
        for parts in (3, 6, 10, 20)[: 3 if graph == "full" else 4]:
            settings = {"graph": graph, "parts": parts, "texture": False, "mirror": False}
            model = _kept(f"{graph}-{parts}", pw.ConstellationModel(**settings), train)
            pictures = pictures or list(map(model._describe, test + others))  # alike for all
            scores = np.array(list(map(model._log_ratio, pictures)))
            shortlists = [model.model_.shortlist(side, model.regions) for (side,) in pictures[::8]]
            search, whole = race(
                functools.partial(_search, model, shortlists),
                functools.partial(_classify, model, (test + others)[::8]),
                rounds=1,
            )
            error = equal_error_rate(scores[: len(test)], scores[len(test) :])
            rows.append((parts, 100 * error, *1e3 * np.divide((search, whole), len(shortlists))))
        counts, percents, searches, _ = zip(*rows, strict=True)
        errors.plot(counts, percents, "o-", label=graph)
        costs.plot(counts, searches, "o-")
        cells = ("{1:.1f}% / {2:.2f} / {3:.1f}".format(*row) for row in rows)
        yield f"`{graph}`: error / ms of the search / ms of the whole picture", " | ".join(cells)
    errors.set(ylabel="Equal error rate, %", ylim=0)
    costs.set(ylabel="Search, ms a picture", yscale="log")
    errors.legend(ncols=2)
    figure.savefig("graphs.png", dpi=110)


def _search(model, shortlists) -> None:
    for regions in shortlists:
        model.model_.hypotheses(regions, 4, (4, 4))


def _classify(model, samples) -> None:
    list(model.presence_of(samples, jobs=1))


def _regions(sampler, picture: np.ndarray) -> pw.Features:
    return pw.LocalFeatures(points=sampler, upright=True)(pw.as_image(picture))


def _repeatability(folder: Path, sampler, width: int) -> float:
    """The share of 40 training pictures with a region on one place, for the six best places.

    Regions agree within a twentieth of the object's width, and a third in size.
    """
    paths = sorted(folder.glob("*.jpg"))
    corners = loadmat(folder / "ImageData.mat")["SubDir_Data"].T.reshape(-1, 4, 2)
    numbers = caltech.halves(len(paths))[0]
    tables = []
    for number in numbers[:: len(numbers) // 40]:
        picture = Image.open(paths[number]).convert("L")
        zoom = width / picture.width
        found = _regions(sampler, np.array(picture.resize((width, round(zoom * picture.height)))))
        unit = zoom * np.ptp(corners[number, :, 0])
        offsets = (found.points - zoom * corners[number].mean(axis=0)) / unit
        tables.append(np.column_stack([offsets, np.log(found.sizes / unit)]))
    places = np.concatenate([table[:30] for table in tables])
    gaps = [places[:, None] - table for table in tables]
    agree = [(np.hypot(*gap.T[:2]) < 0.05) & (np.abs(gap.T[2]) < 0.3) for gap in gaps]
    shares = np.mean([near.any(axis=0) for near in agree], axis=0)
    best = []
    for _ in range(6):
        best.append(shares.max())
        shares[np.hypot(*(places - places[shares.argmax()]).T[:2]) < 0.1] = 0
    return float(np.mean(best))


def regions(data: Path):
    """How often salient regions repeat. Also draws regions.png."""
    folders = [data / folder for folder in list(caltech.SETS.values())[:3]]
    for title, sampler in SAMPLERS.items():
        for width in (200, 400)[: 1 if sampler.area else 2]:
            larger = replace(sampler, scales=sampler.scales + 4 * (width > 200))
            shares = [_repeatability(folder, larger, width) for folder in folders]
            yield f"{title}, {width} px wide", " | ".join(f"{share:.0%}" for share in shares)
    figure = Figure((9, 4.4), layout="constrained")
    for row, folder in zip(figure.subplots(3, 4), folders, strict=True):
        for axes, picture in zip(row, caltech.pictures(folder)[::25], strict=False):
            axes.imshow(picture, "gray")
            axes.set_axis_off()
            found = _regions(SAMPLERS["30 Gaussian windows"], picture)
            for point, size in zip(found.points, found.sizes, strict=True):
                axes.add_patch(Circle(point, size / 2, fill=False, color="#F0E442", lw=0.7))
    figure.savefig("regions.png", dpi=90)


def depth(data: Path):
    for name in (name for name in (*COCO_SETS, "raccoons") if name in SETS):
        train, test = splits(data, name)
        test = [replace(sample, outlines=None) for sample in test]
        deep = _kept(f"deep-{name}", pw.DeformablePartModel(depth=3), train)
        cells = []
        for model in (trained(data, name, "dpm")[0], deep):
            model.stages_ = ()
            mean = pw.evaluate_detector(model, test, jobs=1).mean
            cells.append(f"{mean.ap50:.3f} / {mean.ap:.3f}")
        yield f"{name}: AP50 / AP at depth 2, and at depth 3", " | ".join(cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    run(__doc__, [graphs, regions, depth])
