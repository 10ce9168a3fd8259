import cv2
import numpy as np
import pytest
from skimage import data

import partwise as pw

PEOPLE = cv2.HOGDescriptor_getDefaultPeopleDetector()
DAIMLER = cv2.HOGDescriptor_getDaimlerPeopleDetector()


@pytest.mark.parametrize(
    ("vector", "window", "gamma"), [(PEOPLE, (64, 128), True), (DAIMLER, (48, 96), False)]
)
@pytest.mark.parametrize(
    "picture", [data.astronaut()[:301, :288] // 3, data.camera()[:200, 96:320]]
)
def test_window_scores_agree_with_opencv(vector, window, gamma, picture):
    rival = cv2.HOGDescriptor(window, (16, 16), (8, 8), (8, 8), 9, 1, -1, 0, 0.2, gamma)
    rival.setSVMDetector(vector)
    bgr = np.ascontiguousarray(picture[..., ::-1] if picture.ndim == 3 else picture)
    places, weights = rival.detect(bgr, hitThreshold=-100, winStride=(8, 8))
    (scores,) = pw.HOGDetector.from_opencv(vector, window=window, gamma=gamma).window_scores(
        picture
    )
    assert scores.size == len(places)
    np.testing.assert_allclose(
        scores[places[:, 1] // 8, places[:, 0] // 8], weights.ravel(), atol=0.01
    )


def test_detection_is_opencvs_best_window(tmp_path):
    picture = np.ascontiguousarray(data.camera()[::3, ::3])
    rival = cv2.HOGDescriptor()
    rival.setSVMDetector(PEOPLE)
    places, weights = rival.detect(picture, hitThreshold=-100, winStride=(8, 8))
    pw.HOGDetector.from_opencv(PEOPLE).save(tmp_path / "people.pw")
    best = pw.load(tmp_path / "people.pw").detect(picture, threshold=0, scale_step=2)[0]
    assert best.scores[0] == pytest.approx(1 / (1 + np.exp(-weights.max())), abs=1e-3)
    x, y = places[weights.argmax()]
    np.testing.assert_allclose(best.boxes[0], [x, y, x + 64, y + 128], atol=8)


def test_vector_of_the_wrong_length():
    with pytest.raises(pw.PartwiseError, match="needs 3780"):
        pw.HOGDetector.from_opencv(DAIMLER)
