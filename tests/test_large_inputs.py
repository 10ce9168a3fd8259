"""Video, stacks, many channels, regions, large pictures, resuming, and a cluster."""

import csv
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import finds_exactly, same, scene, scenes, write_coco

import partwise as pw
from partwise.cli.main import main
from partwise.detect import base
from partwise.imaging import octaves
from partwise.io.frames import writing_video
from partwise.methods.ism import tiles
from partwise.search import voting
from partwise.training.pieces import affordable

MOVING = [scene(5, [[20 + 25 * step, 40, 66 + 25 * step, 98]]) for step in range(4)]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    model.save("flag.pw")
    Path("photos").mkdir()
    for number, sample in enumerate(MOVING):
        Image.fromarray(sample.image).save(f"photos/{number}.png")

    def run(line):
        capsys.readouterr()
        return main(line.split()), *capsys.readouterr()

    return run


def test_video_in_and_annotated_video_out(run):
    with writing_video(Path("clip.mp4")) as add:
        for number, sample in enumerate(MOVING):
            add(Image.fromarray(sample.image), number / 10)
    status, out, _ = run("detect flag.pw clip.mp4 --draw out --counts counts.csv")
    rows = json.loads(out)
    assert (status, [(row["frame"], row["time"]) for row in rows]) == (
        0,
        [(k, k / 10) for k in range(4)],
    )
    np.testing.assert_allclose([row["bbox"][0] for row in rows], [20, 45, 70, 95], atol=4)
    assert [
        row["count"] for row in csv.DictReader(Path("counts.csv").read_text().splitlines())
    ] == ["1"] * 4
    drawn = list(pw.read_frames("out/clip.mp4"))
    assert [frame.place["time"] for frame in drawn] == [0, 0.1, 0.2, 0.3]
    assert np.abs(drawn[0].sample.image.astype(int) - MOVING[0].image).max() > 100
    Path("cut.mp4").write_bytes(Path("clip.mp4").read_bytes()[:900])
    status, out, err = run("detect flag.pw cut.mp4 photos/0.png")
    assert (status, len(json.loads(out)), "cut.mp4" in err) == (1, 1, True)


@pytest.mark.parametrize("appended", [False, True])
def test_a_stack_is_read_page_by_page(run, appended):
    pages = np.array([sample.image.mean(axis=2) * 16 for sample in MOVING], np.uint16)
    for part in pages if appended else [pages]:
        tifffile.imwrite("stack.tif", part, photometric="minisblack", append=appended)
    assert run("detect flag.pw stack.tif -o labels --format yolo")[0] == 0
    assert [row["page"] for row in json.loads(run("detect flag.pw stack.tif")[1])] == [0, 1, 2, 3]
    for read, expected in zip(pw.read_dataset("labels"), MOVING, strict=True):
        np.testing.assert_allclose(read.boxes, expected.boxes, atol=5)


@pytest.mark.parametrize(
    "save",
    [
        lambda path, planes: tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "CYX"}),
        lambda path, planes: tifffile.imwrite(
            path, planes, photometric="minisblack", planarconfig="separate"
        ),
        lambda path, planes: tifffile.imwrite(
            path, planes.transpose(1, 2, 0), photometric="minisblack", planarconfig="contig"
        ),
    ],
)
@pytest.mark.parametrize("channels", [4, 6])
def test_every_channel_of_a_tiff_is_read(save, channels, tmp_path, rng):
    planes = rng.integers(256, size=(channels, 20, 30), dtype=np.uint8)
    save(tmp_path / "a.tif", planes)
    np.testing.assert_array_equal(pw.as_image(tmp_path / "a.tif"), planes)
    assert len(list(pw.read_frames(tmp_path / "a.tif"))) == 1


def test_classes_that_differ_only_in_the_fifth_and_sixth_channel():
    def stained(sample):
        stains = 200 * sample.masks.transpose(1, 2, 0)
        noise = np.random.default_rng(0).integers(40, size=(160, 200, 6))
        order = slice(None, None, -1 if sample.boxes[0, 0] % 2 else 1)
        noise[..., 4:] += stains[..., order]
        return replace(sample, image=noise.astype(np.uint8), labels=["fifth", "sixth"][order])

    model = pw.HOGDetector().fit(map(stained, scenes(10)))
    assert pw.evaluate_detector(model, map(stained, scenes(5, seed=1))).mean.ap50 > 0.95
    with pytest.raises(pw.PartwiseError, match="6 channels, but this one has 3"):
        model.detect(MOVING[0].image)
    with pytest.warns(pw.PartwiseWarning, match="6 channels"):
        found = list(model.detect_all([MOVING[0], stained(scenes(1)[0])]))
    assert (found[0], len(found[1])) == (None, 2)
    with pytest.raises(pw.PartwiseError, match=r"odd\.png: it has 3 channels"):
        pw.HOGDetector().fit([*map(stained, scenes(3)), replace(MOVING[0], name="odd.png")])


