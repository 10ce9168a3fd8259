import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scenes import finds_exactly, scenes, write_coco

import partwise as pw
from partwise.cli.demo import portraits
from partwise.cli.main import main
from partwise.cli.setting_parser import parse_settings


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, model, two_flags):
    """Run the command in a folder that holds a model and photos/a.png."""
    monkeypatch.chdir(tmp_path)
    model.save("flag.pw")
    (tmp_path / "photos").mkdir()
    Image.fromarray(two_flags.image).save("photos/a.png")

    def run(line, *more):
        capsys.readouterr()
        status = main([*line.split(), *map(str, more)])
        return status, *capsys.readouterr()

    return run


def test_train_detect_evaluate_and_pycocotools_agrees(run, tmp_path):
    labels = ("flag", "cross")
    write_coco(tmp_path, scenes(12, labels=labels), "train.json")
    write_coco(tmp_path, scenes(6, 1, labels), "test.json")
    status, _, err = run("train train.json -o Übung/猫.pw --set C=0.01")
    assert status == 0
    assert "--method dpm" in err
    assert (
        "Cross-validated on 6"
        in run("train test.json -o m.pw --method hog --label flag --validate")[1]
    )
    assert run("detect Übung/猫.pw test.json --threshold 0 -o found.json")[0] == 0
    figures = json.loads(run("evaluate Übung/猫.pw test.json --json")[1])
    truth = COCO("test.json")
    judge = COCOeval(truth, truth.loadRes("found.json"), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    assert [figures["ap"], figures["ap50"]] == pytest.approx(judge.stats[:2], abs=2e-3)
    assert figures["ap50"] > 0.9
    assert run("detect Übung/猫.pw test.json")[2].endswith("Found 6 cross, 6 flag in 6 pictures.\n")


def test_rows_and_drawings(run, tmp_path, two_flags):
    (tmp_path / "photos/deep").mkdir()
    for name in ("a.bmp", "deep/a.png"):
        Image.fromarray(two_flags.image).save(tmp_path / "photos" / name)
    (tmp_path / "photos/Thumbs.db").touch()
    for _ in range(2):  # the second run does not search the first one's drawings
        status, out, _ = run("detect flag.pw photos --draw photos/out --heat-map photos/out")
        rows = json.loads(out)
        assert (status, len(rows)) == (0, 6)
    assert list(rows[0]) == ["file_name", "label", "score", "bbox"]
    assert min(row["bbox"] for row in rows) == pytest.approx([20, 30, 44, 56], abs=4)
    drawn = {
        str(path.relative_to(tmp_path / "photos/out"))
        for path in tmp_path.glob("photos/out/**/*.png")
    }
    assert drawn == {
        "a.png",
        "a-2.png",
        "deep/a.png",
        "a-heat.png",
        "a-heat-2.png",
        "deep/a-heat.png",
    }
    changed = (np.array(Image.open("photos/out/a.png")) != two_flags.image).any(axis=2)
    assert changed[60, 15:25].any()
    assert not changed[145:, 80:].any()  # the legend lies to the left


def test_negative_angles(run):
    rows = json.loads(run("detect flag.pw photos --angles -20 20 --draw out")[1])
    assert [abs(row["angle"]) < 6 for row in rows] == [True, True]


def test_bad_pictures_in_a_batch_are_named_and_the_rest_is_saved(run, tmp_path):
    (tmp_path / "photos/cut.png").write_bytes((tmp_path / "photos/a.png").read_bytes()[:900])
    status, _, err = run("detect flag.pw photos gone.jpg lost -o found.json --draw out")
    assert status == 1
    assert "cut.png: cannot be read" in err
    assert "gone.jpg: no such picture" in err
    assert run("detect flag.pw gone.jpg -o found.json")[0] == 1
    assert len(json.loads((tmp_path / "found.json").read_text())) == 2


def test_a_picture_outside_the_region_is_named_and_the_rest_is_saved(run, two_flags):
    Image.fromarray(two_flags.image[:40, :40]).save("photos/0.png")
    status, out, err = run("detect flag.pw photos --region 100 40 200 160")
    assert (status, len(json.loads(out))) == (1, 1)
    assert "0.png: the region" in err


@pytest.mark.parametrize("line", ["detect flag.pw", "propose"])
@pytest.mark.parametrize("name", ["found.json", "found.jsonl"])
def test_results_replace_earlier_results(run, tmp_path, line, name):
    for count in (2, 1):
        assert run(f"{line} photos -o {name} --max-detections {count}")[:2] == (0, "")
        assert (tmp_path / name).read_text().count("bbox") == count


def test_resuming_knows_a_folder_by_any_name(run, tmp_path):
    assert run("detect flag.pw photos -o found.jsonl")[0] == 0
    assert "in 1 picture," in run("detect flag.pw -o found.jsonl --resume", tmp_path / "photos")[2]
    (tmp_path / "photos").rename("others")
    assert "none of these" in run("detect flag.pw others -o found.jsonl --resume")[2]
    assert (tmp_path / "found.jsonl").read_text().count("\n") == 1


def test_labelled_pictures_are_no_negatives(run, tmp_path):
    write_coco(tmp_path, scenes(2))
    status, _, err = run("train labels.json --negatives images -o new.pw")
    assert (status, "has labelled ones" in err) == (2, True)


@pytest.mark.parametrize("format", ["json", "coco", "csv", "voc", "yolo", "labelme"])
@pytest.mark.parametrize("name", [" lead.png", "back\\slash.png"])
def test_odd_file_names_read_back(run, tmp_path, format, name):
    (tmp_path / "photos/a.png").rename(tmp_path / "photos" / name)
    output = {"json": "l.json", "coco": "l.json", "csv": "l.csv"}.get(format, "set")
    assert run(f"detect flag.pw photos -o {output} --format {format}")[0] == 0
    (sample,) = pw.read_dataset(output)
    assert (sample.path.is_file(), len(sample.boxes)) == (True, 2)


def test_training_goes_on_without_bad_pictures(run, tmp_path, training_set, two_flags):
    write_coco(tmp_path, training_set)
    (tmp_path / "images/labels-0.png").unlink()
    (tmp_path / "images/labels-1.png").write_bytes(
        (tmp_path / "images/labels-1.png").read_bytes()[:900]
    )
    status, _, err = run("train labels.json -o new.pw --method hog")
    assert status == 1
    assert [err.count(f"labels-{k}.png") for k in range(3)] == [1, 1, 0]
    assert finds_exactly(pw.load("new.pw").detect(two_flags.image), two_flags.boxes)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detect gone.pw photos", "no such model"),
        ("detect photos/a.png photos", "not a partwise model"),
        ("detect flag.pw photos --draw photos", "could replace the pictures"),
        ("detect flag.pw photos --draw flag.pw", "a folder is needed"),
        ("detect flag.pw photos -o flag.pw", "would replace an input"),
        ("detect flag.pw photos -o photos/a.png", "would replace an input"),
        ("detect flag.pw photos -o flag.pw/x.json", "cannot be written"),
        ("detect face photos -o flag.pw", "no earlier output of this kind"),
        ("index photos -o flag.pw", "no earlier output of this kind"),
        ("detect flag.pw photos -o x.csv --counts x.csv", "two files"),
        ("detect flag.pw photos -o set --format voc --draw set/drawn", "to themselves"),
        ("detect flag.pw photos --images photos", "annotation file"),
        ("detect photos photos", "a folder, not a model"),
        ("train photos/a.png --motion -o new.pw", "--motion needs a video"),
        ("train photos --motion --split train -o new.pw", "takes no --split"),
        ("train photos -o new.pw --method gist --no-mirror", "for detectors"),
        ("train photos -o new.pw --mirror --set mirror=false", "given twice"),
        ("index photos/a.png -o new.pwi", "this is a file"),
        ("compare photos --include-training", "needs TEST"),
        ("detect flag.pw phtos", "no such file or folder"),
        ("detect flag.pw photos --region 100 100 50 300", "not its size"),
        (
            "detect flag.pw photos --min-size 9 --max-size 5",
            "--min-size (9.0) is larger than --max",
        ),
        ("detect flag.pw photos --threshold 50", "0..1"),
        ("detect flag.pw photos --threshold high", "--threshold"),
        ("train photos -o new.pw", "--negatives"),
        ("train photos -o new.pw --method magic", "no method 'magic'"),
        ("train photos", "--output"),
        ("train photos -o new.pw --method hog --set parts=3", "no setting 'parts'"),
        ("train photos -o new.pw --set parts=many", "--set parts=many: parts is 'many'"),
        ("train photos -o new.pw --set stages=outline,polish", "'polish'"),
        ("train photos -o new.pw --colour", "No such option: --colour"),
        ("train photos -o new.pw --part head=0,0,1", "like head="),
        ("train photos -o new.pw --part head=0,0,1,30", "shares of the object's box"),
        ("detect flag.pw photos --exact", "for dpm"),
        ("train gone.json -o new.pw", "no such file"),
        ("evaluate flag.pw photos", "The model finds flag"),
        ("explain flag.pw -o figure.doc", "png"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, tmp_path, line, message):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    status, out, err = run(line)
    assert (status, out, err.count("error: ")) == (2, "", 1)
    assert message in err.splitlines()[-1]
    assert files() == before


def test_a_folder_with_splits_trains_and_tests_on_different_ones(run, tmp_path):
    write_coco(tmp_path / "set", scenes(8), "train.json")
    write_coco(tmp_path / "set", scenes(3, 1), "test.json")
    assert "Read 8 pictures" in run("train set -o new.pw --method hog")[2]
    assert "Scored on 3 pictures" in run("evaluate new.pw set")[1]


def test_labels_stay_text(run, tmp_path, training_set):
    label = "../[/b]$a^$<b>"
    write_coco(tmp_path, [replace(sample, labels=label) for sample in training_set])
    assert run("train labels.json -o new.pw --method hog")[0] == 0
    assert label in run("evaluate new.pw labels.json --include-training")[1]
    assert json.loads(run("detect new.pw photos --draw out")[1])[0]["label"] == label
    assert (
        run("explain new.pw -o filters.png")[0]
        == run("explain new.pw photos/a.png -o seen.png")[0]
        == 0
    )
    assert all(
        np.array(Image.open(name).convert("L")).std() > 20 for name in ("filters.png", "seen.png")
    )


def test_demo_finds_both_faces(run, tmp_path):
    status, _, err = run("demo")
    assert (status, "Found 2 faces" in err) == (0, True)
    found = pw.load("partwise-demo/face.pw").detect(portraits(), min_size=60)
    assert finds_exactly(found, [[175, 70, 275, 170], [670, 120, 870, 320]], 0.5)
    assert Image.open("partwise-demo/found.jpg").size == (1024, 512)


def test_detect_loads_no_slow_library(run):
    code = "import sys; from partwise.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    line = [
        sys.executable,
        "-c",
        code,
        "detect",
        "flag.pw",
        "photos",
        "-o",
        "found.json",
        "--draw",
        "out",
    ]
    modules = set(subprocess.run(line, capture_output=True, text=True, check=True).stdout.split())
    assert "numba" in modules
    assert not modules & {"sklearn", "skimage", "matplotlib", "pycocotools", "cv2"}


