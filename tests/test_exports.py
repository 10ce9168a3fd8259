"""Labels as other tools export them: each is read rightly, or refused with its cause."""

import base64
import io
import json
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image
from scenes import background
from test_formats import BOX, summary, write

import partwise as pw

pytestmark = pytest.mark.filterwarnings("error::partwise.PartwiseWarning")

ROW = "0 0.2 0.3 0.2 0.4"
CAT = {"a": (["cat"], [BOX])}
YAML = "train: images/train\nval: images/train\nnames: [cat]\n"
YOLO = {"data.yaml": YAML, "images/train/a.png": None, "labels/train/a.txt": ROW}
LYING = {"xmin": 11, "ymin": 11, "xmax": 30, "ymax": 20}  # turned by 90 degrees, it is STANDING
STANDING = {"a": (["cat"], [[15, 5, 25, 25]])}


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def voc(**shape):
    shape = shape or {"bndbox": tags(xmin=11, ymin=6, xmax=30, ymax=25)}
    return tags(annotation=tags(object=tags(name="cat", **shape)))


def coco(info=None, size=(100, 50), **row):
    picture = {"id": 0, "file_name": "a.png", "width": size[0], "height": size[1]}
    annotation = {"image_id": 0, "category_id": 1, "bbox": [10, 5, 20, 20]} | row
    categories = [{"id": 1, "name": "cat"}]
    return json.dumps(
        {"info": info, "images": [picture], "annotations": [annotation], "categories": categories}
    )


def labelme(*shapes):
    shapes = shapes or [{"shape_type": "rectangle", "points": [BOX[:2], BOX[2:]]}]
    return json.dumps({"shapes": [{"label": "cat"} | shape for shape in shapes]})


def read(folder, files, **options):
    return pw.read_dataset(write(folder, files), **options)


STRAYS = {
    "0-notes.json": '{"categories": [], "info": {}}',
    "0-project.xml": "<project/>",
    "0-sources.txt": "taken in the yard",
    "0-config.yaml": "a: [",
    "0-results.csv": "epoch,loss\n1,0.5",
}
EXPORTS = {
    "yolo": YOLO | {"images/train/a.txt": "a cat", "labels/train/todo.txt": "check these"},
    "yolo without settings": {"images/a.png": None, "labels/a.txt": ROW, "Classes.TXT": "cat"},
    "yolo in other letters": {
        "Data.YAML": YAML,
        "Images/Train/a.png": None,
        "Labels/train/A.TXT": ROW,
    },
    "yolo below path": YOLO
    | {"data.yaml": f"path: v2\n{YAML}", "labels/train/a.txt": ""}
    | {"v2/images/train/a.png": None, "v2/labels/train/a.txt": ROW},
    "yolo with old line ends": YOLO | {"data.yaml": f"nc: 1\n{YAML}".replace("\n", "\r")},
    "yolo moved": YOLO | {"data.yaml": "train: C:\\set\\images\\train \nnames: [cat]"},
    "yolo with a confidence": YOLO | {"labels/train/a.txt": f"{ROW} 0.9"},
    "yolo with a track": YOLO | {"labels/train/a.txt": f"{ROW} 17"},
    "yolo with both": YOLO | {"labels/train/a.txt": f"{ROW} 0.9 1"},
    "yolo tracked polygon": YOLO | {"labels/train/a.txt": "0 .1 .1 .3 .1 .3 .5 .9 2"},
    "yolo with keypoints": YOLO | {"labels/train/a.txt": f"{ROW} 0.2 0.2 2 0 0 0"},
    "voc": {"a.xml": voc(), "a.png": None},
    "voc in folders": {"ANNOTATIONS/x/y/a.xml": voc(), "JPEGImages/x/y/a.png": None},
    "coco": {"Annotations/all.json": coco(), "Images/a.png": None},
    "labelme": {"a.json": labelme(), "a.png": None},
    "csv": {"l.csv": "# by hand\nfile,Labels,x,y,w,h\n# one\na.png,cat,10,5,20,20", "a.png": None},
    "four corners": {
        "l.csv": "file,label,x1,y1,x2,y2,x3,y3,x4,y4\na.png,cat,12,5,30,7,28,25,10,23",
        "a.png": None,
    },
    "via": {
        "l.csv": "#filename,region_shape_attributes,region_attributes\n"
        'a.png,"{""name"":""circle"",""cx"":20,""cy"":15,""r"":10}","{""kind"":{""cat"":true}}"',
        "a.png": None,
    },
}


