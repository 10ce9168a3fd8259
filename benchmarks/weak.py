"""Reproduce the figures of the constellation model, subwindow search, objectness and layout."""

import functools
import warnings
from pathlib import Path

import caltech
import numba
import numpy as np
import uiuc
from accuracy import blood_cells, detect, raccoons, split
from common import interval, photographs, race, ratio, run, seconds, with_intervals
from matplotlib.figure import Figure

import partwise as pw
from partwise.core.boxes import iou
from partwise.evaluate.classification import equal_error_rate
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.methods.subwindow.word_grids import STEP, features_of, plan_tiles

BACKGROUNDS = "caltech_4/background"


def _error(
    data: Path, name: str, model: pw.ConstellationModel, every: int = 1
) -> tuple[float, str]:
    (train, test), (rest, others) = (
        caltech.sides(data / caltech.SETS[name], name),
        caltech.sides(data / BACKGROUNDS, None),
    )
    model.fit(train[::every] + rest[::every])
    scores = np.array(list(model.presence_of(test + others)))

    def figure(draw: np.ndarray) -> float:
        return equal_error_rate(scores[draw[draw < len(test)]], scores[draw[draw >= len(test)]])

    return figure(np.arange(len(scores))), interval(figure, len(scores))


def _constellation(data: Path, title: str, build):
    for name in caltech.SETS:
        yield (
            f"{title}, {name}: equal error rate",
            "{:.3f} {}".format(*_error(data, name, model := build())),
        )
        if name in list(caltech.SETS)[:3]:
            numbers = caltech.halves(len(caltech.pictures(data / caltech.SETS[name])))[1][::2]
            scenes, boxes = zip(
                *caltech.pasted(data, name, numbers, caltech.sides(data / BACKGROUNDS, None)[1]),
                strict=True,
            )
            hits = np.array(
                list(map(caltech.mostly_on, model.detect_all(scenes, threshold=0), boxes))
            )
            yield (
                f"{title}, {name} pasted: most parts on the object",
                f"{hits.mean():.3f} "
                f"{interval(lambda draw, hits=hits: hits[draw].mean(), len(hits))}",
            )
    test = uiuc.scenes(data, many_scales=False)
    found = detect(build().fit(uiuc.training_set(data)), test)
    yield f"{title}, UIUC: recall at equal error", uiuc.equal_error(test, found, False)


def constellation(data: Path):
    yield from _constellation(data, "constellation", pw.ConstellationModel)


def constellation_published(data: Path):
    yield from _constellation(data, "constellation --published", pw.ConstellationModel.published)


def constellation_without_texture(data: Path):
    for name in caltech.SETS:
        yield (
            f"constellation without its texture term, {name}: equal error rate",
            "{:.3f} {}".format(*_error(data, name, pw.ConstellationModel(texture=False))),
        )


def constellation_training(data: Path):
    train = caltech.sides(data / caltech.SETS["motorbikes"], "motorbike")[0][:400]
    train += caltech.sides(data / BACKGROUNDS, None)[0]
    for title, model in {
        "default features": pw.ConstellationModel(regions=30),
        "--published": pw.ConstellationModel.published(regions=30),
    }.items():
        yield (
            f"Six parts, 30 regions, 400 pictures, {title}",
            f"{seconds(functools.partial(model.fit, train, jobs=2)):.0f} s",
        )


