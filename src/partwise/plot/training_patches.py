"""Words and parts as rows of real patches, and a detection as the patches that voted for it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure, FigureBase

from partwise.core.arrays import Doubles, Floats, Ints
from partwise.core.boxes import around
from partwise.core.dataset import ImageLike, Sample
from partwise.core.errors import require
from partwise.core.workers import parallel_map
from partwise.imaging.filters import as_colour
from partwise.imaging.octaves import Octaves
from partwise.methods.constellation.constellation_detector import ConstellationModel
from partwise.methods.ism.ism_detector import ImplicitShapeModel
from partwise.plot.annotate import as_rgb
from partwise.plot.glyphs import draw_frame
from partwise.plot.panels import Sheet
from partwise.plot.visual_words import nearest_words, word_space
from partwise.plot.votes import weightiest_words
from partwise.stages.outline.mask_frames import frame_around

_SIDE = 32  # pixels of a patch
_A_ROW = 10  # patches
_ROWS = 10
_PICTURES = 60  # that are looked through
_OBJECTS_A_PICTURE = 4
_MOSAIC_SIDE = 400  # pixels

Match = tuple[int, float, Floats]  # a word or a part, how badly the patch fits it, and the patch


def _patch(picture: Octaves, box: Doubles) -> Floats:
    return as_colour(picture.crop(box.tolist(), _SIDE, _SIDE)).transpose(1, 2, 0).clip(0, 255) / 255


def _closest(picture: Octaves, squares: Doubles, words: Ints, distances: Floats) -> list[Match]:
    """Each word's best patch in one picture, so that a row shows many pictures."""
    order = np.argsort(distances, kind="stable")
    rows = order[np.unique(words[order], return_index=True)[1]]
    return [(int(words[row]), float(distances[row]), _patch(picture, squares[row])) for row in rows]