@pytest.mark.parametrize("strays", [{}, STRAYS], ids=["clean", "with strays"])
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_its_one_cat(tmp_path, export, strays):
    assert summary(read(tmp_path, EXPORTS[export] | strays)) == CAT


@pytest.mark.parametrize(
    "files",
    [
        {"l.json": coco(bbox=[10, 10, 20, 10], attributes={"rotation": 90})},
        {"a.xml": voc(robndbox=tags(cx=20, cy=15, w=20, h=10, angle=np.pi / 2))},
        {
            "a.xml": voc(
                bndbox=tags(**LYING), attributes=tags(attribute=tags(name="rotation", value=90))
            )
        },
        {"l.csv": "file,label,cx,cy,w,h,angle\na.png,cat,20,15,20,10,90"},
        {"l.csv": f"file,label,cx,cy,w,h,radians\na.png,cat,20,15,20,10,{np.pi / 2}"},
    ],
)
def test_a_turned_box_gives_the_upright_one_around_it(tmp_path, files):
    assert summary(read(tmp_path, files | {"a.png": None})) == STANDING


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (YOLO | {"labels/train/a.txt": "0 .7 .7 .2 .2 .68 .7 .72 .75"}, "kpt_shape"),
        (YOLO | {"labels/train/a.txt": "0 .1 .1 .3 .1 .3 .5 .9 1"}, "track id"),
        (YOLO | {"labels/train/a.txt": f"{ROW} 1.57"}, "turned box"),
        (YOLO | {"data.yaml": f"path: v2\n{YAML}"}, "path is v2, which does not exist"),
        (YOLO | {"data.yaml": "train: [images/train, night]\nnc: 1"}, "night, which does not"),
        (YOLO | {"data.yaml": "train: images\nnames:\n  0: #8 screw"}, "quotes"),
        ({"l.csv": "file,animal,x,y,w,h\na,cat,1,1,5,5\na,dog,1,1,5,5"}, "animal is not known"),
        ({"l.csv": "file,label,x\na.png,cat,1"}, r"columns \(file, label, x\) give no box"),
        ({"l.csv": "file,cx,cy,w,h,angle\na.png,20,15,20,10,1.5"}, "degrees or radians"),
        ({"a.xml": voc(), "b.xml": "", "a.png": None}, "b.xml: not valid XML"),
        ({"labels.json": "", "a.png": None}, "labels.json: if this holds labels"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(pw.PartwiseError, match=message):
        read(tmp_path, files)


def test_a_file_is_not_called_a_missing_folder(tmp_path):
    with pytest.raises(pw.PartwiseError, match="this is a file"):
        read(tmp_path, YOLO, negatives=tmp_path / "data.yaml")


@pytest.mark.parametrize(
    "files",
    [
        {"l.csv": "label,file,x,y,w,h\n#8 screw,#1.png,10,5,20,20"},
        {"l.csv": "file,label,x,y,w,h\n#1,#8 screw,10,5,20,20"},
        {
            "obj.data": "# names = old\nnames = obj.names\ntrain = train.txt",
            "obj.names": "#8 screw\nnut",
            "train.txt": "# the first day\n#1.png",
            "#1.txt": f"# by hand\n{ROW}",
        },
    ],
)
def test_names_may_start_with_a_hash(tmp_path, files):
    assert summary(read(tmp_path, files | {"#1.png": None})) == {"#1": (["#8 screw"], [BOX])}


@pytest.mark.parametrize("entry", ["../test/images", "other/images/train", "images/test"])
def test_a_missing_split_is_named_and_never_replaced(tmp_path, entry):
    write(tmp_path, YOLO | {"data.yaml": f"{YAML}test: {entry}"})
    with pytest.raises(pw.PartwiseError, match=f"test is {entry}, which does not exist"):
        pw.read_dataset(tmp_path, split="test")
    with pytest.warns(pw.PartwiseWarning, match="That split was left out"):
        assert summary(pw.read_dataset(tmp_path)) == CAT


def test_yolo_backgrounds_but_no_split_of_unlabelled_pictures(tmp_path):
    settings = "train: [images/train, images/empty]\ntest: images/test\nnc: 1"
    pictures = ["train/more/b", "empty/c", "test/d", "train/test"]
    files = YOLO | {"data.yaml": settings, "labels/train/test.txt": ROW}
    files |= dict.fromkeys(f"images/{name}.png" for name in pictures)
    boxed, empty = (["0"], [BOX]), ([], [])
    expected = {"a": boxed, "test": boxed, "b": empty, "c": empty}
    assert summary(read(tmp_path, files, split="train")) == expected
    with pytest.raises(pw.PartwiseError, match="no picture of test has a label file"):
        pw.read_dataset(tmp_path, split="test")


@pytest.mark.parametrize(
    "files",
    [
        {"obj.data": "train = data/train.txt\nnames = data/obj.names", "obj.names": "cat"}
        | {"train.txt": "data/obj_train_data/a.png", "obj_train_data/a.txt": ROW},
        {"data.yaml": "path: .\nBatch: Batch.txt\nnames: [cat]"}
        | {"Batch.txt": "data/images/Batch/a.png", "labels/Batch/a.txt": ROW},
        {"data.yaml": YAML, "labels/train/a.txt": ROW},
    ],
)
def test_yolo_exported_without_its_pictures(tmp_path, files):
    photos = write(tmp_path / "photos", {"a.png": None})
    assert summary(read(tmp_path / "export", files, images=photos)) == CAT


TRACK = '<track label="cat" subset="{}"><box frame="0" xtl="{}" ytl="5" xbr="30" ybr="25"/></track>'


@pytest.mark.parametrize("split", ["val", "Validation"])
@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "train: images/Train\nvalidation: images/Validation\nnames: [cat]"}
        | {"labels/Train/frame_000000.txt": "", "labels/Validation/frame_000000.txt": ROW},
        {"l.xml": tags(annotations=TRACK.format("Train", 1) + TRACK.format("Validation", 10))},
        {"ImageSets/main/train.txt": "Train/frame_000000"}
        | {"ImageSets/main/valid.txt": "validation\\frame_000000.png "}
        | {f"Annotations/{name}/frame_000000.xml": voc() for name in ("Train", "Validation")},
    ],
)
def test_splits_whose_pictures_have_the_same_names(tmp_path, files, split):
    pictures = dict.fromkeys(f"images/{name}/frame_000000.png" for name in ("Train", "Validation"))
    (sample,) = read(tmp_path, files | pictures, split=split)
    assert (sample.path.parent.name, sample.boxes.round(3).tolist()) == ("Validation", [BOX])


