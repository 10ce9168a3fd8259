"""The labels of `partwise label`, and the server's guards. The page has tests of its own."""

import errno
import http.client
import io
import json
import os
import threading
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from scenes import scenes, write_coco

import partwise as pw
from partwise.cli.main import main
from partwise.label.display import encode_for_browser
from partwise.label.edits import Delete, Finish, PictureLabels, Put, Reject
from partwise.label.label_file import LabelFile
from partwise.label.project import Project
from partwise.label.server import LabelServer
from partwise.label.session import Session
from partwise.label.suggestions import Hindsight, best_threshold, not_yet_judged, recent_tally
from partwise.methods.votes.head import VoteContent
from partwise.methods.votes.loss import loss_gradient
from partwise.methods.votes.targets import Objects, crop_targets
from partwise.methods.votes.working_scale import WorkingScale

BOX = (10.0, 20.0, 50.0, 70.0)


@pytest.fixture
def folder(tmp_path):
    write_coco(tmp_path, scenes(3), "theirs.json")
    return tmp_path / "images"


def opened(folder, start=None):
    return Project(folder, LabelFile(folder.parent / "labels.json", start))


def test_every_change_is_on_disk_and_only_finished_pictures_train(folder):
    project = opened(folder)
    project.edit(0, [Put("a", "flag", BOX), Reject((0, 0, 9, 9))])
    project.edit(1, [Put("b", "cross", BOX), Finish(True)])
    project.edit(2, [Finish(True)])
    again = opened(folder)
    assert again.labels(0).boxes.tolist() == [list(BOX)]
    assert again.labels(0).rejected == ((0, 0, 9, 9),)
    with pytest.warns(pw.PartwiseWarning, match="not yet marked as done"):
        dataset = pw.read_dataset(folder.parent / "labels.json")
    assert [sample.labels.tolist() for sample in dataset] == [["cross"], []]
    again.edit(0, [Put("a", "flag", (1, 1, 30, 30))])  # a tab that outlived the first server
    assert len(again.labels(0).marks) == 1


def test_undo_and_redo_are_saved(folder):
    project = opened(folder)
    project.edit(0, [Put("a", "flag", BOX)])
    project.edit(0, [Delete("a")])
    project.undo(0)
    assert list(opened(folder).labels(0).marks) == ["a"]
    project.redo(0)
    assert not opened(folder).labels(0).marks


def test_labels_of_another_tool_keep_their_masks_and_their_file(folder):
    theirs = folder.parent / "theirs.json"
    before, start = theirs.read_bytes(), pw.read_dataset(theirs)
    project = opened(folder, start)
    key = next(iter(project.labels(0).marks))
    project.edit(0, [Put(key, "renamed", BOX)])
    saved = pw.read_dataset(project.file.path)
    assert (saved[0].labels[0], saved[0].boxes[0].tolist()) == ("renamed", list(BOX))
    for ours, original in zip(saved, start, strict=True):
        np.testing.assert_array_equal(ours.masks, original.masks)
    assert theirs.read_bytes() == before


def test_a_turned_box_follows_its_move():
    corners = [[20, 0], [40, 20], [20, 40], [0, 20]]
    row = {"label": "a", "bbox": [0, 0, 40, 40], "corners": corners}
    labels = PictureLabels({"width": 99, "height": 99}, {"k": row})
    moved = labels.edited([Put("k", "a", (5, 7, 45, 47))]).marks["k"]
    np.testing.assert_allclose(moved["corners"], np.add(corners, [5, 7]))


@pytest.mark.parametrize("name", ["theirs.json", "notes.json"])
def test_no_other_file_is_written_over(folder, capsys, name):
    (folder.parent / "notes.json").write_text("not even JSON")
    before = (folder.parent / name).read_bytes()
    assert main(["label", str(folder), "-o", str(folder.parent / name), "--no-browser"]) == 2
    assert "--from" in capsys.readouterr().err
    assert (folder.parent / name).read_bytes() == before


