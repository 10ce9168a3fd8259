"""What holds for every detector."""

import functools
import io
import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scenes import background, finds_exactly, lessons, quick, same, scene, scenes

import partwise as pw
from partwise.core.methods import DETECTORS


@pytest.fixture(scope="module", params=list(DETECTORS))
def method(request):
    return request.param


@pytest.fixture
def build(method):
    return functools.partial(quick, method)


@pytest.fixture
def model(method, trained):
    return trained(method)


@pytest.fixture
def boxes(method):
    if method == "constellation":
        pytest.skip("it learns one class, without boxes")


def leads_with(model, sample, least_iou=0.5):
    return finds_exactly(
        model.detect(sample.image, threshold=0)[: len(sample.boxes)], sample.boxes, least_iou
    )


def test_finds_unseen_objects_at_its_own_threshold(model, boxes):
    mean = pw.evaluate_detector(model, scenes(8, seed=1)).mean
    assert mean.ap50 > 0.9
    assert mean.f1 > 0.85


def test_several_classes_with_awkward_labels_and_boxes(build, boxes):
    samples = list(scenes(10, labels=("flag", "cross")))
    samples = [replace(sample, labels=np.char.add("$a^$ <b>", sample.labels)) for sample in samples]
    samples[0] = replace(samples[0], ignore=[True, False])
    speck = pw.Sample(samples[0].image[:30, :30], [[5, 5, 6, 9]], "$a^$ <b>flag", name="speck.png")
    with pytest.warns(pw.PartwiseWarning, match="speck.png: box 1 is 1x4 px"):
        model = build().fit([*samples, speck])
    sample = scene(5, [[20, 30, 64, 86], [120, 60, 164, 116]], ["flag", "cross"])
    found = model.detect(sample.image, threshold=0)[:2]
    assert finds_exactly(found, sample.boxes, 0.5)
    assert [label[8:] for label in found.labels[np.argsort(found.boxes[:, 0])]] == ["flag", "cross"]
    assert np.std(Image.open(io.BytesIO(pw.explain(model)._repr_png_())).convert("L")) > 10


def test_mirror_images_count(model):
    assert leads_with(model, scene(5, [[60, 40, 106, 98]], mirrored=True))


def test_threshold_and_limit_only_cut_the_ranked_list(model, two_flags):
    ranked = model.detect(two_flags.image, threshold=0)
    assert len(ranked) >= 2
    assert (np.diff(ranked.scores) <= 0).all()
    assert 0 <= ranked.scores[-1] <= ranked.scores[0] <= 1
    assert (ranked.boxes >= 0).all()
    assert (ranked.boxes <= [200, 160, 200, 160]).all()
    assert same(model.detect(two_flags.image), ranked[ranked.scores >= model.threshold_], 1e-9)
    assert same(model.detect(two_flags.image, threshold=0, max_detections=1), ranked[:1], 1e-9)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500, 3), (9, 9, 1), (200, 200, 3)])
def test_tiny_and_flat_pictures_hold_nothing(model, shape, rng):
    assert len(model.detect(np.full(shape, 128, np.uint8), threshold=0)) == 0
    assert len(model.detect(rng.integers(126, 130, shape, np.uint8))) == 0
    assert np.isfinite(model.heat_map(np.zeros(shape))).all()


def test_the_heat_map_is_hottest_on_an_object(model):
    heat = model.heat_map(scene(5, [[60, 40, 106, 98]]).image)
    assert heat.shape == (160, 200)
    assert heat[40:98, 60:106].max() == heat.max() > 0.3


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels / 255,
        lambda pixels: pixels.astype(np.uint16) * 16,
        lambda pixels: np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)]),
        lambda pixels: np.broadcast_to(pixels[::-1].copy()[::-1], pixels.shape),
    ],
)
def test_how_pixels_are_stored_does_not_matter(model, two_flags, convert):
    plain = model.detect(two_flags.image)[:2]
    assert finds_exactly(model.detect(convert(two_flags.image))[:2], plain.boxes, 0.95)


def test_jobs_do_not_change_the_model(build, model, tmp_path):
    build().fit(lessons(model.method), jobs=3).save(tmp_path / "three.pw")
    model.save(tmp_path / "usual.pw")
    assert (tmp_path / "three.pw").read_bytes() == (tmp_path / "usual.pw").read_bytes()


def test_eight_threads_a_fork_and_a_saved_copy(model, two_flags, tmp_path):
    options = {"threshold": 0, "max_detections": 10}
    expected = model.detect(two_flags.image, **options, jobs=1)
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(lambda _: model.detect(two_flags.image, **options, jobs=2), range(8))
        )
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results.append(pool.apply_async(model.detect, [two_flags.image], options).get(60))
    model.save(tmp_path / "Übung 猫.pw")
    results.append(pw.load(tmp_path / "Übung 猫.pw").detect(two_flags.image, **options))
    for found in results:
        assert same(found, expected)
        np.testing.assert_array_equal(found.parts, expected.parts)
        np.testing.assert_array_equal(found.masks, expected.masks)


def test_damaged_arrays_are_refused_or_harmless(model, two_flags, tmp_path, rng):
    """Whole numbers are what kernels index by, and shapes are what they loop over."""
    model.save(tmp_path / "whole.pw")
    with safe_open(tmp_path / "whole.pw", "numpy") as file:
        metadata = file.metadata()
    arrays, refused = load_file(tmp_path / "whole.pw"), 0
    indices = [name for name, array in arrays.items() if array.dtype.kind == "i" and array.size]
    for name in indices:
        save_file(arrays | {name: arrays[name] + 10**6}, tmp_path / "bad.pw", metadata)
        with pytest.raises(pw.PartwiseError, match=r"bad\.pw"):
            pw.load(tmp_path / "bad.pw")
    for name in rng.permutation(list(arrays))[:12]:
        save_file(arrays | {name: arrays[name][..., :-1].copy()}, tmp_path / "bad.pw", metadata)
        try:
            assert np.isfinite(pw.load(tmp_path / "bad.pw").detect(two_flags.image).scores).all()
        except pw.PartwiseError:
            refused += 1
    assert refused
    assert json.loads(metadata["partwise"])["method"] == model.method


def test_one_object_on_a_flat_background_with_no_room(build, boxes):
    image = np.zeros((44, 44), np.uint8)
    image[2:42, 16:28] = image[16:28, 2:42] = 255
    model = build().fit([pw.Sample(image, [[2, 2, 42, 42]], points=[[[16, 2], [27, 2]]])])
    assert leads_with(model, pw.Sample(np.pad(image, 40), [[42, 42, 82, 82]]))


def test_training_from_crops(build, boxes, training_set, two_flags, rng):
    crops = [
        pw.Sample(
            sample.image[y0:y1, x0:x1], [[0, 0, x1 - x0, y1 - y0]], points=[points - (x0, y0)]
        )
        for sample in training_set[:8]
        for (x0, y0, x1, y1), points in zip(sample.boxes.astype(int), sample.points, strict=True)
    ]
    with pytest.raises(pw.PartwiseError, match="--negatives"):
        build().fit(crops)
    assert leads_with(
        build().fit(crops + [pw.Sample(background(rng)) for _ in range(6)]), two_flags
    )


def test_misuse_gets_a_clear_error(build, two_flags):
    with pytest.raises(pw.PartwiseError, match="not trained"):
        build().detect(two_flags.image)
    with pytest.raises(pw.PartwiseError, match="read_dataset"):
        build().fit("train.json")
    with pytest.raises(pw.PartwiseError, match="no usable object"):
        build().fit([pw.Sample(two_flags.image)])