def test_a_mask_in_a_cvat_track(tmp_path):
    mask = '<mask frame="0" rle="1, 3" left="10" top="10" width="2" height="2"/>'
    xml = tags(annotations=f'<track label="cat">{mask}</track>')
    (sample,) = read(tmp_path, {"l.xml": xml, "frame_000000.png": None})
    assert np.argwhere(sample.masks[0]).tolist() == [[10, 11], [11, 10], [11, 11]]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_imglab_accents(tmp_path, encoding):
    box = "<box left='10' top='5' width='20' height='20'><label>crème</label></box>"
    xml = tags(dataset=tags(images=f"<image file='café.png'>{box}</image>"))
    declaration = "<?xml version='1.0' encoding='ISO-8859-1'?>"
    (tmp_path / "l.xml").write_text(declaration + xml, encoding)
    assert summary(read(tmp_path, {"café.png": None})) == {"café": (["crème"], [BOX])}


def test_label_studio_draws_on_the_upright_photograph(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (100, 50)).save(tmp_path / "a.png", "JPEG", exif=exif)
    assert summary(read(tmp_path, {"l.json": coco({"contributor": "Label Studio"})})) == CAT


def test_labelme_joins_a_group_and_reads_its_mask(tmp_path):
    patch, stream = np.tri(10, dtype=np.uint8), io.BytesIO()
    Image.fromarray(patch).save(stream, "PNG")
    mask = {"shape_type": "mask", "mask": base64.b64encode(stream.getvalue()).decode()}
    shapes = labelme(
        mask | {"points": [[10, 5], [19, 14]], "group_id": 0},
        {"shape_type": "rectangle", "points": [[15, 10], [30, 25]], "group_id": 0},
    )
    (sample,) = dataset = read(tmp_path, {"a.json": shapes, "a.png": None})
    assert summary(dataset) == CAT
    assert np.array_equal(np.argwhere(sample.masks[0]), np.argwhere(patch) + np.array([5, 10]))


def save_with_map(folder, rng, picture, label_map):
    photograph = background(rng)
    dots = np.zeros(photograph.size[::-1], np.uint8)
    dots[20::30, 20::30] = 255
    for name, image in ((picture, photograph), (label_map, Image.fromarray(dots))):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name)


