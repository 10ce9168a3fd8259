"""The voters of a detection, and the training patches behind them."""

import copy

import numpy as np
import pytest
from PIL import Image
from scenes import scene, write_coco

import partwise as pw
from partwise.cli.main import main
from partwise.core.boxes import centres
from partwise.imaging.octaves import Octaves
from partwise.methods.votes import head, voting_network
from partwise.methods.votes.inspection import VoteInspector


@pytest.fixture
def votes(trained):
    return copy.copy(trained("votes"))


def titles(figure):
    return [axes.get_title() for axes in figure.axes]


@pytest.mark.parametrize("tile_side", [1024, 192])
def test_a_cell_is_most_like_itself(votes, training_set, monkeypatch, tile_side):
    monkeypatch.setattr(voting_network, "TILE_SIDE", tile_side)
    image = training_set[1].image
    cells = np.array([voters[-1, :3] for voters in votes.detect(image).voters])
    alike = VoteInspector(votes.voter_).lookalikes(Octaves.of(image), cells, training_set[:2], 3)
    assert len(alike) >= 2
    for cell, (best, second, _) in zip(cells, alike, strict=True):
        assert best.image is image
        assert centres(best.box) == pytest.approx(cell[:2])
        assert best.score == pytest.approx(1, abs=1e-4)
        assert second.score < 0.99


def test_the_surest_patches_lie_on_objects(votes, two_flags):
    (patches,) = VoteInspector(votes.voter_).surest_patches([scene(5, []), two_flags], 2)
    assert len(patches) == 2
    for patch in patches:
        middle = centres(patch.box)
        inside = (middle > two_flags.boxes[:, :2]) & (middle < two_flags.boxes[:, 2:])
        assert patch.image is two_flags.image
        assert inside.all(axis=1).any()


def test_an_input_without_weights_is_not_relied_on(votes, two_flags):
    voter = copy.copy(votes.voter_)
    weights, bias = voter.layers["middle"]
    vars(voter)["layers"] = {**voter.layers, "middle": head.Layer(0 * weights, bias)}
    fine, middle, coarse = VoteInspector(voter).reliance(Octaves.of(two_flags.image), 1.0)
    assert middle == 0 < min(fine, coarse)


def test_figures(votes, two_flags, training_set):
    data = training_set[:2]
    assert "voter 1" not in titles(pw.explain(votes, two_flags.image))
    assert "voter 4" in titles(pw.explain(votes, two_flags.image, data=data))
    assert titles(pw.explain(votes, scene(5, []).image, data=data))[0] == "No detections"
    assert "unrelated photograph" in titles(pw.explain(votes))[2]
    assert pw.explain(votes, data=data).axes[3].get_ylabel() == "flag"


def test_the_command(votes, model, training_set, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    label = "_$a^$"
    votes.classes_, votes.thresholds_ = [label], {label: votes.threshold_}
    votes.save("votes.pw")
    model.save("hog.pw")
    write_coco(tmp_path, training_set[:2])
    explain = ["explain", "--data", "labels.json", "-o"]
    assert main([*explain, "learned.png", "votes.pw"]) == 0
    assert main([*explain, "seen.png", "votes.pw", "images/labels-0.png"]) == 0
    assert Image.open("seen.png").height > Image.open("learned.png").height
    assert main([*explain, "images/labels-1.png", "votes.pw"]) == 2
    assert "would replace an input" in capsys.readouterr().err
    assert main([*explain, "hog.png", "hog.pw"]) == 2
    assert "but not hog" in capsys.readouterr().err
