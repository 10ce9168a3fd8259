"""Masks from PNG files and from motion, and their scoring."""

import numpy as np
import pytest
from PIL import Image
from scenes import background, write_coco
from scipy import ndimage

import partwise as pw
from partwise.core.arrays import objects
from partwise.core.soft_mask import SoftMask

BOXES = [[5, 10, 25, 40], [40, 20, 70, 50]]


def numbers():
    mask = np.zeros((60, 80), np.uint8)
    mask[10:40, 5:25], mask[20:50, 40:70] = 1, 2
    return mask


def voc_style(mask):
    picture = Image.fromarray(
        np.where(ndimage.binary_dilation(mask) & (mask == 0), 255, mask).astype(np.uint8)
    )
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[224, 224, 192] * 253])
    return picture


KINDS = {
    "numbered": Image.fromarray,
    "16-bit": lambda mask: Image.fromarray(mask * np.uint16(300)),
    "1-bit": lambda mask: Image.fromarray(mask > 0),
    "smoothed": lambda mask: Image.fromarray(ndimage.uniform_filter((mask > 0) * np.uint8(255), 2)),
    "colours": lambda mask: Image.fromarray(np.uint8([[0, 0, 0], [255, 0, 0], [0, 255, 0]])[mask]),
    "black on white": lambda mask: Image.fromarray(mask == 0),
    "alpha": lambda mask: Image.fromarray(
        np.dstack([np.full_like(mask, 255), (mask > 0) * np.uint8(255)])
    ),
    "voc": voc_style,
}


def save(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("picture", "mask"), [("a.png", "a_mask.png"), ("images/a.jpg", "masks/a.png")]
)
def test_a_folder_of_pictures_and_masks(kind, picture, mask, tmp_path):
    save(Image.new("RGB", (80, 60)), tmp_path / "cells" / picture)
    save(KINDS[kind](numbers()), tmp_path / "cells" / mask)
    (sample,) = pw.read_dataset(tmp_path / "cells")
    order = np.argsort(sample.boxes[:, 0])
    assert sample.labels.tolist() == ["cells"] * 2
    np.testing.assert_allclose(sample.boxes[order], BOXES, atol=1)
    assert np.mean(sample.masks[order] == (numbers() == np.array([1, 2])[:, None, None])) > 0.98


def test_masks_beside_pictures_outline_the_labelled_boxes(tmp_path):
    path = write_coco(tmp_path, [pw.Sample(numbers(), BOXES[::-1], "cell")])
    save(Image.fromarray(numbers()), tmp_path / "masks/labels-0.png")
    assert np.array_equal(pw.read_dataset(path)[0].masks, [numbers() == 2, numbers() == 1])


def test_a_class_of_photographs_may_be_called_masks(tmp_path, rng):
    for label in ("faces", "masks"):
        save(background(rng), tmp_path / label / "1.png")
    dataset = pw.read_dataset(tmp_path)
    assert dataset.counts() == {"faces": 1, "masks": 1}
    assert dataset[0].masks is None


def test_a_mask_of_the_wrong_size_is_named(tmp_path):
    save(Image.new("RGB", (81, 60)), tmp_path / "a.jpg")
    save(Image.fromarray(numbers()), tmp_path / "a_mask.png")
    with pytest.raises(pw.PartwiseError, match="the mask is 80x60 px, but its picture is 81x60"):
        pw.read_dataset(tmp_path)
    with pytest.raises(pw.PartwiseError, match="mask of box 1 has shape"):
        pw.ImplicitShapeModel().fit([pw.Sample(np.eye(90), BOXES[:1], outlines=[numbers()])])


def test_masks_from_motion(rng):
    still, frames = np.array(background(rng)) * 0.7, []
    for step in range(9):
        frame = still + rng.normal(0, 2, still.shape)
        frame[50:90, 20 * step : 20 * step + 25] = 220
        frames.append((frame * rng.uniform(0.9, 1.1)).clip(0, 255).astype(np.uint8))
    dataset = pw.masks_from_motion(frames, "block")
    assert [sample.ignore.tolist() for sample in dataset] == [[True]] + [[False]] * 8
    np.testing.assert_allclose(
        [sample.boxes[0] for sample in dataset],
        [[20 * k, 50, 20 * k + 25, 90] for k in range(9)],
        atol=1,
    )
    assert dataset[4].masks.sum() == pytest.approx(1000, rel=0.05)
    with pytest.raises(pw.PartwiseError, match="one size"):
        pw.masks_from_motion([*frames, still[:50]])


def test_mask_figures_of_a_worked_example():
    truth = numbers() == np.array([1, 2])[:, None, None]
    masks = truth.copy()
    masks[1, :38] = False  # IoU 0.4
    size = masks.shape[:0:-1]
    figures = objects(SoftMask(mask.astype(np.float32), (0, 0, *size), size) for mask in masks)
    found = pw.Detections(BOXES, [0.9, 0.8], ["object"] * 2, figures=figures)
    assert np.array_equal(found.masks, masks)
    mean = pw.score_detections([pw.Sample("unread.png", BOXES, outlines=truth)], [found]).mean
    assert (mean.ap50, mean.mask_ap50, mean.mask_iou) == pytest.approx((1, 51 / 101, 0.7))
    assert pw.score_detections([pw.Sample("unread.png", BOXES)], [found]).mean.mask_ap is None