def _best_by_word(matches_in: Any, samples: Sequence[Sample]) -> dict[int, list[Floats]]:
    best: dict[int, list[tuple[float, Floats]]] = {}
    some = samples[:: len(samples) // (_PICTURES + 1) + 1]
    for matches in parallel_map(lambda sample: list(matches_in(sample)), some, None, "Looking"):
        for word, misfit, patch in matches:
            ranked = sorted([*best.get(word, []), (misfit, patch)], key=lambda pair: pair[0])
            best[word] = ranked[:_A_ROW]
    require(best, "The data set shows nothing that the model knows. Give its training data.")
    return {word: [patch for _, patch in ranked] for word, ranked in best.items()}


def _draw_rows(figure: FigureBase, title: str, rows: dict[str, list[Floats]]) -> None:
    sheet = np.ones((max(len(rows), 1), _SIDE + 4, _A_ROW, _SIDE + 2, 3))
    for row, patches in enumerate(rows.values()):
        for column, patch in enumerate(patches[:_A_ROW]):
            sheet[row, 2:-2, column, 1:-1] = patch
    axes = figure.add_subplot(xticks=[], frame_on=False)
    axes.imshow(sheet.reshape(-1, _A_ROW * (_SIDE + 2), 3))
    axes.set_yticks((np.arange(len(rows)) + 0.5) * (_SIDE + 4), rows, parse_math=False, fontsize=8)
    axes.set_title(title, parse_math=False, fontsize=10)


def _rows_alone(title: str, rows: dict[str, list[Floats]]) -> Figure:
    figure = Sheet(6.5, 0.6 + 0.55 * len(rows))
    _draw_rows(figure, title, rows)
    return figure


def draw_bag_patches(model: Any, samples: Sequence[Sample], image: ImageLike | None) -> Figure:
    """The commonest words of a picture; or else words from all over the vocabulary."""
    from partwise.encode.encoder import working_image

    space = word_space(model.encoder_)

    def words_in(source: ImageLike) -> tuple[Octaves, Doubles, Ints, Floats]:
        planes = working_image(source)
        points, sizes, descriptors, _ = model.encoder_._extractor(planes)
        return Octaves(planes), around(points, sizes[:, None]), *nearest_words(descriptors, *space)

    shown = np.unique(np.linspace(0, len(space[0]) - 1, _ROWS).astype(int))
    if image is not None:
        shown = np.argsort(-np.bincount(words_in(image)[2]), kind="stable")[:_ROWS]

    def matches_in(sample: Sample) -> list[Match]:
        picture, squares, words, distances = words_in(sample.image)
        wanted = np.isin(words, shown)
        return _closest(picture, squares[wanted], words[wanted], distances[wanted])

    best = _best_by_word(matches_in, samples)
    rows = {f"word {word}": best.get(word, []) for word in shown.tolist()}
    kind = "some words" if image is None else "the picture's commonest words"
    return _rows_alone(f"Training patches of {kind}", rows)


def draw_part_patches(
    model: ConstellationModel, samples: Sequence[Sample], image: ImageLike | None
) -> Figure:
    """Each part where it is surest in the training pictures, after that of any given picture."""

    def matches_in(sample: Sample) -> Iterator[Match]:
        picture = Octaves.of(sample.image)
        found = model.detect(sample.image, threshold=0, max_detections=1, jobs=1)
        for part, box in enumerate(
            found.parts[0] if len(found) and found.parts is not None else ()
        ):
            if np.isfinite(box).all():
                yield part, -float(found.scores[0]), _patch(picture, box)

    best = _best_by_word(matches_in, [sample for sample in samples if len(sample.boxes)])
    rows = {f"part {part + 1}": best.get(part, []) for part in range(model.parts)}
    if image is None:
        return _rows_alone(f"{model.classes_[0]}: training patches of each part", rows)
    own = {part: patch for part, _, patch in matches_in(Sample(image))}
    for part, patches in enumerate(rows.values()):
        patches.insert(0, own.get(part, np.ones((_SIDE, _SIDE, 3), np.float32)))
    return _rows_alone("Each part in this picture, and then in the training pictures", rows)


def _ism_words(detector: ImplicitShapeModel, samples: Sequence[Sample]) -> dict[int, list[Floats]]:
    model = detector.model_

    def matches_in(sample: Sample) -> Iterator[Match]:
        picture = Octaves.of(sample.image)
        for box in sample.boxes[~sample.ignore][:_OBJECTS_A_PICTURE]:
            frame, shape = frame_around(box, model.side)
            planes = picture.crop(frame.tolist(), *shape)
            points, sizes, descriptors, _ = model.extractor(planes)
            words, distances = model.codebook.nearest(descriptors)
            squares = around(points, sizes[:, None])
            yield from _closest(Octaves(planes), squares, words[:, 0], distances[:, 0])

    return _best_by_word(matches_in, [sample for sample in samples if len(sample.boxes)])


def draw_ism_patches(
    detector: ImplicitShapeModel, samples: Sequence[Sample], image: ImageLike | None
) -> Figure:
    """The weightiest words; or the best detection, rebuilt from the words that voted for it."""
    best = _ism_words(detector, samples)
    model = detector.model_
    if image is None:
        rows = {
            f"{name}: word {word}": best.get(word, [])
            for name, shape in zip(detector.classes_, model.classes, strict=True)
            for word in weightiest_words(shape)[: max(_ROWS // len(model.classes), 2)].tolist()
        }
        return _rows_alone("Training patches of the weightiest words", rows)
    found = detector.detect(image, threshold=0, max_detections=1)
    require(len(found), "Nothing in the picture gets any votes.")
    assert found.voters is not None
    voters = found.voters[0][np.argsort(-found.voters[0][:, 3], kind="stable")]
    squares = around(voters[:, :2], voters[:, 2:3])
    words = _words_at(detector, Octaves.of(image), voters)
    figure = Sheet(12, 5.2)
    left, right = figure.subfigures(1, 2, squeeze=False)[0]
    seen, rebuilt = left.subplots(1, 2, subplot_kw={"xticks": [], "yticks": []})
    x0, y0, x1, y1 = frame = frame_around(found.boxes[0], model.side)[0]
    seen.imshow(as_rgb(image))
    rebuilt.imshow(_mosaic(frame, squares, voters[:, 3], words, best), extent=(x0, x1, y1, y0))
    for square in squares[:_ROWS]:
        draw_frame(seen, square, color="#F0E442", lw=0.7)
    for axes, title in ((seen, "Its strongest voters"), (rebuilt, "From training patches")):
        axes.set(xlim=(x0, x1), ylim=(y1, y0), title=title)
    rows = {f"word {word}": best.get(word, []) for word in words[:_ROWS]}
    _draw_rows(right, "Training patches of those voters' words", rows)
    return figure


def _words_at(detector: ImplicitShapeModel, picture: Octaves, voters: Doubles) -> list[int]:
    from scipy.spatial import KDTree

    model = detector.model_
    words, points, sizes, _ = model.match(picture, min(one.min_side for one in model.classes))[0]
    # A feature's best word comes first among its activations.
    features, firsts = np.unique(np.column_stack([points, sizes]), axis=0, return_index=True)
    return words[firsts[KDTree(features).query(voters[:, :3])[1]]].tolist()


def _mosaic(
    frame: Doubles, squares: Doubles, shares: Doubles, words: list[int], best: dict[int, Any]
) -> Doubles:
    """The mean of each voter's best training patch, laid where the voter lies, by its share."""
    zoom = _MOSAIC_SIDE / np.max(frame[2:] - frame[:2])
    width, height = np.ceil((frame[2:] - frame[:2]) * zoom).astype(int)
    sums, weights = np.zeros((height, width, 3)), np.full((height, width, 1), 1e-12)
    for square, share, word in zip(squares, shares, words, strict=True):
        x0, y0, x1, y1 = (square - np.tile(frame[:2], 2)) * zoom
        rows = ((np.arange(height) + 0.5 - y0) / (y1 - y0) * _SIDE // 1).astype(int)
        columns = ((np.arange(width) + 0.5 - x0) / (x1 - x0) * _SIDE // 1).astype(int)
        down, across = (np.flatnonzero((line >= 0) & (line < _SIDE)) for line in (rows, columns))
        if word in best:
            weight = (share / (x1 - x0)) ** 2  # so that strong and small patches show
            sums[np.ix_(down, across)] += (
                weight * best[word][0][np.ix_(rows[down], columns[across])]
            )
            weights[np.ix_(down, across)] += weight
    return (sums / weights).clip(0, 1)
