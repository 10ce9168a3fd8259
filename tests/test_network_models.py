"""Models that are built on the network's cells keep its weights, and open offline."""

import numpy as np
import pytest
from scenes import same

import partwise as pw
from partwise.cli.main import main
from partwise.core.model_file import read_model_file
from partwise.network import pretrained


def reopened(model, path, monkeypatch):
    model.save(path)
    assert path.stat().st_size < 10e6
    monkeypatch.delattr(pretrained, "_fetch")
    return pw.load(path)


@pytest.mark.parametrize(
    "model",
    [
        pw.HOGDetector(features="network", jitter=False),
        pw.DeformablePartModel(features="network", jitter=False, components=1, parts=2),
        pw.ImplicitShapeModel(features="network", snap=False),
    ],
    ids=lambda model: model.method,
)
def test_detectors(model, training_set, two_flags, tmp_path, monkeypatch):
    found = model.fit(training_set[:6]).detect(two_flags.image, threshold=0)
    assert pw.evaluate_detector(model, [two_flags]).mean.ap50 > 0.9
    loaded = reopened(model, tmp_path / "a.pw", monkeypatch)
    assert same(found, loaded.detect(two_flags.image, threshold=0))


@pytest.mark.parametrize("method", ["spm", "vlad", "fisher"])
def test_words(method, example_files, tmp_path, monkeypatch):
    pictures = pw.read_dataset(example_files / "scenes")
    patches = pw.GridPatches(grid=pw.NetworkFeatures(), max_levels=1)
    model = pw.ImageClassifier.named(method).set_params(encoder__extractor=patches)
    model.set_params(encoder__words=8, encoder__extractor__grid__cell_size=16).fit(pictures[::2])
    loaded = reopened(model, tmp_path / "a.pw", monkeypatch)
    np.testing.assert_allclose(loaded.predict_proba(pictures), model.predict_proba(pictures))


def test_words_by_name_and_a_file_that_lacks_a_layer(among_example_files):
    assert main(["train", "scenes", "--method", "bow", "--features", "network", "-o", "a.pw"]) == 0
    file = read_model_file("a.pw")
    del file.header["encoder"]["settings"]["extractor"]["grid"]["weights"].arrays["stem.bias"]
    del file.arrays["extractor.network.stem.bias"]
    file.write("a.pw")
    with pytest.raises(pw.PartwiseError, match=r"stem\.bias is missing"):
        pw.load("a.pw")


def test_the_classifier_is_explained(example_files):
    model = pw.ImageClassifier.named("network").fit(pw.read_dataset(example_files / "scenes"))
    assert "Cosine" in pw.explain(model).axes[1].get_title()
    seen = pw.explain(model, example_files / "scenes/flag/0.png")
    assert seen.axes[1].get_title().startswith("flag")
