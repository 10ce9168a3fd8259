"""Classes that differ by a detail, or by their size alone."""

import numpy as np
import pytest
from PIL import ImageDraw
from scenes import background, quick, same

import partwise as pw
from partwise.methods.votes.second_look import DEPTH, SecondLook, count_features
from partwise.network.graph import Graph, Program

SIDES = {"plain": 44, "marked": 44, "small": 26}


def tokens(seed):
    """Discs, of which some have a small cross at any place."""
    rng = np.random.default_rng(seed)
    picture, boxes, labels = background(rng, (180, 96)), [], rng.permutation(list(SIDES))
    pen = ImageDraw.Draw(picture)
    for place, label in enumerate(labels):
        x, y = 60 * place + rng.integers(4, 12), rng.integers(4, 48)
        boxes.append([x, y, x + SIDES[label], y + SIDES[label]])
        pen.ellipse(boxes[-1], (235, 225, 215))
        if label == "marked":
            x, y = np.add([x, y], rng.integers(14, 30, 2)).tolist()
            pen.line([x - 3, y, x + 3, y, x, y, x, y - 3, x, y + 3], "black")
    return pw.Sample(np.array(picture), boxes, labels)


@pytest.fixture(scope="module")
def sorter():
    return quick("votes").fit(map(tokens, range(8)))


def test_a_detail_and_a_size_tell_classes_apart(sorter):
    assert pw.evaluate_detector(sorter, map(tokens, range(50, 56))).mean.f1 > 0.94


def test_the_second_look_is_saved(sorter, tmp_path):
    sorter.save(tmp_path / "sorter.pw")
    picture = tokens(60).image
    found = pw.load(tmp_path / "sorter.pw").detect(picture, threshold=0)
    assert same(found, sorter.detect(picture, threshold=0, jobs=1))


def test_features_are_the_root_of_the_pooled_products(rng):
    means, gains = np.zeros((1, DEPTH), np.float32), np.ones((1, DEPTH), np.float32)
    look = SecondLook(32, means, gains, np.zeros((count_features(1), 2), np.float16), np.zeros(2))
    cells = rng.normal(size=(1, DEPTH, 4)).astype(np.float32)

    def build():
        graph = Graph()
        features = look.features(graph.constant(cells), graph.constant([20.0, 20.0]))
        return graph.finish({"features": features})

    directions, lengths, _ = np.linalg.svd(cells[0] / np.linalg.norm(cells[0], axis=0) / 2, False)
    expected = ((directions * lengths) @ directions.T)[np.triu_indices(DEPTH)]
    np.testing.assert_allclose(Program(build)()[0][: len(expected)], expected, atol=1e-3)