@pytest.mark.parametrize(
    ("picture", "label_map"),
    [
        ("a.jpg", "a.png"),
        ("a.png", "a_cells.tif"),
        ("a.png", "mask_a.png"),
        ("images/a.png", "ground_truth/a.png"),
    ],
)
def test_masks_and_dot_maps_are_no_pictures(tmp_path, rng, picture, label_map):
    save_with_map(tmp_path / "cells", rng, picture, label_map)
    with pytest.raises(pw.PartwiseError, match=f"{label_map}: it is a mask or a dot map"):
        pw.check_dataset(tmp_path / "cells")
    with pytest.warns(pw.PartwiseWarning, match="not taken for pictures"):
        assert len(read(tmp_path / "set", YOLO, negatives=tmp_path / "cells")) == 2


def test_a_dot_map_is_no_yolo_background(tmp_path, rng):
    save_with_map(write(tmp_path, YOLO), rng, "images/train/a.png", "images/train/a_dots.png")
    with pytest.warns(pw.PartwiseWarning, match="not taken for pictures"):
        assert list(summary(pw.read_dataset(tmp_path))) == ["a"]


def test_drawings_may_have_a_class_called_dots(tmp_path):
    files = dict.fromkeys(["dots/1.png", "lines/1.png", "lines/1_copy.png"])
    assert read(tmp_path, files).counts() == {"dots": 1, "lines": 2}
    with pytest.raises(pw.PartwiseError, match="dot map"):
        read(tmp_path, {"lines/1_dots.png": None})


def test_pictures_of_another_split_are_no_backgrounds(tmp_path):
    files = {"labels/train/a.txt": ROW, "labels/val/b.txt": ROW, "classes.txt": "cat"}
    files |= dict.fromkeys(["images/a.png", "images/b.png"])
    assert summary(read(tmp_path, files, split="train")) == CAT


@pytest.mark.parametrize("settings", [YAML, ""])
def test_a_set_without_objects_is_a_problem(tmp_path, settings):
    files = YOLO | {"data.yaml": settings, "labels/train/a.txt": ""}
    found = pw.check_dataset(write(tmp_path, files))
    assert (found.images, found.errors) == (1, 1)
    assert "no picture has an object" in found.problems[0]


@pytest.mark.parametrize("format", ["coco", "csv", "voc", "yolo", "labelme"])
def test_ignored_objects_stay_ignored(tmp_path, format):
    picture = write(tmp_path, {"a.png": None}) / "a.png"
    sample = pw.Sample(picture, [BOX, [50, 5, 70, 25]], "cat", ignore=[False, True])
    target = tmp_path / {"coco": "l.json", "csv": "l.csv"}.get(format, "set")
    note = pytest.warns(pw.PartwiseWarning, match="YOLO cannot mark")
    with note if format == "yolo" else nullcontext():
        pw.write_dataset([sample], target, format)
    assert pw.read_dataset(target)[0].ignore.tolist() == [False, True]
    if format == "yolo":
        assert len((target / "labels/a.txt").read_text().splitlines()) == 1


@pytest.mark.parametrize(("count", "held_out"), [(2, 1), (5, 1), (20, 4)])
@pytest.mark.parametrize("as_frames", [False, True])
def test_yolo_is_written_with_a_real_split(tmp_path, count, held_out, as_frames):
    names = [f"{number}.png" for number in range(count)]
    write(tmp_path, dict.fromkeys(names))
    pictures = [np.eye(50) if as_frames else tmp_path / name for name in names]
    samples = [pw.Sample(pictures[k], [BOX], name=name) for k, name in enumerate(names)]
    pw.write_dataset(samples, tmp_path / "set", "yolo")
    train, val, whole = (
        [sample.path.name for sample in pw.read_dataset(tmp_path / "set", split=split)]
        for split in ("train", "val", None)
    )
    assert len(val) == held_out
    assert sorted(train + val) == sorted(names)
    assert whole == names
    assert not as_frames or val == names[-held_out:]


def test_joined_coco_sets_get_distinct_ids_and_count_their_keypoints(tmp_path):
    files = {"l.json": coco(keypoints=[12, 8, 2, 0, 0, 0]), "a.png": None}
    joined = read(tmp_path / "one", files) + read(tmp_path / "two", files)
    pw.write_dataset(joined, tmp_path / "all.json", "coco")
    rows = json.loads((tmp_path / "all.json").read_text())["annotations"]
    assert [(row["image_id"], row["num_keypoints"]) for row in rows] == [(0, 1), (1, 1)]
