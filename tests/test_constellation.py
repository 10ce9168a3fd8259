"""The search over hypotheses, EM, and learning without boxes."""

import csv
import io
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import background, scene, somewhere
from scipy.stats import multivariate_normal

import partwise as pw
from partwise.cli.main import main
from partwise.core.boxes import around, centres, intersections
from partwise.features import salient_regions
from partwise.methods.constellation.assignment import JointShape, relative_places
from partwise.methods.constellation.constellation import Constellation, Regions
from partwise.methods.constellation.em import Bounds, em_step
from partwise.methods.constellation.graphs import Connectivity, rows_of
from partwise.methods.constellation.hypothesis_search import MAX_SHARED


def random_shape(rng, parts, graph="full", links=2):
    root = rng.normal(size=(3 * parts - 3, 3 * parts - 3))
    return JointShape(
        rng.normal(size=len(root)),
        root @ root.T + np.eye(len(root)),
        Connectivity(graph, links, -6.0),
    )


def random_places(rng, count):
    return rng.uniform([0, 0, 8], [50, 50, 16], (count, 3))


def log_density(shape, values):
    """The product of each visible part's conditional, given its visible parents."""

    def joint(parts):
        rows = rows_of(parts)
        gaussian = shape.mean[rows], shape.covariance[np.ix_(rows, rows)]
        return multivariate_normal.logpdf(values[rows], *gaussian) if parts else 0

    visible = (np.flatnonzero(np.isfinite(values[::3])) + 1).tolist()
    if shape.graph.name == "bag":
        return shape.graph.anywhere * len(visible)
    if shape.graph.name == "full":
        return joint(visible)
    families = [([k for k in shape.parents[part] if k in visible], part) for part in visible]
    return sum(joint([*parents, part]) - joint(parents) for parents, part in families)


def test_each_graph_has_its_links(rng):
    def parents(graph, links=2):
        return random_shape(rng, 6, graph, links).parents

    assert parents("star") == parents("bag") == parents("fan", 1) == [[]] * 6
    assert parents("fan", 3) == [[], [], [1], [1, 2], [1, 2], [1, 2]]
    assert list(map(len, parents("tree"))) == [0, 0, 1, 1, 1, 1]
    in_a_row = np.outer(np.arange(1, 6), [1.0, 0, 0]).ravel()
    assert JointShape(in_a_row, np.eye(15), Connectivity("sparse")).parents[2:] == [
        [1],
        [1, 2],
        [2, 3],
        [3, 4],
    ]


@pytest.mark.kernels
@pytest.mark.parametrize("graph", ["bag", "star", "tree", "fan", "sparse", "full"])
@settings(max_examples=12)
@given(st.integers(1, 4), st.integers(2, 5), st.integers(2, 3), st.integers(0, 999))
def test_the_bounded_search_equals_full_enumeration(graph, count, parts, links, seed):
    rng = np.random.default_rng(seed)
    shape, places = random_shape(rng, parts, graph, links), random_places(rng, count)
    affinities, absences = rng.normal(6, 4, (count, parts)), -rng.random(parts)
    squares = around(places[:, :2], places[:, 2:])
    clash = (
        intersections(squares, squares) > MAX_SHARED * np.minimum.outer(*[places[:, 2]] * 2) ** 2
    )
    every = {}
    for chosen in itertools.product(range(count), *[range(-1, count)] * (parts - 1)):
        if not any(
            clash[pair] for pair in itertools.combinations([k for k in chosen if k >= 0], 2)
        ):
            (values,) = relative_places(places, np.array([chosen]))
            every[chosen] = sum(
                affinities[k, p] if k >= 0 else absences[p] for p, k in enumerate(chosen)
            )
            every[chosen] += log_density(shape, values)
    for each, margin in ((700, np.inf), (700, 3), (1, 0)):
        hypotheses, scores = shape.search(
            places, affinities, absences, each, (margin, margin), np.inf
        )
        found = dict(zip(map(tuple, hypotheses.tolist()), scores, strict=True))
        assert found == pytest.approx({key: every[key] for key in found})
        assert {
            key for key, score in every.items() if score > max(every.values()) - margin + 1e-9
        } <= set(found)
        assert scores.max() == pytest.approx(max(every.values()))


@pytest.mark.parametrize("seed", range(3))
def test_the_likelihood_never_falls(seed):
    rng = np.random.default_rng(seed)
    pictures = [
        [
            Regions(
                random_places(rng, 4),
                rng.normal(1, 1, (4, 3)).astype(np.float32),
                np.zeros(4, np.float32),
                np.zeros(4, int),
            )
            for _ in range(2)
        ]
        for _ in range(12)
    ]
    means = rng.normal(size=(3, 3)).astype(np.float32)
    model = Constellation(
        means, np.ones_like(means), random_shape(rng, 3), np.array([1, 0.5, 0.5]), -4, 0.7
    )
    ratios = []
    for _ in range(12):
        model, ratio = em_step(model, pictures, Bounds(25, np.inf, np.inf), 1)
        ratios.append(ratio)
    assert np.diff(ratios).min() > -1e-5
    assert ratios[-1] > ratios[0] + 1


