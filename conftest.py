"""Fixtures for the tests, and for the examples in the docstrings and the manual."""

import functools
import shutil

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image
from scenes import SHAPES, lessons, quick, scene, scenes, write_coco

import partwise as pw

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def training_set():
    return scenes(14)


@pytest.fixture(scope="session")
def trained():
    """Gives a method's model, trained once."""
    return functools.cache(lambda method: quick(method).fit(lessons(method)))


@pytest.fixture(scope="session")
def model(trained):
    return trained("hog")


@pytest.fixture(scope="session")
def two_flags():
    return scene(99, [[20, 30, 64, 86], [115, 60, 175, 136]])


@pytest.fixture(scope="session")
def example_files(tmp_path_factory, training_set, model, two_flags):
    """A folder of the files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    write_coco(folder, training_set, "train.json")
    write_coco(folder, scenes(3, seed=1), "test.json")
    Image.fromarray(two_flags.image).save(folder / "photo.png")
    model.save(folder / "model.pw")
    write_pictures(folder / "photos", scenes(4, seed=2))
    for seed, label in enumerate(SHAPES, start=3):
        write_pictures(folder / "scenes" / label, scenes(6, seed=seed, labels=(label,)))
    return folder


def write_pictures(folder, samples):
    folder.mkdir(parents=True)
    for index, sample in enumerate(samples):
        Image.fromarray(sample.image).save(folder / f"{index}.png")


@pytest.fixture
def among_example_files(example_files, tmp_path, monkeypatch):
    """Work in a copy, so that no example sees what another wrote."""
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "examples"))


@pytest.fixture(autouse=True)
def doctest_setting(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(pw=pw, np=np)
        request.getfixturevalue("among_example_files")
