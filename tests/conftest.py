import numpy as np
import pytest
from hypothesis import settings
from scenes import scene, scenes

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
def model(training_set):
    return pw.HOGDetector().fit(training_set)


@pytest.fixture(scope="session")
def two_flags():
    return scene(99, [[20, 30, 64, 86], [115, 60, 175, 136]])