@pytest.mark.kernels
def test_histograms_in_discs_equal_their_sums(rng):
    shares = rng.random((3, 9, 21), np.float32)
    (histograms,) = salient_regions._in_discs(shares, np.array([3.0]))
    y, x = np.indices((9, 21))
    for row, column in np.ndindex(9, 21):
        sums = shares[:, np.hypot(y - row, x - column) <= 3.6].sum(axis=1)
        np.testing.assert_allclose(histograms[:, row, column], sums / sums.sum(), atol=1e-5)


@pytest.mark.parametrize("graph", ["bag", "tree"])
def test_a_graph_of_many_parts_is_saved(rng, tmp_path, graph):
    clutter = [pw.Sample(background(rng, (120, 96))) for _ in range(12)]
    model = pw.ConstellationModel(graph=graph, parts=11, texture=False)
    model.fit([*map(somewhere, range(8)), *clutter]).save(tmp_path / "m.pw")
    pictures = [somewhere(50).image, background(rng, (120, 96))]
    present, absent = pw.load(tmp_path / "m.pw").presence_of(pictures)
    assert present > absent
    assert [present, absent] == pytest.approx(list(model.presence_of(pictures)))
    with pytest.raises(pw.PartwiseError, match="fully connected"):
        pw.ConstellationModel(parts=11).fit(clutter)


def test_salient_regions_lie_on_a_blob_at_its_size():
    sizes = []
    for radius in (8, 16):
        disc = np.hypot(*(np.indices((160, 160)) - 79.5)) < radius
        found = pw.LocalFeatures(points=pw.KadirBrady(count=1), upright=True)(pw.as_image(disc))
        np.testing.assert_allclose(found.points, [[80, 80]], atol=0.5 * radius)
        sizes.append(found.sizes[0])
    assert 1.5 < sizes[1] / sizes[0] < 2.6


def test_learning_from_folders_without_boxes(tmp_path, monkeypatch, capsys, rng):
    monkeypatch.chdir(tmp_path)
    for folder, seeds in (("flags", range(20)), ("none", range(16)), ("new", range(50, 54))):
        (tmp_path / folder).mkdir()
        for seed in seeds:
            empty = folder == "none" or seed >= 52
            (background(rng, (120, 96)) if empty else Image.fromarray(somewhere(seed).image)).save(
                f"{folder}/{seed}.png"
            )
    assert main(["train", "flags", "-o", "flag.pw", "--method", "constellation"]) == 2
    assert "--negatives" in capsys.readouterr().err
    assert (
        main(
            ["train", "flags", "-o", "flag.pw", "--method", "constellation", "--negatives", "none"]
        )
        == 0
    )
    assert main(["classify", "flag.pw", "new"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["label"], float(row["score"]) > 0.5) for row in rows] == [
        ("present", True)
    ] * 2 + [("absent", False)] * 2
    assert main(["evaluate", "flag.pw", "flags", "--negatives", "none", "--include-training"]) == 0
    assert "equal error rate 0.000" in capsys.readouterr().out
    assert main(["explain", "flag.pw", "-o", "parts.png"]) == 0
    larger = scene(7, [[130, 90, 197, 169]], size=(240, 200), mirrored=True)
    best = pw.load("flag.pw").detect(larger.image)[0]
    middles = centres(best.parts[0][np.isfinite(best.parts[0, :, 0])])
    assert ((middles > [122, 82]) & (middles < [205, 177])).all(axis=1).mean() > 0.5
    assert len(pw.load("flag.pw").detect(np.zeros((1, 1)), threshold=0)) == 0


def test_the_published_recipe_learns_and_is_the_same_for_any_jobs(rng, tmp_path):
    samples = [somewhere(seed) for seed in range(16)] + [
        pw.Sample(background(rng, (120, 96))) for _ in range(12)
    ]
    for jobs in (1, 3):
        pw.ConstellationModel.published(parts=3).fit(samples, jobs=jobs).save(
            tmp_path / f"{jobs}.pw"
        )
    assert (tmp_path / "1.pw").read_bytes() == (tmp_path / "3.pw").read_bytes()
    test = [somewhere(seed) for seed in range(50, 60)] + [
        pw.Sample(background(rng, (120, 96))) for _ in range(10)
    ]
    assert pw.evaluate_presence(pw.load(tmp_path / "1.pw"), test).equal_error_rate <= 0.2
