import inspect
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

import partwise as pw


def picture(path, size=(60, 40), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, **options)


def coco(folder, annotations, image=None, encoding="utf-8"):
    entry = {"id": 1, "file_name": "猫 1.jpg", "width": 60, "height": 40} | (image or {})
    if not any(folder.rglob("*.jpg")):
        picture(folder / "猫 1.jpg")
    document = {
        "images": [entry],
        "categories": [{"id": 90, "name": "cat"}, {"id": 0, "name": "Übung"}],
        "annotations": [{"image_id": entry["id"], "category_id": 90} | row for row in annotations],
    }
    (folder / "a.json").write_text(json.dumps(document, ensure_ascii=False), encoding)
    return pw.read_dataset(folder / "a.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("image_id", [0, 2**70, "frame-7"])
def test_coco_names_and_ids_come_back_unchanged(tmp_path, image_id, encoding):
    rows = [{"bbox": [1, 2, 10, 20]}, {"bbox": [0, 0, 5, 5], "category_id": 0, "iscrowd": 1}]
    dataset = coco(tmp_path, rows, {"id": image_id}, encoding)
    assert dataset.category_ids == {"cat": 90, "Übung": 0}
    (sample,) = dataset
    assert (sample.image_id, sample.name, sample.path) == (
        image_id,
        "猫 1.jpg",
        tmp_path / "猫 1.jpg",
    )
    assert sample.boxes.tolist() == [[1, 2, 11, 22], [0, 0, 5, 5]]
    assert (sample.labels.tolist(), sample.ignore.tolist()) == (["cat", "Übung"], [False, True])


def test_boxes_are_clipped_ordered_or_left_out(tmp_path):
    boxes = [[50, -5, 30, 20], [30, 30, -10, -20], [5, 5, 0, 9], [70, 0, 5, 5]]
    with pytest.warns(pw.PartwiseWarning) as notes:
        (sample,) = coco(tmp_path, [{"bbox": box} for box in boxes])
    assert sample.boxes.tolist() == [[50, 0, 60, 15], [20, 10, 30, 30]]
    assert ["box 3" in str(notes[0].message), "box 4" in str(notes[1].message)] == [True, True]


def test_polygons_and_both_kinds_of_rle(tmp_path):
    expected = np.zeros((40, 60), np.uint8, order="F")
    expected[10:30, 2:4] = 1
    packed = coco_mask.encode(expected)
    outlines = [
        [[2, 10, 4, 10, 4, 30, 2, 30]],
        {"size": [40, 60], "counts": [90, 20, 20, 20, 2250]},
        {"size": [40, 60], "counts": packed["counts"].decode()},
    ]
    (sample,) = coco(
        tmp_path, [{"bbox": [2, 10, 2, 20], "segmentation": outline} for outline in outlines]
    )
    assert np.array_equal(sample.masks, [expected] * 3)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_of_the_unrotated_picture_turn_with_it(tmp_path, orientation):
    exif, stored = Image.Exif(), np.zeros((40, 60), np.uint8)
    exif[274], stored[8:16, 16:40] = orientation, 255
    Image.fromarray(stored).save(tmp_path / "猫 1.jpg", exif=exif)
    with Image.open(tmp_path / "猫 1.jpg") as opened:
        upright = ImageOps.exif_transpose(opened).point(lambda value: 255 * (value > 128))
    row = {"bbox": [16, 8, 24, 8], "segmentation": [[16, 8, 40, 8, 40, 16, 16, 16]]}
    (sample,) = coco(tmp_path, [row])
    assert tuple(sample.boxes[0]) == upright.getbbox()
    assert np.array_equal(sample.masks[0], np.array(upright) > 0)
    (sample,) = coco(tmp_path, [{"bbox": [1, 2, 3, 4]}], {"width": 40, "height": 60})
    assert sample.boxes.tolist() == [[1, 2, 4, 6]]


def test_stale_windows_path(tmp_path):
    picture(tmp_path / "images/a.jpg")
    (sample,) = coco(tmp_path, [], {"file_name": "C:\\old\\A.JPG"})
    assert sample.path.samefile(tmp_path / "images/a.jpg")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"bbox": [1, 2, 3]}, "annotation 1: bbox is"),
        ({"bbox": [1, 2, 3, "wide"]}, "'wide', but a number"),
        ({"bbox": [1, 2, 3, 4], "category_id": 5}, "category_id 5"),
    ],
)
def test_bad_coco_names_its_fault(tmp_path, row, message):
    with pytest.raises(pw.PartwiseError, match=message):
        coco(tmp_path, [row])


