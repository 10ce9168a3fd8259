"""Chosen features are used throughout, and come back whole from a file."""

import json

import numpy as np
import pytest
from scenes import same

import partwise as pw
from partwise.features.catalogue import describe_extractor, restore_extractor
from partwise.features.hog31 import HOG31


class Cells:
    cell_size = 4

    def __call__(self, image):
        return HOG31(cell_size=4)(image)[..., 18:27]


def corners(space):
    return pw.Harris()(space)


def reopened(extractor, given=None):
    return restore_extractor(json.loads(json.dumps(describe_extractor(extractor))), given)


def test_settings_of_built_in_features_come_back():
    points = pw.DoG(contrast=np.float32(2)), pw.RandomSampling(count=9, sigmas=np.array([2, 3]))
    restored = reopened(pw.LocalFeatures(points=points, descriptor=pw.NormalisedPatch(side=7)))
    assert restored.points == (pw.DoG(contrast=2), pw.RandomSampling(count=9, sigmas=(2, 3)))
    assert restored.descriptor.side == 7


def test_a_custom_piece_comes_back_inside_its_extractor():
    whole = pw.LocalFeatures(points=(pw.DoG(contrast=1), corners), upright=True)
    assert reopened(whole, corners) == reopened(whole, whole) == whole
    with pytest.raises(pw.PartwiseError, match="trained with the extractor corners"):
        reopened(whole)
    with pytest.raises(pw.PartwiseError, match="differs from its own"):
        reopened(whole, pw.LocalFeatures(points=corners))


def test_an_extractor_that_the_model_would_not_use_is_refused():
    assert reopened(pw.GridPatches(side=3), pw.GridPatches(side=3)).side == 3
    for other in (pw.GridPatches(), corners):
        with pytest.raises(pw.PartwiseError, match="Leave out extractor="):
            reopened(pw.GridPatches(side=3), other)


def test_the_rescorer_uses_the_named_features(training_set):
    model = pw.ImplicitShapeModel(features="hog31", snap=False).fit(training_set[:3])
    assert type(model.model_.classes[0].rescorer.space.extractor) is HOG31


def test_the_rescorer_uses_a_custom_grid_and_is_saved(training_set, two_flags, tmp_path):
    grid = Cells()
    model = pw.ImplicitShapeModel(features=pw.GridPatches(grid=grid, side=3), snap=False)
    model.fit(training_set[:3]).save(tmp_path / "a.pw")
    loaded = pw.load(tmp_path / "a.pw", extractor=grid)
    assert loaded.features == model.features
    assert loaded.model_.classes[0].rescorer.space.extractor is grid
    found = model.detect(two_flags.image, threshold=0)
    assert len(found) and same(found, loaded.detect(two_flags.image, threshold=0))


def test_keypoints_say_what_rescores_them(training_set):
    with pytest.warns(pw.PartwiseWarning, match="rescoring needs a grid"):
        pw.ImplicitShapeModel(features="dense:patch", snap=False).fit(training_set[:2])


@pytest.mark.parametrize("method", ["ism", "subwindow", "constellation"])
def test_a_min_size_out_of_reach_is_named(trained, two_flags, method):
    with pytest.warns(pw.PartwiseWarning, match="finds nothing under"):
        trained(method).detect(two_flags.image[:30, :30], min_size=1)
