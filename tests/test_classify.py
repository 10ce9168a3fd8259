import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import partwise as pw
from partwise.classify.classifier import RECIPES
from partwise.cli.main import main
from partwise.core.methods import CLASSIFIERS
from partwise.encode.encoder import working_image

TEXTURES = {"=brick": data.brick(), "grass": data.grass(), "Kies 猫": data.gravel()}


def crops(count, seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat(list(TEXTURES), count)
    places = rng.integers(380, size=(len(labels), 2))
    return [
        TEXTURES[label][y : y + 130, x : x + 130]
        for label, (y, x) in zip(labels, places, strict=True)
    ], labels


def small(method, **options):
    model = pw.ImageClassifier.named(method, **options)
    sizes = {"encoder__words": 8 if method in ("fisher", "vlad") else 60, "learner__topics": 6}
    return model.set_params(
        **{name: size for name, size in sizes.items() if name in model.get_params()}
    )


@pytest.mark.parametrize(
    ("method", "published"),
    [*((method, False) for method in CLASSIFIERS), ("spm", True), ("fisher", True)],
)
def test_every_method_learns_saves_and_ignores_jobs(method, published, tmp_path):
    model, (test, truth) = small(method, published=published).fit(*crops(6, 0)), crops(4, 1)
    assert model.score(test, truth) > 0.9
    clone(model).set_params(jobs=1).fit(*crops(6, 0)).save(tmp_path / "model.pw")
    odd = [*test, np.zeros((1, 1)), np.dstack([test[0]] * 3), np.zeros((2, 900, 3), np.uint8)]
    chances = pw.load(tmp_path / "model.pw").predict_proba(odd)
    np.testing.assert_allclose(chances, model.predict_proba(odd), atol=1e-5)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(chances[-2], chances[0], atol=0.02)  # grey stored as colour
    assert set(CLASSIFIERS) == set(RECIPES)


@pytest.mark.parametrize("kind", ["classifier", "index"])
def test_released_files_still_work(kind):
    model = pw.load(Path(__file__).parent / f"models/{kind}-format-1.pw")
    (test, truth) = crops(2, 1)
    if kind == "index":
        best = [Path(model.search(picture)[0].path) for picture in test]
        assert [path.parent.name for path in best] == truth.tolist()
    else:
        assert model.predict(test).tolist() == truth.tolist()


def test_an_encoder_in_a_scikit_learn_pipeline():
    pipeline = make_pipeline(pw.VLAD(words=4), LogisticRegression()).fit(*crops(4, 0))
    assert pipeline.score(*crops(3, 1)) == 1


def test_a_class_with_one_picture_among_large_ones():
    pictures, labels = crops(15, 0)
    assert small("spm").fit(pictures[14:], labels[14:]).score(*crops(4, 1)) > 0.9
    with pytest.raises(pw.PartwiseError, match="at least two classes"):
        small("spm").fit(pictures[:3], labels[:3])


def test_descriptors_do_not_pile_up():
    pictures = crops(40, 0)[0]
    encoder = pw.WordHistogram(words=8, jobs=1).fit(pictures[:3])
    tracemalloc.start()
    encoder.transform(pictures)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6  # all descriptors would take 40 MB


def test_a_large_jpeg_is_decoded_at_reduced_size(tmp_path):
    Image.fromarray(data.astronaut()).resize((4000, 3000)).save(tmp_path / "large.jpg")
    assert pw.as_image(tmp_path / "large.jpg", least_side=300).shape == (3, 375, 500)
    assert working_image(tmp_path / "large.jpg").shape == (3, 260, 346)


def test_figures_of_a_worked_example():
    chances = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.5, 0.3, 0.2], [0.2, 0.7, 0.1]])
    result = pw.score_classes(["a", "a", "a", "b"], chances, ["a", "b", "c"])
    assert (result.accuracy, result.mean_rank, result.confusion) == (
        0.75,
        1.5,
        [[2, 1, 0], [0, 1, 0], [0, 0, 0]],
    )
    assert result.mean_per_class_accuracy == pytest.approx(5 / 6)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split, count, seed in (("train", 4, 0), ("test", 2, 1)):
        for number, (picture, label) in enumerate(zip(*crops(count, seed), strict=True)):
            Path("set", split, label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(f"set/{split}/{label}/{number}.png")


def test_train_evaluate_classify(folders, capsys):
    Path("set/train/grass/bad.png").write_bytes(Path("set/test/grass/2.png").read_bytes()[:500])
    assert main(["train", "set", "-o", "model.pw"]) == 1
    messages = capsys.readouterr().err
    assert "--method network" in messages
    assert "bad.png: cannot be read" in messages
    assert main(["evaluate", "model.pw", "set/test", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["confusion"] == (2 * np.eye(3)).tolist()
    assert main(["classify", "model.pw", "set/test", "gone.png", "-o", "out.csv"]) == 1
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8").splitlines()))
    assert [row["label"] for row in rows] == ["'=brick"] * 2 + ["Kies 猫"] * 2 + ["grass"] * 2
    assert all(0.5 < float(row["score"]) <= 1 for row in rows)
    assert main(["explain", "model.pw", "-o", "words.png"]) == 0
    assert main(["detect", "model.pw", "set/test"]) == 2
    assert "partwise classify" in capsys.readouterr().err


def test_only_some_classes(folders, capsys):
    chosen = ["--label", "grass", "--label", "=brick"]
    assert main(["train", "set", "-o", "model.pw", *chosen]) == 0
    assert "--method network" in capsys.readouterr().err
    assert main(["compare", "set", "--method", "gist", *chosen]) == 0
    assert main(["evaluate", "model.pw", "set"]) == 2
    assert "does not know the classes Kies" in capsys.readouterr().err
    assert main(["evaluate", "model.pw", "set", *chosen]) == 0
    assert "Scored on 4 pictures" in capsys.readouterr().out


def test_validation_and_topics_without_labels(folders, capsys):
    assert main(["train", "set/train", "--method", "gist", "--validate", "-o", "model.pw"]) == 0
    assert "Scored on 12 pictures: accuracy 1.000" in capsys.readouterr().out
    Path("flat").mkdir()
    for path in Path("set/train").glob("*/*.png"):
        path.rename(Path("flat", path.name))
    assert main(["train", "flat", "--method", "plsa", "--topics", "3", "-o", "topics.pw"]) == 0
    found = pw.load("topics.pw").predict([f"flat/{number}.png" for number in range(12)])
    assert not set(found[:4]) & set(found[4:])  # bricks are set apart from the two fine textures


def test_search_by_kind_and_for_one_object(folders, capsys):
    Image.fromarray(data.camera()).save("set/train/camera.png")
    Image.fromarray(data.astronaut()).save("set/train/astronaut.png")
    assert main(["index", "set/train", "-o", "all.pwi"]) == 0
    assert (
        main(["search", "all.pwi", "set/test/grass/2.png", "--top", "4", "--sheet", "sheet.png"])
        == 0
    )
    assert [Path(row["file_name"]).parent.name for row in json.loads(capsys.readouterr().out)] == [
        "grass"
    ] * 4
    assert Image.open("sheet.png").size == (5 * 186, 204)
    Image.fromarray(data.camera()).rotate(50).crop((120, 100, 380, 380)).save("query.png")
    assert main(["search", "all.pwi", "query.png", "--verify"]) == 0
    first, second, *_ = json.loads(capsys.readouterr().out)
    assert (Path(first["file_name"]).name, first["inliers"] > 30, second["inliers"]) == (
        "camera.png",
        True,
        0,
    )
