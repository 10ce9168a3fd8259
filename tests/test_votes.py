"""What is particular to the votes of a pretrained network. `test_every_detector` has the rest."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scenes import background, finds_exactly, quick, scene, scenes

import partwise as pw
from partwise.core.boxes import iou
from partwise.detect.turning import lie_every_way
from partwise.methods.votes import voting_network
from partwise.methods.votes.optimiser import orthogonalised


@pytest.fixture(scope="module")
def votes(trained):
    return trained("votes")


def mask_iou(left, right):
    return (left & right).sum() / (left | right).sum()


def discs(seed, sides, size=(160, 128), touching=False):
    rng = np.random.default_rng(seed)
    picture, boxes, masks = background(rng, size), [], []
    for side in sides:
        for _ in range(200):
            corner = rng.random(2) * np.subtract(size, side)
            if touching and len(boxes) % 2:
                way = rng.normal(size=2)
                corner = boxes[-1][:2] + 0.9 * side * way / np.linalg.norm(way)
            box = np.round([*corner, *(corner + side)])
            others = np.reshape(boxes[: len(boxes) - touching * (len(boxes) % 2)], (-1, 4))
            if box.min() >= 0 and (box[2:] <= size).all() and not iou(box[None], others).any():
                break
        else:
            break
        mask = Image.new("1", size)
        ImageDraw.Draw(mask).ellipse((box - [0, 0, 1, 1]).tolist(), 1)
        picture.paste((240, 230, 60), mask=mask)
        boxes.append(box)
        masks.append(np.array(mask))
    return pw.Sample(np.array(picture), boxes, "disc", outlines=masks)


def test_masks_come_from_the_votes_at_any_angle(votes, two_flags):
    found = votes.detect(two_flags.image)
    order = np.argsort(found.boxes[:, 0])
    assert min(map(mask_iou, found.masks[order], two_flags.masks)) > 0.7
    turned = votes.detect(np.rot90(two_flags.image), angles=(90, 90))
    order = np.argsort(-turned.boxes[:, 1])
    assert min(map(mask_iou, turned.masks[order], np.rot90(two_flags.masks, axes=(1, 2)))) > 0.7
    for detections in (found, turned):
        for box, voters in zip(detections.boxes, detections.voters, strict=True):
            assert voters[:, 3].sum() == pytest.approx(1, abs=1e-3)
            middle = voters[:, 3] @ voters[:, :2]
            assert (box[:2] < middle).all() and (middle < box[2:]).all()


def test_touching_objects_come_out_apart():
    model = quick("votes").fit(discs(seed, [26] * 6, touching=True) for seed in range(10))
    test = discs(50, [26] * 6, touching=True)
    found = model.detect(test.image)
    assert finds_exactly(found, test.boxes)
    masks = found.masks[iou(test.boxes, found.boxes).argmax(axis=1)]
    assert min(map(mask_iou, masks, test.masks)) > 0.7


def test_tiny_objects_and_one_that_fills_the_picture():
    train = [discs(seed, [110 if seed % 2 else 40, 8, 8, 9, 12]) for seed in range(12)]
    model = quick("votes", views=384).fit(replace(sample, outlines=None) for sample in train)
    test = discs(51, [124, 8, 8])
    assert len(test.boxes) == 3
    assert finds_exactly(model.detect(test.image, threshold=0)[:3], test.boxes, 0.5)


def test_tiles_find_each_object_once(votes, monkeypatch):
    corners = 90 * np.array(list(np.ndindex(7, 5))) + 15
    boxes = np.hstack([corners, corners + np.array([44, 56])])
    picture = scene(3, boxes, size=(660, 480)).image
    monkeypatch.setattr(voting_network, "TILE_SIDE", 256)
    assert finds_exactly(votes.detect(picture), boxes)


def test_large_pictures_are_learned_from_reduced_copies():
    def enlarged(sample):
        picture = Image.fromarray(sample.image).resize((1600, 1280))
        return pw.Sample(np.array(picture), 8 * sample.boxes, "flag")

    model = quick("votes", views=128).fit(map(enlarged, scenes(6)))
    assert pw.evaluate_detector(model, map(enlarged, scenes(3, seed=1))).mean.ap75 > 0.5


def test_a_sixth_channel_is_seen(rng):
    def hidden(sample):
        noise = rng.integers(90, 130, (*sample.image.shape[:2], 5), np.uint8)
        bands = np.dstack([noise, 60 + 150 * sample.masks.any(axis=0).astype(np.uint8)])
        return replace(sample, image=bands.view(pw.Channels), outlines=None)

    model = quick("votes", views=128).fit(map(hidden, scenes(8)))
    assert pw.evaluate_detector(model, map(hidden, scenes(3, seed=1))).mean.ap50 > 0.9
    with pytest.raises(pw.PartwiseError, match="6 channels"):
        model.detect(scenes(1)[0].image)


def test_turns_follow_the_data():
    def turned(sample, quarters):
        boxes = sample.boxes
        for number in range(quarters):
            width = sample.image.shape[1 - number % 2]
            boxes = boxes[:, [1, 2, 3, 0]] * [1, -1, 1, -1] + [0, width, 0, width]
        return pw.Sample(np.rot90(sample.image, quarters), boxes, "flag")

    upright = scenes(16)
    every_way = [turned(sample, number % 4) for number, sample in enumerate(upright)]
    by_direction = [
        replace(sample, labels=str(number % 4)) for number, sample in enumerate(every_way)
    ]
    assert [lie_every_way(samples) for samples in (upright, every_way, by_direction)] == [
        False,
        True,
        False,
    ]


def test_a_model_is_small_and_names_no_path(votes, tmp_path, monkeypatch):
    monkeypatch.setattr(votes, "network", "/home/someone/weights")
    votes.save(tmp_path / "votes.pw")
    content = (tmp_path / "votes.pw").read_bytes()
    assert len(content) < 10_000_000
    assert b"someone" not in content


def test_orthogonalising_evens_out_the_singular_values(rng):
    matrix = (rng.normal(size=(200, 16)) * np.geomspace(1, 20, 16)).astype(np.float32)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix) @ right.T
    np.testing.assert_allclose(values, np.eye(16), atol=0.35)