def test_a_colour_model_takes_the_first_three_channels(training_set, two_flags, rng):
    model = pw.HOGDetector(features="colour-hog").fit(training_set[:5])
    more = np.dstack([two_flags.image, rng.integers(256, size=(160, 200), dtype=np.uint8)])
    assert same(model.detect(more.view(pw.Channels)), model.detect(two_flags))


@pytest.mark.parametrize("one", ["a.png", np.zeros((30, 40)), np.zeros((30, 40, 3))])
def test_one_picture_is_no_batch(model, one):
    for work in (model.detect_all, pw.GIST().fit_transform):
        with pytest.raises(pw.PartwiseError, match="in a list"):
            list(work(one))


def test_a_region_limits_the_search_and_keeps_the_pictures_coordinates(trained, two_flags):
    model = trained("dpm")
    whole, found = (
        model.detect(two_flags.image),
        model.detect(two_flags.image, region=(96, 32, 900, 900)),
    )
    assert finds_exactly(found, two_flags.boxes[1:], 0.8)
    twin = whole[whole.boxes[:, 0] > 100]
    np.testing.assert_allclose(found.parts, twin.parts, atol=9)
    assert (found.masks & twin.masks).sum() > 0.85 * twin.masks.sum()
    assert not model.heat_map(two_flags.image, region=(96, 32, 200, 160))[:, :96].any()
    with pytest.raises(pw.PartwiseError, match="holds nothing"):
        model.detect(two_flags.image, region=(300, 0, 400, 50))


