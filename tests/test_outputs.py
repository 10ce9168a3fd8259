"""A command replaces only what partwise itself wrote."""

import os
import shutil
from pathlib import Path

import pytest
import tifffile
from PIL import Image

import partwise as pw
from partwise.cli.main import main

LINES = {
    "detect flag.pw photos -o out/a.txt": "out/a.txt",
    "detect flag.pw photos -o out/a.json --format coco": "out/a.json",
    "detect flag.pw photos -o out/a.jsonl": "out/a.jsonl",
    "detect flag.pw photos --counts out/a.csv": "out/a.csv",
    "detect flag.pw photos --draw out": "out/b.png",
    "detect flag.pw photos --heat-map out": "out/b-heat.png",
    "detect flag.pw stack.tif --draw out": "out/stack-000001.png",
    "detect flag.pw photos -o out --format voc": "out/Annotations/b.xml",
    "detect flag.pw photos -o photos/out --format labelme": "photos/out/b.json",
    "match photos/a.png photos/b.png --method correlation --draw out": "out/b.png",
    "explain flag.pw -o out/a.png": "out/a.png",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, model, two_flags):
    monkeypatch.chdir(tmp_path)
    model.save("flag.pw")
    Path("photos").mkdir()
    for name in "ab":
        Image.fromarray(two_flags.image).save(f"photos/{name}.png")
    tifffile.imwrite("stack.tif", [two_flags.image] * 2, photometric="rgb")


def run(line):
    return main(line.split())


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def is_refused(line):
    before = files()
    return run(line) == 2 and files() == before


@pytest.mark.parametrize(("line", "name"), LINES.items())
def test_a_users_file_is_refused_before_anything_is_written(line, name):
    Path(name).parent.mkdir(parents=True)
    Path(name).write_text('{"file_name": "mine"}')
    assert is_refused(line)


@pytest.mark.parametrize(("line", "name"), LINES.items())
def test_a_command_runs_twice_but_keeps_an_edited_output(line, name):
    assert run(line) == 0
    first = files()
    assert (run(line), files()) == (0, first)
    Path(name).write_bytes(first[Path(name)].replace(b"a", b"e", 1) + b"\n")
    assert is_refused(line)


def test_links_count_as_what_they_lead_to():
    Path("mine.txt").write_text("labels")
    Path("soft.json").symlink_to("mine.txt")
    assert is_refused("detect flag.pw photos -o soft.json")
    assert run("detect flag.pw photos --draw out") == 0
    os.link("out/a.png", "a.png")
    assert is_refused("detect flag.pw a.png --draw out")
    for name in ("new.json", "new.jsonl"):
        Path(name).symlink_to(f"out/{name}")
        assert [run(f"detect flag.pw photos -o {name}") for _ in range(2)] == [0, 0]
        assert Path(name).is_symlink()


def test_empty_files_and_devices_are_written():
    Path("empty.json").touch()
    assert run(f"detect flag.pw photos -o empty.json --counts {os.devnull}") == 0
    assert "bbox" in Path("empty.json").read_text()


def test_a_model_is_trained_over_but_no_lookalike():
    assert run("detect flag.pw photos -o set/labels.json --format coco --region 0 0 200 160") == 0
    line = "train set/labels.json --method gist -o"
    Path("other.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    assert is_refused(f"{line} other.safetensors")
    assert is_refused("evaluate flag.pw set --report set/labels.json")
    before = Path("flag.pw").read_bytes()
    assert run("train set/labels.json --method hog -o flag.pw") == 0
    assert Path("flag.pw").read_bytes() != before


@pytest.mark.parametrize("output", ["found.jsonl", "set --format labelme"])
def test_a_command_runs_again_after_an_interruption(monkeypatch, output):
    line = f"detect flag.pw photos --jobs 1 --draw out -o {output}"
    detect = pw.HOGDetector.detect

    def interrupted(self, image, **options):
        if image.name == "b.png":
            raise KeyboardInterrupt
        return detect(self, image, **options)

    for _ in range(2):  # with nothing to replace, and then with a finished run
        with monkeypatch.context() as patch:
            patch.setattr(pw.HOGDetector, "detect", interrupted)
            assert run(line) == 130
        assert run(line) == 0


def test_json_lines_are_known_wherever_they_were_cut():
    assert run("detect flag.pw photos -o found.jsonl") == 0
    whole = Path("found.jsonl").read_bytes()
    for length in (5, whole.index(b"\n"), whole.index(b"\n") + 1, len(whole) - 9):
        for more in ("", "--resume"):
            Path("found.jsonl").write_bytes(whole[:length])
            assert run(f"detect flag.pw photos -o found.jsonl {more}") == 0
            assert Path("found.jsonl").read_bytes() == whole


@pytest.mark.parametrize("name", ["found.jsonl", "found.jsonl.part"])
@pytest.mark.parametrize("more", ["", "--resume"])
def test_json_lines_keep_a_users_file_and_draft(name, more):
    Path(name).write_text('{"file_name": "mine"}')
    assert is_refused(f"detect flag.pw photos -o found.jsonl {more}")


def test_a_folder_of_labels_keeps_nothing_stale_and_loses_no_emptied_label():
    assert run("detect flag.pw photos -o set --format labelme") == 0
    assert run("detect flag.pw photos/a.png -o set --format labelme") == 0
    assert len(pw.read_dataset("set")) == 1
    Path("set/a.json").write_text("")
    assert is_refused("detect flag.pw photos -o set --format labelme")


def test_a_users_picture_in_an_output_folder_is_still_searched(capsys):
    Path("photos/out").mkdir()
    shutil.copy("photos/a.png", "photos/out/mine.png")
    for _ in range(2):
        assert run("detect flag.pw photos --draw photos/out") == 0
        assert "in 3 pictures" in capsys.readouterr().err