def constellation_parts(data: Path):
    """From a third of the training half. Also draws parts.png in the working folder."""
    counts, figure = (2, 3, 4, 6, 8), Figure((5, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="Parts", ylabel="Equal error rate, %", xticks=counts)
    for name in ("motorbikes", "faces", "spotted cats"):
        errors = [_error(data, name, pw.ConstellationModel(parts=parts), 3)[0] for parts in counts]
        axes.plot(counts, 100 * np.array(errors), "o-", label=name)
        yield f"{name} with {counts} parts", ", ".join(f"{error:.3f}" for error in errors)
    axes.set_ylim(0)
    axes.legend()
    figure.savefig("parts.png", dpi=110)


def subwindow_uiuc(data: Path):
    test = uiuc.scenes(data, many_scales=False)
    found = detect(pw.SubwindowDetector().fit(uiuc.training_set(data)), test)
    yield "subwindow, UIUC: recall at equal error", uiuc.equal_error(test, found, False)


def subwindow_raccoons(data: Path):
    train, test = raccoons(data)

    def size(sample: pw.Sample) -> np.ndarray:
        return np.tile(read_header(sample.image).size, 2)

    box = np.concatenate([sample.boxes / size(sample) for sample in train]).mean(axis=0)
    for title, found in {
        "subwindow": detect(pw.SubwindowDetector().fit(train), test),
        "hog": detect(pw.HOGDetector().fit(train), test),
        "the mean training box": [
            pw.Detections([box * size(sample)], [1], ["raccoon"]) for sample in test
        ],
    }.items():
        yield f"{title}, raccoons: AP50 / AP", with_intervals(test, found, "ap50", "ap")


@numba.njit(fastmath=True)
def _kadane(scores):
    """The best sum, over all pairs of rows. Many bottoms share each step, in vector lanes."""
    height, width = scores.shape
    sums = np.zeros((width, height + 1), np.float32)
    for y in range(height):
        sums[:, y + 1] = sums[:, y] + scores[y]
    best, running = np.zeros(height + 1, np.float32), np.zeros(height + 1, np.float32)
    for top in range(height):
        runs, bests = running[top + 1 :], best[top + 1 :]
        runs[:] = 0
        for x in range(width):
            column, above = sums[x, top + 1 :], sums[x, top]
            for k in range(len(runs)):
                runs[k] = max(runs[k], np.float32(0)) + column[k] - above
                bests[k] = max(bests[k], runs[k])
    return best.max()


@numba.njit(fastmath=True)
def _plain_kadane(scores):
    best, band = np.float32(0), np.empty(scores.shape[1], np.float32)
    for top in range(len(scores)):
        band[:] = 0
        for bottom in range(top, len(scores)):
            running = np.float32(0)
            for x in range(len(band)):
                band[x] += scores[bottom, x]
                running = max(running, np.float32(0)) + band[x]
                best = max(best, running)
    return best


def score_maps(data: Path) -> list[np.ndarray]:
    """Each feature's weight under a bag of words of raccoons, at its pixel in a 500x375 picture."""
    train, test = raccoons(data)
    (searcher,) = pw.SubwindowDetector.published(levels=0, words=400).fit(train[:40]).searchers_
    maps = []
    for sample in test[:20]:
        picture = Octaves.of(sample.image)
        picture = Octaves(picture.crop((0, 0, picture.width, picture.height), 375, 500))
        tile = plan_tiles(picture, 100, 100, 0)[0]._replace(
            scale=1, left=0, top=0, columns=62, rows=46
        )
        points, _, descriptors, _ = features_of(searcher.vocabulary.extractor, picture, tile)
        x, y = (points * STEP).astype(int).T
        maps.append(np.zeros((375, 500), np.float32))
        maps[-1][y, x] = searcher.weights[
            searcher.vocabulary.codebook.nearest(descriptors)[0][:, 0]
        ]
    return maps


def subwindow_speed(data: Path):
    from scipy.ndimage import uniform_filter

    sparse = score_maps(data)
    for title, maps in (
        ("at the features' pixels", sparse),
        ("spread over all pixels", [uniform_filter(scores, 4) for scores in sparse]),
    ):
        for scores in maps:
            assert np.isclose(pw.best_boxes(scores)[1][0], _kadane(scores), rtol=1e-3)
        searches = pw.best_boxes, _plain_kadane, _kadane
        ours, *others = np.divide(
            race(*(lambda f=f, maps=maps: list(map(f, maps)) for f in searches), rounds=3),
            len(maps),
        )
        for name, theirs in zip(("Kadane", "Kadane in vector lanes"), others, strict=True):
            yield f"`best_boxes` against {name}, 500x375, scores {title}", ratio(ours, theirs)


def objectness(data: Path):
    test = split(data, "pedestrians")[1]
    for count in (10, 100, 1000):
        hits = [
            iou(sample.boxes, pw.propose(sample.image, count).boxes).max(axis=1) >= 0.5
            for sample in test
        ]

        def figure(draw, hits=hits) -> float:
            return np.concatenate([hits[k] for k in draw]).mean()

        yield (
            f"Pedestrians covered by {count} windows",
            f"{figure(range(len(hits))):.3f} {interval(figure, len(hits))}",
        )


def objectness_speed(data: Path):
    import dlib

    pictures = photographs(data, (500, 375))
    times = race(
        lambda: [pw.propose(picture) for picture in pictures],
        lambda: [
            dlib.find_candidate_object_locations(picture, [], min_size=500) for picture in pictures
        ],
        rounds=3,
    )
    yield "`propose` against dlib's candidates, 500x375", ratio(*np.divide(times, len(pictures)))


def layout(data: Path):
    train, test = blood_cells(data)
    for detector in (pw.DeformablePartModel(), pw.HOGDetector()):
        model = pw.LearnedLayout(detector).fit(train)
        for title, variant in (("greedy suppression", model.detector_), ("layout", model)):
            yield (
                f"{detector.method} on blood cells, {title}: AP50",
                with_intervals(test, detect(variant, test), "ap50", draws=20),
            )


def layout_on_field_sets(data: Path):
    for name in ("cards", "face_masks"):
        train, test = split(data, name)
        model = pw.LearnedLayout(pw.HOGDetector()).fit(train)
        for title, variant in (("greedy suppression", model.detector_), ("layout", model)):
            yield (
                f"hog on {name}, {title}: AP50",
                with_intervals(test, detect(variant, test), "ap50", draws=20),
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    shapes = [constellation, constellation_published, constellation_without_texture]
    shapes += [constellation_training, constellation_parts]
    searches = [subwindow_uiuc, subwindow_raccoons, subwindow_speed, objectness, objectness_speed]
    run(__doc__, [*shapes, *searches, layout, layout_on_field_sets])