@pytest.mark.parametrize("method", ["hog", "dpm", "cascade"])
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_a_picture_that_stays_as_stored_gives_the_same(
    trained, two_flags, monkeypatch, method, depth
):
    image = two_flags.image.astype(depth) * (np.iinfo(depth).max // 255)
    whole = trained(method).detect(image, threshold=0.01, angles=(0, 10))
    monkeypatch.setattr(octaves, "_EAGER_PIXELS", 0)
    assert same(trained(method).detect(image, threshold=0.01, angles=(0, 10)), whole, 1e-3)


def test_voting_in_tiles_finds_what_one_piece_does(trained, monkeypatch):
    boxes = [[20, 30, 64, 86], [178, 170, 222, 226], [330, 40, 374, 96], [250, 190, 382, 358]]
    sample = scene(5, boxes, size=(420, 380))
    whole = trained("ism").detect(sample.image)[:4]
    monkeypatch.setattr(tiles, "WHOLE_PIXELS", 60_000)
    monkeypatch.setattr(tiles, "TILE_SIDE", 5)
    assert finds_exactly(whole, boxes)
    assert finds_exactly(trained("ism").detect(sample.image)[:4], whole.boxes, 0.8)


def test_ism_takes_tiles_before_it_runs_out_of_voting_bins(trained, monkeypatch):
    model = trained("ism")
    sample = scene(5, [[20, 30, 64, 86]], size=(420, 380))
    monkeypatch.setattr(voting, "MAX_BINS", 400_000)
    monkeypatch.setattr(tiles, "TILE_SIDE", 5)
    with pytest.raises(pw.PartwiseError, match="voting bins"):
        model.detect(sample.image, min_size=20)
    monkeypatch.setattr(tiles, "WHOLE_ROOM", 100)
    assert finds_exactly(model.detect(sample.image, min_size=20)[:1], sample.boxes)


@pytest.mark.parametrize("format", ["json", "jsonl", "coco", "csv", "voc", "yolo", "labelme"])
def test_detections_read_back_as_labels(run, model, format):
    output = {"coco": "out/l.json", "json": "l.json", "jsonl": "l.jsonl", "csv": "out/l.csv"}.get(
        format, "out"
    )
    assert run(f"detect flag.pw photos -o {output} --format {format}")[0] == 0
    for read, sample in zip(pw.read_dataset(output), MOVING, strict=True):
        np.testing.assert_allclose(read.boxes, model.detect(sample.image).boxes, atol=0.02)
        np.testing.assert_array_equal(np.array(Image.open(read.path)), sample.image)


@pytest.mark.parametrize("earlier", [False, True])
def test_an_interrupted_batch_is_resumed(run, monkeypatch, earlier):
    assert run("detect flag.pw photos -o whole.jsonl --counts whole.csv")[0] == 0
    if earlier:
        assert run("detect flag.pw photos -o found.jsonl --max-detections 1")[0] == 0
        earlier = Path("found.jsonl").read_text()
    detect, seen = base.Detector.detect, []

    def interrupted(self, image, **options):
        seen.append(image.name)
        if seen == ["0.png", "1.png", "2.png"]:
            raise KeyboardInterrupt
        return detect(self, image, **options)

    monkeypatch.setattr(base.Detector, "detect", interrupted)
    assert run("detect flag.pw photos -o found.jsonl --jobs 1")[0] == 130
    assert not earlier or Path("found.jsonl").read_text() == earlier
    with Path("found.jsonl.part" if earlier else "found.jsonl").open("a") as file:
        file.write('{"file_name": "photos/2.p')
    assert (
        "other options" in run("detect flag.pw photos -o found.jsonl --resume --threshold 0.1")[2]
    )
    assert run("detect flag.pw photos -o found.jsonl --resume --jobs 1 --counts found.csv")[0] == 0
    assert seen[3:] == ["2.png", "3.png"]
    for ending in ("jsonl", "csv"):
        assert Path(f"found.{ending}").read_bytes() == Path(f"whole.{ending}").read_bytes()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two worker processes on loopback, in a working folder of their own."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as local,
        Client(local, set_as_default=False) as client,
    ):
        line = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
        line += ["--nthreads", "1", "--host", "127.0.0.1", "--no-nanny", "--no-dashboard"]
        folder = tmp_path_factory.mktemp("workers")
        workers = [subprocess.Popen(line, cwd=folder, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=60)
            yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.parametrize("method", ["dpm", "cascade", "subwindow"])
def test_mining_on_a_cluster_gives_the_same_model(cluster, run, tmp_path, method):
    client, _ = cluster
    write_coco(tmp_path, scenes(4))
    method += " --set side=14" * (method == "cascade")
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert (
        run(
            f"train labels.json --method {method} -o there.pw --scheduler "
            f"{client.scheduler.address}"
        )[0]
        == 0
    )
    assert run(f"train labels.json --method {method} -o here.pw")[0] == 0
    assert Path("there.pw").read_bytes() == Path("here.pw").read_bytes()
    assert (
        sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        > sum(before.values()) + 8
    )


def test_encoding_and_classifying_on_a_cluster_give_the_same(cluster, training_set):
    images, labels = [sample.image for sample in training_set[:6]], [0, 1] * 3
    here, there = (
        pw.ImageClassifier.named("bow")
        .set_params(encoder__words=20)
        .fit(images, labels, client=client)
        for client in (None, cluster[0])
    )
    np.testing.assert_array_equal(
        there.encoder_.transform(images, client=cluster[0]), here.encoder_.transform(images)
    )
    np.testing.assert_array_equal(
        list(there.classify_all(images, client=cluster[0])), here.predict_proba(images)
    )


def test_detection_on_a_cluster_survives_the_end_of_a_worker(cluster, run, model):
    client, workers = cluster
    line = "detect flag.pw photos gone.png"
    assert run(f"{line} --scheduler {client.scheduler.address}")[:2] == run(line)[:2]
    paths = [f"photos/{number % 4}.png" for number in range(40)]
    for number, found in enumerate(model.detect_all(paths, client=client)):
        if number == 5:
            workers[0].kill()
        assert same(found, model.detect(paths[number]))
    deadline = time.monotonic() + 20
    while len(client.nthreads()) > 1 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (number, len(client.nthreads())) == (39, 1)


def test_only_affordable_pictures_are_searched_but_every_class_is():
    picture = np.zeros((100, 100), np.uint8)
    common = pw.Sample(picture, [[0, 0, 9, 9]] * 12, "common")
    samples = [common] * 5 + [pw.Sample(picture, [[0, 0, 9, 9]], "rare")]
    assert affordable(samples, range(6), small=10, room=150) == [0, 1, 5]