def voc(path, file_name, xmin="11", difficult=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    box = f"<bndbox><xmin>{xmin}</xmin><ymin>6</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>"
    path.write_text(
        f"<annotation><filename>{file_name}</filename><path>/gone/x.jpg</path>"
        "<size><width>0</width><height>0</height></size>"
        f"<object><part><name>ear</name>{box.replace('30', '12')}</part><name> cat </name>"
        f"<difficult>{difficult}</difficult>{box}</object></annotation>"
    )


@pytest.fixture
def voc_folder(tmp_path):
    for name, file_name, xmin, difficult in (("a", "a", "11.5", 0), ("b 1", "a.JPG", "11,5", 1)):
        picture(tmp_path / f"JPEGImages/{name}.JPG")
        voc(tmp_path / f"Annotations/{name}.xml", file_name, xmin, difficult)
    (tmp_path / "Annotations/._a.xml").write_bytes(b"\0")
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "ImageSets/Main/train.txt").write_bytes(b"\xef\xbb\xbfb 1\r\n\r\n")
    (tmp_path / "ImageSets/Main/cat_val.txt").write_text("a  1\nb 1 -1\n")
    return tmp_path


def test_voc_as_people_save_it(voc_folder):
    dataset = pw.read_dataset(voc_folder)
    assert [sample.path.name for sample in dataset] == ["a.JPG", "b 1.JPG"]
    assert [sample.boxes.tolist() for sample in dataset] == [[[10.5, 5, 30, 20]]] * 2
    assert dataset.counts() == {"cat": 1}


def test_voc_splits(voc_folder):
    assert [sample.path.name for sample in pw.read_dataset(voc_folder, split="train")] == [
        "b 1.JPG"
    ]
    assert len(pw.read_dataset(voc_folder / "ImageSets/Main/cat_val.txt")) == 2
    with pytest.raises(pw.PartwiseError, match="It has: cat_val, train"):
        pw.read_dataset(voc_folder, split="test")


def test_pictures_elsewhere(voc_folder):
    shutil.move(voc_folder / "JPEGImages", voc_folder / "elsewhere")
    with pytest.raises(pw.PartwiseError, match="--images"):
        pw.read_dataset(voc_folder)
    assert len(pw.read_dataset(voc_folder, images=voc_folder / "elsewhere")) == 2


def test_xml_entities_are_refused(tmp_path):
    (tmp_path / "a.xml").write_text('<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>')
    with pytest.raises(pw.PartwiseError, match="not valid XML"):
        pw.read_dataset(tmp_path)


def test_flat_folder_of_crops_with_negatives(tmp_path):
    for name in ("cars/10.png", "cars/9.JPG", "cars/other/1.png"):
        picture(tmp_path / name)
    for litter in (".DS_Store", "Thumbs.db", "._9.JPG"):
        (tmp_path / "cars" / litter).write_bytes(b"\0")
    dataset = pw.read_dataset(tmp_path / "cars", negatives=tmp_path / "cars/other")
    assert [(sample.path.name, sample.boxes.tolist()) for sample in dataset] == [
        ("9.JPG", [[0, 0, 60, 40]]),
        ("10.png", [[0, 0, 60, 40]]),
        ("1.png", []),
    ]
    assert dataset.counts() == {"cars": 2}


@pytest.mark.parametrize("labels", ["1.txt", "labels.csv"])
def test_scenes_with_unread_labels_do_not_pass_for_crops(tmp_path, labels):
    picture(tmp_path / "1.png")
    (tmp_path / labels).write_text("cat at the left")
    with pytest.raises(pw.PartwiseError, match="labels"):
        pw.read_dataset(tmp_path)


def test_keeping_some_classes(tmp_path):
    dataset = coco(tmp_path, [{"bbox": [1, 2, 10, 20]}, {"bbox": [0, 0, 5, 5], "category_id": 0}])
    assert dataset.only(["Übung"])[0].boxes.tolist() == [[0, 0, 5, 5]]
    with pytest.raises(pw.PartwiseError, match="The classes are: cat, Übung"):
        dataset.only(["dog"])


def test_detections_are_sliced_together():
    found = pw.Detections([[0, 0, 1, 1], [0, 0, 2, 2]], [0.9, 0.2], ["a", "b"], np.array([5, 7]))
    last = found[found.scores < 0.5]
    assert (last.boxes.tolist(), last.counts(), last.angles.tolist()) == (
        [[0, 0, 2, 2]],
        {"b": 1},
        [7],
    )
    assert [len(one) for one in found] == [1, 1]
    assert pw.Detections().boxes.shape == (0, 4)
    with pytest.raises(pw.PartwiseError, match="1 boxes but 2 scores"):
        pw.Detections([[0, 0, 1, 1]], [1, 1], ["a"])


def test_warnings_point_at_the_callers_line(tmp_path, model):
    with pytest.warns(pw.PartwiseWarning) as caught:
        line = inspect.currentframe().f_lineno + 1
        list(model.detect_all([tmp_path / "missing.png"] * 2, jobs=2))
    assert {(warning.filename, warning.lineno) for warning in caught} == {(__file__, line)}
    with pytest.warns(pw.PartwiseWarning, match="left out") as caught:
        coco(tmp_path, [{"bbox": [2, 10, 0, 20]}, {"bbox": [2, 10, 5, 20]}])
    assert {warning.filename for warning in caught} == {__file__}
