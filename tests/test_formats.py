"""YOLO, LabelMe, CVAT and CSV; the writers; `check`; and the limits."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import partwise as pw
from partwise.cli.main import main
from partwise.core import limits

BOX = [10, 5, 30, 25]


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (100, 50), "olive").save(path, "PNG")
        else:
            path.write_bytes(content.encode())
    return folder


def summary(dataset):
    return {
        sample.path.stem: (sample.labels.tolist(), sample.boxes.round(3).tolist())
        for sample in dataset
    }


@pytest.mark.parametrize("names", ["[no, Übung]", "\n  0: no\n  1: Übung"])
def test_ultralytics_layout(tmp_path, names):
    write(
        tmp_path,
        {
            "data.yaml": "path: /elsewhere/set\ntrain: ../train/images\nval: valid/images\nnames: "
            f"{names}\n",
            "train/labels/a.1.txt": "\ufeff0.0 0.2 0.3 0.2 0.4\r\n\r\n1 0.1 0.1 0.3 0.1 0.3 "
            "0.5\r\n",
            "train/labels/empty.txt": "",
            "valid/labels/v.txt": "1 0.2 0.3 0.2 0.4 0.93",
            **dict.fromkeys(
                [
                    "train/images/a.1.JPG",
                    "train/images/empty.png",
                    "train/images/none.png",
                    "valid/images/v.png",
                ]
            ),
        },
    )
    train = pw.read_dataset(tmp_path, split="train")
    assert summary(train) == {
        "a.1": (["no", "Übung"], [BOX, BOX]),
        "empty": ([], []),
        "none": ([], []),
    }
    assert train[0].masks[1].sum() == pytest.approx(200, abs=20)
    assert summary(pw.read_dataset(tmp_path / "data.yaml", split="val")) == {
        "v": (["Übung"], [BOX])
    }
    assert len(pw.read_dataset(tmp_path)) == 4


def test_darknet_layout_leaves_out_unfinished_pictures(tmp_path):
    files = {
        "obj.names": "cat\ndog\n",
        "obj/a.txt": "1 0.2 0.3 0.2 0.4",
        "obj/a.png": None,
        "obj/b.png": None,
    }
    with pytest.warns(pw.PartwiseWarning, match=r"b\.png: it has no label file"):
        assert summary(pw.read_dataset(write(tmp_path, files))) == {"a": (["dog"], [BOX])}
    write(
        tmp_path,
        {
            "obj.data": "names = data/obj.names\ntrain = data/train.txt",
            "train.txt": "data/obj/a.png\n",
        },
    )
    assert summary(pw.read_dataset(tmp_path, split="train")) == {"a": (["dog"], [BOX])}


def test_labelme_shapes(tmp_path):
    shapes = [
        {"label": "cat", "shape_type": "rectangle", "points": [[30, 25], [10, 5]], "group_id": 2},
        {"label": "eye", "shape_type": "point", "points": [[12, 8]], "group_id": 2},
        {"label": "dog", "points": [[10, 5], [15, 5], [15, 25]], "group_id": 1},
        {"label": "dog", "points": [[20, 5], [30, 5], [30, 25]], "group_id": 1},
        {"label": "ball", "shape_type": "circle", "points": [[20, 15], [30, 15]]},
    ]
    write(
        tmp_path,
        {"a.json": json.dumps({"imagePath": "C:\\old\\b.png", "shapes": shapes}), "a.png": None},
    )
    (sample,) = dataset = pw.read_dataset(tmp_path)
    assert summary(dataset) == {"a": (["cat", "dog", "ball"], [BOX] * 3)}
    assert sample.points[0].tolist() == [[12, 8]]
    np.testing.assert_allclose(sample.masks.sum(axis=(1, 2)), [0, 150, 314], atol=16)


def test_cvat_shapes_subsets_and_tracks(tmp_path):
    xml = """<annotations><image name="a.png" subset="Train" width="100" height="50">
      <box label="cat" xtl="10" ytl="5" xbr="30" ybr="25">
        <attribute name="difficult">true</attribute></box>
      <polygon label="dog" points="10,5;30,5;30,25"/>
      <mask label="cow" left="10" top="5" width="20" height="20" rle="3, 7, 390"/>
      </image><image name="b.png" subset="Test"/></annotations>"""
    track = """<annotations><track label="cat">
      <box frame="3" outside="0" xtl="10" ytl="5" xbr="30" ybr="25"/>
      </track></annotations>"""
    write(
        tmp_path,
        {
            "a.xml": xml,
            "t.xml": track,
            **dict.fromkeys(["images/a.png", "images/b.png", "images/frame_000003.PNG"]),
        },
    )
    (sample,) = dataset = pw.read_dataset(tmp_path / "a.xml", split="train")
    assert summary(dataset) == {"a": (["cat", "dog", "cow"], [BOX] * 3)}
    assert sample.ignore.tolist() == [True, False, False]
    assert np.argwhere(sample.masks[2]).tolist() == [[5, x] for x in range(13, 20)]
    assert summary(pw.read_dataset(tmp_path / "t.xml")) == {"frame_000003": (["cat"], [BOX])}


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,100,50,cat,10,5,30,25\n",
        "\ufeffMy labels\r\n\r\nLabel;File "
        "Name;X;Y;Width;Height\r\ncat;a.png;10,0;5;20;20\r\n;;;;;\r\n",
        "image\tx1\ty1\tx2\ty2\tname\n a.png \t10\t5\t30\t25\tcat",
        'ImageID,Source,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,x,/m/01,"0,1",0.3,0.1,0.5,0\n',
        "path,cx,cy,w,h,label\nC:\\old\\a.png,20,15,20,20,cat\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    write(
        tmp_path,
        {"labels.csv": text, "class-descriptions.csv": "/m/01,cat\n", "images/a.png": None},
    )
    for source in (tmp_path, tmp_path / "labels.csv"):
        assert summary(pw.read_dataset(source)) == {"a": (["cat"], [BOX])}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.csv", "a.png,10,5,30,25,cat", "no row has the titles"),
        (
            "l.csv",
            'file,xmin,ymin,xmax,ymax\n\na.png,1,5,"1,030",25',
            "line 3: xmax is 1,030, whose comma",
        ),
        ("l.csv", "file,xmin,ymin,xmax,ymax\na.png,10,5,5,30,25", "line 2 has 6 values"),
        ("a.txt", "0 0.2 0.3 0.2 0.4\n0 20 15 20 20", "line 2: 20 is no share"),
        ("a.txt", "0 0.2 0.3 0.2 0.4\n0.5 0.2 0.3 0.2 0.4", "line 2: 0.5 is no class"),
        (
            "l.xml",
            '<annotations>\n<image name="a.png">\n<box label="c"/></image></annotations>',
            "line 3: xtl is missing",
        ),
        ("l.json", "[" * 100_000, "limit of 500 levels"),
        ("l.xml", "<a>" * 600, "limit of 500 levels"),
        ("l.yaml", "names: " + "[" * 5000, "limit of 100 levels"),
        ("l.yaml", "a: &a [x, x]\nnames: [*a, *a]", "must be text"),
    ],
    ids=range(10),
)
def test_faults_are_named_with_their_line(tmp_path, name, text, message):
    with pytest.raises(pw.PartwiseError, match=message):
        pw.read_dataset(write(tmp_path, {name: text, "a.png": None}) / name)


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        ("l.json", limits.MAX_ANNOTATION_BYTES, pw.read_dataset),
        ("m.pw", limits.MAX_MODEL_BYTES, pw.load),
    ],
)
def test_files_over_a_limit_are_refused_unread(tmp_path, name, limit, read):
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, limit + 1)
    with pytest.raises(pw.PartwiseError, match=f"limit of {limit:,}"):
        read(tmp_path / name)


LABELS = st.sampled_from(
    ["cat", "Übung 猫", "=1+1", "'=x", "<b>x</b>", "../x", 'a,b;"c', "no", "007", "#1"]
)
CORNERS = st.tuples(st.floats(0, 45), st.floats(0, 20), st.floats(3, 50), st.floats(3, 25))


@pytest.mark.parametrize("format", ["coco", "csv", "voc", "yolo", "labelme"])
@settings(max_examples=12)
@given(
    st.lists(st.lists(st.tuples(LABELS, CORNERS), max_size=3), min_size=3, max_size=3).filter(any)
)
def test_every_writer_reads_back_the_same(tmp_path_factory, format, pictures):
    names = ["one/猫 1.png", "two/猫 1.png", "two/train.jpg"]
    folder = write(tmp_path_factory.mktemp("set"), dict.fromkeys(names))
    samples = [
        pw.Sample(
            folder / name,
            [[x, y, x + w, y + h] for _, (x, y, w, h) in objects],
            [label for label, _ in objects],
        )
        for name, objects in zip(names, pictures, strict=True)
    ]
    target = folder / "out" / {"coco": "labels.json", "csv": "labels.csv"}.get(format, "set")
    pw.write_dataset(samples, target, format)

    def contents(dataset):
        return sorted((sample.labels.tolist(), sample.boxes.tolist()) for sample in dataset)

    read = pw.read_dataset(target)
    assert all(sample.path.is_file() for sample in read)
    for (labels, boxes), (expected_labels, expected) in zip(
        contents(read), contents(samples), strict=True
    ):
        assert labels == expected_labels
        np.testing.assert_allclose(boxes, expected, atol=0.011)


def test_coco_keeps_masks_and_points_and_folders_are_never_replaced(tmp_path, two_flags):
    Image.fromarray(two_flags.image).save(tmp_path / "a.png")
    pw.write_dataset([replace(two_flags, image=tmp_path / "a.png")], tmp_path / "l.json", "coco")
    (sample,) = pw.read_dataset(tmp_path / "l.json")
    np.testing.assert_array_equal(sample.masks, two_flags.masks)
    np.testing.assert_allclose(sample.points, two_flags.points, atol=0.01)
    with pytest.raises(pw.PartwiseError, match="new or empty folder"):
        pw.write_dataset([sample], tmp_path, "voc")


@settings(max_examples=150)
@given(
    st.sampled_from(["coco", "csv", "voc", "yolo", "labelme"]),
    st.integers(0, 9999),
    st.sampled_from([*'0-.,"<>{[]} \n', "null", "1e999", ""]),
)
def test_a_damaged_file_is_read_or_refused_without_a_traceback(
    tmp_path_factory, format, place, text
):
    folder = tmp_path_factory.mktemp("set")
    target = folder / "out" / {"coco": "l.json", "csv": "l.csv"}.get(format, "set")
    pw.write_dataset(
        [pw.Sample(write(folder, {"a.png": None}) / "a.png", [BOX], "cat")], target, format
    )
    files = sorted(path for path in (folder / "out").rglob("*.*") if path.suffix != ".png")
    files = [path for path in files if path.stat().st_size]
    content = (path := files[place % len(files)]).read_text()
    path.write_text(
        content[: place % len(content)] + text + content[place % len(content) + 1 + place % 3 :]
    )
    assert main(["check", str(target), "--json"]) in (0, 1, 2)


def test_check_lists_every_problem(tmp_path, capsys):
    rows = [
        "a.png,cat,10,5,30,25",
        "a.png,Cat,10,5,30,25",
        "a.png,cat,9,9,9,9",
        "b.png,cat,x,5,30,25",
    ]
    rows += ["gone.png,cat,10,5,30,25", "b.png,cat,1,1,20,", "b.png,cat,10,5,50,25"]
    write(
        tmp_path,
        {
            "l.csv": "\n".join(["file,label,xmin,ymin,xmax,ymax", *rows]),
            "a.png": None,
            "b.png": None,
        },
    )
    assert main(["check", str(tmp_path / "l.csv"), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["objects"], found["labels"]) == (3, 4, {"Cat": 1, "cat": 3})
    expected = [
        "line 5: xmin is 'x'",
        "line 7: ymax is missing",
        "gone.png: no such",
        "line 4, for a.png",
        "spelling",
        "coincide",
    ]
    assert [part in problem for part, problem in zip(expected, found["problems"], strict=True)] == [
        True
    ] * 6
    assert found["sizes"]["cat"]["width"][::4] == [20, 40]
    assert found["training"]["dpm"]["seconds"] > found["training"]["hog"]["seconds"] > 0
    assert main(["check", str(tmp_path / "l.csv")]) == 1
    assert "6 problems" in capsys.readouterr().out
