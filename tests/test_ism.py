import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scenes import finds_exactly, same, scene, scenes, write_coco

import partwise as pw
from partwise.cli.main import main
from partwise.training.augment import mirrored_name


@pytest.fixture(scope="module")
def ism(training_set):
    return pw.ImplicitShapeModel(words=200).fit(
        [replace(sample, poses="Right") for sample in training_set]
    )


def test_finds_and_outlines_unseen_objects(ism):
    mean = pw.evaluate_detector(ism, scenes(8, seed=1)).mean
    assert min(mean.ap50, mean.mask_ap50, mean.f1) > 0.95
    assert mean.mask_iou > 0.85


@pytest.mark.kernels
def test_results_carry_masks_confidence_and_voters(two_flags):
    found = pw.load(Path(__file__).parent / "models/ism-format-1.pw").detect(two_flags.image)
    assert finds_exactly(found, two_flags.boxes)
    assert found.masks.shape == found.confidence.shape == (2, 160, 200)
    assert np.array_equal(found.masks, found.confidence > 0.5)
    assert np.mean(found.masks.any(axis=0) == two_flags.masks.any(axis=0)) > 0.98
    for box, voters in zip(found.boxes, found.voters, strict=True):
        inside = ((voters[:, :2] > box[:2] - 10) & (voters[:, :2] < box[2:] + 10)).all(axis=1)
        assert voters[inside, 3].sum() == pytest.approx(1, abs=0.1)
    assert np.array_equal(found[1:].masks, found.masks[1:])


@pytest.mark.parametrize(
    "model",
    [
        pw.ImplicitShapeModel.published(),
        pw.ImplicitShapeModel(rescore=False, verify=False, refine=False, snap=False, words=200),
    ],
)
def test_votes_alone_find_and_outline(model, training_set):
    mean = pw.evaluate_detector(model.fit(training_set), scenes(5, seed=1)).mean
    assert mean.ap50 > 0.7
    assert mean.mask_iou > 0.5


def test_a_detection_inherits_its_pose(ism):
    for mirrored, pose in ((False, "Right"), (True, "Left")):
        assert ism.detect(
            scene(5, [[60, 40, 106, 98]], mirrored=mirrored).image
        ).poses.tolist() == [pose]
    assert [
        mirrored_name(pose) for pose in ("facing left", "SideFaceRight", "upright", "Frontal")
    ] == ["facing right", "SideFaceLeft", "", ""]


def test_objects_that_differ_fivefold_in_size(ism):
    sample = scene(5, [[20, 30, 64, 86], [150, 20, 370, 300]], size=(400, 330))
    assert finds_exactly(ism.detect(sample.image)[:2], sample.boxes)
    assert finds_exactly(ism.detect(sample.image, min_size=150), sample.boxes[1:])


def test_threshold_only_cuts_the_ranked_list(ism):
    image = scene(5, [[20, 30, 64, 86], [120, 60, 164, 116]], ["flag", "cross"]).image
    ranked = ism.detect(image, threshold=0)
    assert ranked.scores.min() < ism.threshold_ < ranked.scores.max()
    assert same(ism.detect(image), ranked[ranked.scores >= ism.threshold_], 1e-9)


def test_classes_compete_for_pixels_even_with_boxes_alone():
    boxed = [replace(sample, outlines=None) for sample in scenes(14, labels=("flag", "cross"))]
    sample = scene(5, [[20, 30, 64, 86], [120, 60, 164, 116]], ["flag", "cross"])
    ranked = pw.ImplicitShapeModel(words=200).fit(boxed).detect(sample.image, threshold=0)
    found = ranked[:2][np.argsort(ranked.boxes[:2, 0])]
    assert finds_exactly(found, sample.boxes)
    assert found.labels.tolist() == ["flag", "cross"]
    assert ranked.scores[2:].max(initial=0) < 0.2
    assert (
        (found.masks & sample.masks).sum(axis=(1, 2))
        > 0.5 * (found.masks | sample.masks).sum(axis=(1, 2))
    ).all()


def test_objects_without_features_are_named():
    with pytest.raises(pw.PartwiseError, match="No features were found on the objects of blank"):
        pw.ImplicitShapeModel.published().fit(
            [pw.Sample(np.zeros((90, 90)), [[9, 9, 60, 60]], "blank")]
        )


@pytest.mark.parametrize("name", ["words", "sites", "poses"])
def test_indices_outside_their_arrays_are_refused(ism, name, tmp_path):
    ism.save(tmp_path / "ism.pw")
    with safe_open(tmp_path / "ism.pw", "numpy") as file:
        header = file.metadata()
    arrays = load_file(tmp_path / "ism.pw")
    arrays[f"class.0.{name}"] = arrays[f"class.0.{name}"] + np.int32(10**6)
    save_file(arrays, tmp_path / "bad.pw", header)
    with pytest.raises(pw.PartwiseError, match=f"{name} is out of range"):
        pw.load(tmp_path / "bad.pw")


def test_masks_on_the_command_line(ism, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ism.save("ism.pw")
    test = scenes(3, seed=1)
    write_coco(tmp_path, test)
    assert (
        main(
            [
                "detect",
                "ism.pw",
                "labels.json",
                "-o",
                "found.json",
                "--draw",
                "out",
                "--masks",
                "drawn",
            ]
        )
        == 0
    )
    assert main(["evaluate", "ism.pw", "labels.json", "--json", "--include-training"]) == 0
    figures = json.loads(capsys.readouterr().out)
    truth = COCO("labels.json")
    judge = COCOeval(truth, truth.loadRes("found.json"), "segm")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    assert figures["mask_ap"] == pytest.approx(judge.stats[0])
    assert figures["mask_ap"] > 0.5
    numbers = np.array(Image.open("drawn/labels-0_mask.png"))
    assert np.unique(numbers).tolist() == [0, 1, 2]
    assert np.mean((numbers > 0) == test[0].masks.any(axis=0)) > 0.98
    assert (np.array(Image.open("out/labels-0.png")) != test[0].image).any(axis=2)[
        numbers > 0
    ].mean() > 0.95
    for picture in ([], ["images/labels-0.png"]):
        assert main(["explain", "ism.pw", *picture, "-o", "figure.png"]) == 0


def test_training_from_motion(tmp_path, monkeypatch, two_flags):
    monkeypatch.chdir(tmp_path)
    Path("flags").mkdir()
    for step in range(10):
        x, y = 10 + 35 * (step % 5), 10 + 80 * (step // 5)
        Image.fromarray(scene(3, [[x, y, x + 44, y + 56]]).image).save(f"flags/{step}.png")
    assert main(["train", "flags", "--motion", "--method", "ism", "-o", "ism.pw"]) == 0
    found = pw.load("ism.pw").detect(two_flags.image)
    assert finds_exactly(found, two_flags.boxes)
    assert found.counts() == {"flags": 2}