def test_repeated_notes_are_grouped_and_every_skipped_picture_is_named(run, tmp_path):
    write_coco(tmp_path, scenes(8, seed=1))
    labels = json.loads((tmp_path / "labels.json").read_text())
    first = labels["annotations"][0]
    labels["annotations"] += [first | {"id": 100 + k, "bbox": [k, 0, 0, 0]} for k in range(50)]
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    for k in range(3, 8):
        (tmp_path / f"images/labels-{k}.png").write_bytes(b"no picture")
    status, _, err = run("evaluate flag.pw labels.json")
    assert (status, err.count("note: "), "And 46 more like it" in err) == (1, 4, True)
    assert all(f"labels-{k}.png" in err for k in range(3, 8))


def test_a_file_that_ends_early_is_no_interruption(run, monkeypatch):
    def cut_short(*_, **__):
        raise EOFError("Ran out of input")

    monkeypatch.setattr(pw.HOGDetector, "detect", cut_short)
    status, _, err = run("detect flag.pw photos")
    assert (status, "Ran out of input" in err) == (2, True)


def test_match_reports_all_unless_a_limit_is_set(run, rng):
    tile = np.kron(rng.integers(0, 256, (6, 6), np.uint8), np.ones((4, 4), np.uint8))
    Image.fromarray(tile).save("tile.png")
    Image.fromarray(np.tile(np.pad(tile, 6), (10, 11))).save("tray.png")
    line = "match tile.png tray.png --method correlation --scales 1 1"
    counts = [len(json.loads(run(line + more)[1])) for more in ("", " --max-detections 7")]
    assert counts == [110, 7]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stages=outline,landmarks", ("outline", "landmarks")),
        ("stages=outline", ("outline",)),
        ('stages=["outline"]', ("outline",)),
        ("stages=[]", ()),
        ("parts=6", 6),
        ("C=1e-2", 0.01),
        ("mirror=False", False),
        ("mirror=null", None),
        ("features=hog31", "hog31"),
    ],
)
def test_a_setting_gets_its_declared_type(text, expected):
    (value,) = parse_settings(pw.DeformablePartModel, {}, [text]).values()
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_loads_no_numpy(arguments):
    program = f"import sys; from partwise.cli.main import main; main({arguments}); "
    program += "sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
