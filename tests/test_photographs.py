"""Accuracy on real pictures, which scikit-image ships. Nothing that is scored was trained on."""

import numpy as np
import pytest
from PIL import Image
from scenes import quick
from scipy import ndimage
from skimage import data, feature, measure, morphology

import partwise as pw
from partwise.core.methods import CLASSIFIERS, DETECTORS

FACES = (255 * data.lfw_subset()[:100]).astype(np.uint8)
# The least AP50 and F1 of the classifiers of grey windows, which need more than 60 faces, and of
# votes, which gets a tenth of its usual views here.
LOWER_BARS = {
    "votes": (0.9, 0.7),
    "cascade": (0.78, 0.68),
    "sung-poggio": (0.65, 0.5),
    "rowley": (0.72, 0.6),
    "schneiderman-kanade": (0.8, 0.66),
}


def faces_in_scenes(faces, photographs, seed):
    """Two faces a picture, on pieces of photographs that show none."""
    rng, samples = np.random.default_rng(seed), []
    for number, pair in enumerate(faces.reshape(-1, 2, 25, 25)):
        photograph = Image.fromarray(photographs[number % len(photographs)]).convert("L")
        left, top = rng.integers(np.subtract(photograph.size, (280, 180))).tolist()
        picture = photograph.crop((left, top, left + 280, top + 180)).reduce(2)
        boxes = []
        for half, face in enumerate(pair):
            side = int(rng.integers(32, 46))
            x, y = int(70 * half + rng.integers(70 - side)), int(rng.integers(90 - side))
            picture.paste(Image.fromarray(face).resize((side, side), Image.BICUBIC), (x, y))
            boxes.append([x, y, x + side, y + side])
        # The eyes and the mouth, where the crops' alignment puts them.
        shares = np.array([[0.3, 0.35], [0.7, 0.35], [0.5, 0.75]])
        points = [np.add(box[:2], shares * (box[2] - box[0])) for box in boxes]
        samples.append(pw.Sample(np.array(picture), boxes, "face", points=points))
    return samples


@pytest.mark.parametrize("method", [name for name in DETECTORS if name != "constellation"])
def test_faces_of_other_people_in_other_scenes(method):
    train = faces_in_scenes(FACES[:60], [data.coffee(), data.rocket(), data.gravel()], 0)
    test = faces_in_scenes(FACES[60:], [data.chelsea(), data.brick(), data.coins()], 1)
    figures = pw.evaluate_detector(quick(method).fit(train), test).mean
    least_ap50, least_f1 = LOWER_BARS.get(method, (0.93, 0.85))
    assert figures.ap50 > least_ap50
    assert figures.f1 > least_f1


def test_a_constellation_tells_faces_from_other_things():
    def enlarged(crops):
        return [np.array(Image.fromarray(crop).resize((75, 75), Image.BICUBIC)) for crop in crops]

    faces = enlarged(FACES)
    others = enlarged((255 * data.lfw_subset()[100:]).astype(np.uint8))
    train = [pw.Sample(face, [[0, 0, 75, 75]]) for face in faces[:40]]
    model = quick("constellation").fit(train + [pw.Sample(other) for other in others[:40]])
    chances = np.array(list(model.presence_of(faces[60:] + others[60:])))
    assert np.mean((chances > 0.5) == (np.arange(80) < 40)) > 0.9


@pytest.mark.parametrize("method", ["hog", "dpm", "ism"])
def test_coins_are_counted_from_a_few_others(method):
    coins = data.coins()
    cut = 152  # between the second and the third row of coins
    bright = np.vstack([coins[:cut] > 150, coins[cut:] > 120])  # the light falls off downwards
    filled = ndimage.binary_fill_holes(feature.canny(coins, 2, 10, 50) | bright)
    regions = measure.regionprops(measure.label(morphology.opening(filled, morphology.disk(8))))
    boxes = np.array([region.bbox for region in regions])[:, [1, 0, 3, 2]]
    assert len(boxes) == 24
    upper = boxes[:, 3] < cut
    train = pw.Sample(coins[:cut], boxes[upper], "coin")
    test = pw.Sample(coins[cut:], boxes[~upper] - [0, cut, 0, cut], "coin")
    assert pw.evaluate_detector(quick(method).fit([train]), [test]).mean.f1 > 0.8


def test_the_default_classifier_tells_textures_apart():
    textures = {"brick": data.brick(), "grass": data.grass(), "gravel": data.gravel()}

    def crops(top):
        return [
            pw.Sample(picture[y : y + 64, x : x + 64], [[0, 0, 64, 64]], name)
            for name, picture in textures.items()
            for y in (top, top + 64)
            for x in range(0, 512, 64)
        ]

    model = pw.ImageClassifier.named(CLASSIFIERS[0]).fit(crops(0))
    assert pw.evaluate_classifier(model, crops(384)).accuracy > 0.9
