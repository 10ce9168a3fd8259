"""Reports, comparisons, ready-made models and the help."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import background, finds_exactly, scenes, write_coco

import partwise as pw
from partwise.cli.demo import portraits
from partwise.cli.main import app, main
from partwise.evaluate.mistakes import find_mistakes
from partwise.io.models import find_model, ready_made
from partwise.report.compare import fitting_methods


def test_mistakes_are_the_missed_objects_and_the_wrong_boxes(two_flags):
    first, second = two_flags.boxes
    found = pw.Detections(
        [first, first + 1, second, [0, 0, 9, 9]], [0.9, 0.8, 0.3, 0.2], ["flag"] * 4
    )
    misses, false_positives = find_mistakes([two_flags], [found], {"flag": 0.5})
    assert [(miss.box.tolist(), miss.score) for miss in misses] == [(second.tolist(), 0.3)]
    assert [(mistake.box.tolist(), mistake.score) for mistake in false_positives] == [
        ((first + 1).tolist(), 0.8)
    ]


def test_a_report_is_one_file_whose_labels_stay_text(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    label, test = "<b>x</b>$a^$", scenes(4, seed=1)
    monkeypatch.setattr(model, "classes_", [label])
    monkeypatch.setattr(model, "thresholds_", {label: model.threshold_})
    model.save("flag.pw")
    # One label is moved off its object, which makes one miss and one false positive.
    moved = replace(test[0], boxes=[test[0].boxes[0], [80, 0, 110, 30]])
    write_coco(tmp_path, [replace(sample, labels=label) for sample in (moved, *test[1:])])
    assert main(["evaluate", "flag.pw", "labels.json", "--report", "report.html"]) == 0
    page = Path("report.html").read_text()
    assert ("<b>" in page, "&lt;b&gt;x&lt;/b&gt;$a^$" in page) == (False, True)
    assert "Missed objects: 1" in page
    assert "False positives: 1" in page
    assert [address[:15] for address in re.findall(r'(?:src|href)="([^"]*)', page)] == [
        "data:image/png;"
    ] * 3 + ["data:image/jpeg"] * 2
    bar, recall = map(
        float, re.search(r"recall 80%</td><td>([\d.]+)</td><td>([\d.]+)", page).groups()
    )
    curve = pw.evaluate_detector(model, pw.read_dataset("labels.json")).curves[label]
    assert curve.at(bar)[1] == pytest.approx(recall) == 0.875


def test_compare_ranks_methods_and_names_those_that_fail(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_coco(tmp_path, [replace(sample, points=None, point_names=()) for sample in scenes(6)])
    methods = ["--method", "pictorial", "--method", "hog"]
    assert main(["compare", "labels.json", *methods, "--report", "methods.html"]) == 0
    out = capsys.readouterr().out
    ap50, _, _, seconds, milliseconds, size = map(float, re.search(r"\nhog +(.*)", out)[1].split())
    assert (ap50 > 0.9, min(seconds, milliseconds, size) > 0) == (True, True)
    assert "pictorial was left out: No flag has labelled points" in out
    assert "<td>hog</td>" in Path("methods.html").read_text()


def test_methods_that_fit_follow_the_data(training_set, rng):
    plain = pw.Dataset(pw.Sample(sample.image, sample.boxes) for sample in training_set)
    assert set(fitting_methods(training_set)) - set(fitting_methods(plain)) == {"pictorial"}
    assert "constellation" in fitting_methods(pw.Dataset([*plain, pw.Sample(background(rng))]))


def test_classifiers_are_compared_reported_and_explained(tmp_path, rng):
    def stripes(label):
        waves = np.sin(np.arange(64) * rng.uniform(0.5, 0.9)) + rng.normal(0, 0.2, (64, 64))
        return pw.Sample(waves.T if label == "level" else waves, [[0, 0, 64, 64]], label)

    samples = [stripes(label) for label in ("level", "upright") * 6]
    (entry,) = pw.compare(samples, methods=["gist"])
    assert entry.figures["accuracy"] == 1
    model = (
        pw.ImageClassifier.named("plsa")
        .set_params(encoder__words=12, learner__topics=2)
        .fit(samples)
    )
    mislabelled = replace(samples[0], labels="upright")
    result = pw.evaluate_classifier(model, [*samples, mislabelled], include_training=True)
    pw.write_report(result, tmp_path / "report.html")
    assert "upright, taken for level" in (tmp_path / "report.html").read_text()
    assert pw.explain(model).axes[0].get_title().startswith("topic 1")
    assert pw.explain(model, samples[0].image).axes[0].get_title().startswith("level")


def test_ready_made_models(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    portraits().save("photo.jpg")
    assert main(["detect", "face", "photo.jpg", "--draw", "out"]) == 0
    assert len(json.loads(capsys.readouterr().out)) == 2
    assert Image.open("out/photo.jpg").size == (1024, 512)
    assert finds_exactly(
        pw.load("face").detect("photo.jpg"), [[160, 50, 290, 180], [630, 70, 910, 350]], 0.5
    )
    assert [pw.load(name).classes_ for name in ready_made()] == [["face"], ["person"], ["car"]]
    assert sum(find_model(name).stat().st_size for name in ready_made()) <= 3_000_000
    assert main(["models"]) == 0
    assert "terms of their data" in capsys.readouterr().out


@pytest.mark.parametrize("command", [entry.callback.__name__ for entry in app.registered_commands])
def test_every_commands_help_has_an_example_with_real_options(command, capsys):
    assert main([command, "--help"]) == 0
    described, example = capsys.readouterr().out.split("Example:")
    assert example.split()[:2] == ["partwise", command]
    assert all(option in described for option in re.findall(r"--[a-z-]+", example))