def test_a_full_disk_loses_nothing(folder, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    project = opened(folder)
    project.edit(0, [Put("a", "flag", BOX)])
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        project.edit(0, [Put("b", "flag", BOX)])
    assert "No space" in project.save_error
    assert list(opened(folder).labels(0).marks) == ["a"]
    project.save()
    assert not project.save_error
    assert list(opened(folder).labels(0).marks) == ["a", "b"]


def test_a_second_server_cannot_write_over_the_first(folder):
    first, second = opened(folder), opened(folder)
    first.edit(0, [Put("a", "flag", BOX)])
    second.edit(1, [Put("b", "flag", BOX)])
    assert "another program" in second.save_error
    assert list(opened(folder).labels(0).marks) == ["a"]


def test_dots_are_read_back_and_do_not_mix_with_boxes(folder):
    project = opened(folder)
    project.edit(0, [Put("a", "cell", (30, 40, 30, 40), dot=True), Finish(True)])
    with pytest.raises(pw.PartwiseError, match="all boxes or all dots"):
        project.edit(1, [Put("b", "cell", BOX)])
    assert pw.read_dataset(project.file.path, dot_size=9)[0].dots.tolist() == [[30, 40]]


def test_dark_pictures_of_sixteen_bits_can_be_seen(tmp_path, rng):
    Image.fromarray(rng.integers(40, size=(30, 30), dtype=np.uint16)).save(tmp_path / "dark.png")
    shown = np.array(Image.open(io.BytesIO(encode_for_browser(tmp_path / "dark.png")[0])))
    assert np.ptp(shown) > 200


def test_what_was_marked_or_rejected_is_not_suggested():
    boxes = [BOX, (60, 20, 90, 70), (100, 20, 130, 70)]
    labels = PictureLabels({"width": 200, "height": 99}).edited(
        [Put("a", "x", BOX), Reject(boxes[1])]
    )
    left = not_yet_judged(pw.Detections(boxes, [0.9, 0.8, 0.7], ["x"] * 3), labels)
    assert left.boxes.tolist() == [list(boxes[2])]


def test_the_threshold_moves_to_where_corrections_are_fewest():
    boxes = np.add(BOX, np.outer(100 * np.arange(12), [1, 0, 1, 0]))
    found = pw.Detections(boxes, [0.9] * 4 + [0.45] * 8, ["x"] * 12)
    hindsights = [Hindsight.of(found, pw.Sample("a.png", boxes[:4], "x"), 0.35)]
    assert recent_tally(hindsights) == {"pictures": 1, "right": 4, "wrong": 8, "missed": 0}
    assert 0.45 < best_threshold(hindsights) < 0.6


def test_an_unmarked_object_is_no_background_but_a_rejected_one_is(rng):
    scale, content = WorkingScale(1, 20, 30, 60, 1, 96, 0.2), VoteContent(1)
    votes = np.full((12, 12, content.channels), -4, np.float32)
    votes[1, 10, 0] = votes[10, 10, 0] = 3

    def pulls(rejected):
        objects = Objects(
            np.array([BOX]), np.zeros(1, int), np.zeros(1, bool), None, None, rejected
        )
        targets = crop_targets(objects, np.eye(2, 3), scale, rng)
        gradient = loss_gradient(votes.reshape(144, -1), targets, 30, content)
        return (gradient.reshape(12, 12, -1)[[1, 10], 10, 0] > 0).tolist()

    assert pulls(None) == [True, True]
    assert pulls(np.array([[74.0, 74, 94, 94]])) == [False, True]


@pytest.fixture
def link(folder):
    session = Session(opened(folder), pw.HOGDetector(), folder.parent / "labels.pw")
    server = LabelServer(session)
    thread = threading.Thread(target=server.run)
    thread.start()
    yield urlsplit(server.link)
    server.stop()
    thread.join()
    session.assistant.close()


def request(link, path, body=None, **headers):
    connection = http.client.HTTPConnection(link.netloc)
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_the_server_needs_its_secret_its_host_and_its_origin(link):
    picture = f"{link.path}pictures/0"
    assert link.hostname == "127.0.0.1"
    assert request(link, picture)[0] == request(link, f"{picture}/image")[0] == 200
    assert request(link, picture, Origin=f"http://{link.netloc}")[0] == 200
    for path in ("/", "/pictures/0/image", "/wrong/app.js", "/%C3%A9/"):
        assert request(link, path)[0] == 403
    assert request(link, picture, Host="other.test")[0] == 403
    assert request(link, f"{picture}/undo", "", Origin="http://other.test")[0] == 403
    for path in ("../theirs.json", "pictures/3/image", "pictures/-1/image", "%2e%2e/server.py"):
        assert request(link, link.path + path)[0] in (400, 404)


@pytest.mark.parametrize(
    "body",
    ["{", '[{"kind": "put"}]', '[{"kind": "put", "key": "a", "label": " ", "box": [0, 0, 9, 9]}]'],
)
def test_a_bad_edit_gets_a_message(link, body):
    status, answer = request(link, f"{link.path}pictures/0/edit", body)
    assert status == 400
    assert json.loads(answer)["error"]
