"""Figures whose words and parts are real patches of the training pictures."""

import numpy as np
import pytest
from scenes import lessons, scenes

import partwise as pw
from partwise.plot import training_patches


def rows_of(figure):
    """The last sheet of patches, as (rows, height, patches, width, 3), and each row's title."""
    axes = figure.axes[-1]
    titles = [label.get_text() for label in axes.get_yticklabels()]
    return np.asarray(axes.images[0].get_array()).reshape(len(titles), 36, 10, 34, 3), titles


@pytest.mark.parametrize("with_picture", [False, True])
@pytest.mark.parametrize(("method", "title"), [("ism", "word"), ("constellation", "part")])
def test_rows_show_patches(trained, two_flags, method, title, with_picture):
    image = two_flags.image if with_picture else None
    sheet, titles = rows_of(pw.explain(trained(method), image, data=lessons(method)[:6]))
    assert all(title in text for text in titles)
    assert np.mean(sheet[:, 2:-2, 1, 1:-1].std(axis=(1, 2, 3)) > 0.02) > 0.7


def test_patches_of_one_word_are_alike():
    samples = [
        pw.Sample(sample.image, [[0, 0, 200, 160]], label)
        for label in ("flag", "cross")
        for sample in scenes(5, labels=(label,))
    ]
    model = pw.ImageClassifier(encoder=pw.WordHistogram(words=40)).fit(samples)
    sheet, _ = rows_of(pw.explain(model, data=samples))
    patches = sheet[:, 2:-2, :4, 1:-1].mean(axis=4).swapaxes(1, 2).reshape(len(sheet) * 4, -1)
    likeness = np.abs(np.corrcoef(patches))
    words = np.arange(len(patches)) // 4
    same = (words[:, None] == words) & ~np.eye(len(words), dtype=bool)
    assert np.nanmean(likeness[same]) > 1.3 * np.nanmean(likeness[words[:, None] != words])


def test_a_mosaic_lays_each_patch_where_its_voter_lies():
    red, blue = (np.tile(colour, (32, 32, 1)) for colour in ([1.0, 0, 0], [0, 0, 1.0]))
    squares = np.array([[10.0, 10, 20, 20], [20, 10, 30, 20]])
    frame = np.array([10.0, 10, 30, 20])
    mosaic = training_patches._mosaic(frame, squares, np.ones(2), [4, 7], {4: [red], 7: [blue]})
    np.testing.assert_allclose(mosaic[100, [100, 300]], [[1, 0, 0], [0, 0, 1]], atol=1e-3)
