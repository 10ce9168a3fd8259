"""Accuracy and speed of the classifiers. Caltech-101 is read from DATA/101_ObjectCategories."""

import ctypes
import ctypes.util
import functools
import tempfile
import warnings
from pathlib import Path

import cv2
import numpy as np
from common import command, interval, race, ratio, run, seconds
from scipy.spatial.distance import cdist

import partwise as pw

# Lazebnik, Schmid and Ponce, CVPR 2006: level 0, then levels 1 to 3 alone and as a pyramid.
PUBLISHED = {
    ("scene15", "weak"): (45.3, 53.6, 56.2, 61.7, 64.7, 63.3, 66.8),
    ("scene15", "strong"): (72.2, 77.9, 79.0, 79.4, 81.1, 77.2, 80.7),
    ("Caltech-101", "weak"): (15.5, 31.4, 32.8, 47.2, 49.3, 52.2, 54.0),
    ("Caltech-101", "strong"): (41.2, 55.9, 57.0, 63.6, 64.6, 60.3, 64.6),
}


def scene15(data: Path) -> tuple[pw.Dataset, pw.Dataset]:
    return pw.read_dataset(data / "scene15/train"), pw.read_dataset(data / "scene15/test")


def random_split(samples, seed: int, train: int, test: int) -> tuple[list, list]:
    rng, labels, sides = np.random.default_rng(seed), np.array(labels_of(samples)), ([], [])
    for label in np.unique(labels):
        shuffled = [samples[index] for index in rng.permutation(np.flatnonzero(labels == label))]
        sides[0].extend(shuffled[:train])
        sides[1].extend(shuffled[train : train + test])
    return sides


@functools.cache
def _caltech(folder: Path) -> list[pw.Sample]:
    return [
        sample
        for sample in pw.read_dataset(folder)
        if not sample.labels[0].startswith("BACKGROUND")
    ]


def caltech_split(folder: Path, seed: int) -> tuple[list, list]:
    return random_split(_caltech(folder), seed, 30, 50)


def labels_of(samples) -> list[str]:
    return [str(sample.labels[0]) for sample in samples]


def mean_accuracy(truth, guesses) -> float:
    numbers = np.unique(truth, return_inverse=True)[1]
    return 100 * np.mean(np.bincount(numbers, np.equal(truth, guesses)) / np.bincount(numbers))


def scored(method: str, train, test) -> str:
    truth = np.array(labels_of(test))
    guesses = pw.ImageClassifier.named(method).fit(train).predict(test)
    spread = interval(lambda draw: mean_accuracy(truth[draw], guesses[draw]), len(truth), digits=1)
    return f"{mean_accuracy(truth, guesses):.1f} {spread}"


def scenes_others(data: Path):
    for method in ("network", "vlad", "bow", "gist", "naive-bayes", "plsa", "lda"):
        yield f"scene15, `{method}`", scored(method, *scene15(data))


def caltech(data: Path):
    for method in ("network", "fisher", "spm"):
        yield (
            f"Caltech-101, `{method}`",
            scored(method, *caltech_split(data / "101_ObjectCategories", 0)),
        )


def _table_row(extractor, train, test) -> list[float]:
    """One encoding at level 3 holds every lower level, so each kernel is computed once."""
    encoder = pw.WordHistogram(extractor=extractor, words=200, dimensions=None, levels=3).fit(train)
    rows, size = encoder.transform([*train, *test]), len(encoder.codebook_)
    parts = np.split(rows, size * np.cumsum([1, 4, 16]), axis=1)
    levels = [
        undo * pw.histogram_kernel(histograms, histograms[: len(train)])
        for histograms, undo in zip(parts, (8, 8, 4, 2), strict=True)
    ]
    kernels, pyramid = [levels[0]], levels[0]
    for level in levels[1:]:
        pyramid = (pyramid + level) / 2
        kernels += [level, pyramid]
    fitted = (
        pw.SVM(kernel="precomputed", C=16).fit(gram[: len(train)], labels_of(train))
        for gram in kernels
    )
    return [
        mean_accuracy(labels_of(test), svm.predict(gram[len(train) :]))
        for svm, gram in zip(fitted, kernels, strict=True)
    ]


def tables(data: Path):
    everything = sum(scene15(data), start=pw.Dataset([]))
    for (name, kind), published in PUBLISHED.items():
        extractor = pw.EdgePoints() if kind == "weak" else pw.DenseSIFT(step=8, root=False)
        splits = (
            random_split(everything, seed, 100, 1000)
            if name == "scene15"
            else caltech_split(data / "101_ObjectCategories", seed)
            for seed in range(3)
        )
        ours = np.mean([_table_row(extractor, *split) for split in splits], axis=0)
        yield (
            f"{name}, {kind}",
            " | ".join(f"{a:.1f} ({b})" for a, b in zip(ours, published, strict=True)),
        )


def retrieval(data: Path):
    train, test = scene15(data)
    index, queries = pw.ImageIndex.build([sample.path for sample in train]), test[::10]
    shares = np.array(
        [
            np.mean(
                [Path(hit.path).parent.name == query.labels[0] for hit in index.search(query.path)]
            )
            for query in queries
        ]
    )
    yield (
        "scene15, precision at 10 of every tenth test picture",
        f"{shares.mean():.3f} {interval(lambda draw: shares[draw].mean(), len(shares))}",
    )


def _opencv_pipeline(train, test) -> np.ndarray:
    """SIFT every 8 pixels, 200 words, three levels and an intersection SVM, on two threads."""
    from concurrent.futures import ThreadPoolExecutor

    from sklearn.cluster import MiniBatchKMeans
    from sklearn.svm import SVC

    def describe(sample):
        grey = cv2.imread(str(sample.path), cv2.IMREAD_GRAYSCALE)
        places = np.mgrid[8 : grey.shape[1] - 7 : 8, 8 : grey.shape[0] - 7 : 8].reshape(2, -1).T
        points = [cv2.KeyPoint(x, y, 16 / 6, 0) for x, y in places.tolist()]  # 16 pixels across
        return places / grey.shape[::-1], cv2.SIFT_create().compute(grey, points)[1]

    def histogram(described):
        places, words = described[0], codebook.predict(described[1])
        levels = [
            weight
            * np.bincount(
                ((places * side).astype(int) @ [1, side]) * 200 + words, minlength=side * side * 200
            )
            for side, weight in ((1, 0.25), (2, 0.25), (4, 0.5))
        ]
        return (np.concatenate(levels) / len(words)).astype(np.float32)

    with ThreadPoolExecutor(2) as pool:
        described = list(pool.map(describe, [*train, *test]))
        codebook = MiniBatchKMeans(200, random_state=0).fit(
            np.concatenate([descriptors[::20] for _, descriptors in described[: len(train)]])
        )
        rows = np.array(list(map(histogram, described)))
        # min(a, b) = (a + b - |a - b|) / 2, and SciPy's distances are the fastest to hand.
        blocks = pool.map(
            lambda block: 1 - cdist(block, rows[: len(train)], "cityblock") / 2,
            np.array_split(rows, 64),
        )
        kernel = np.concatenate(list(blocks))
    return (
        SVC(C=16, kernel="precomputed")
        .fit(kernel[: len(train)], labels_of(train))
        .predict(kernel[len(train) :])
    )


def pipelines(data: Path):
    (train, test), guesses = scene15(data), []
    pw.ImageClassifier.named("spm").fit(train[::30])  # loads the kernels
    theirs = seconds(lambda: guesses.extend(_opencv_pipeline(train, test)))
    yield (
        "scene15, OpenCV SIFT + k-means + scikit-learn",
        f"{mean_accuracy(labels_of(test), guesses):.1f} in {theirs:.1f} s",
    )
    for method in ("spm", "fisher"):
        results = []
        ours = seconds(
            lambda method=method, results=results: results.append(scored(method, train, test))
        )
        yield (
            f"scene15, `{method}`, training and testing against that",
            f"{results[0]}; {ratio(ours, theirs)}",
        )


def dense_sift(data: Path):
    """Needs VLFeat's shared library, such as Debian's libvlfeat-dev."""
    library = ctypes.CDLL(ctypes.util.find_library("vl"))
    library.vl_dsift_new_basic.restype = ctypes.c_void_p
    image = pw.as_image(cv2.resize(cv2.imread(str(scene15(data)[0][0].path), 0), (300, 250)))
    for step in (8, 2):
        rival = ctypes.c_void_p(library.vl_dsift_new_basic(300, 250, step, 4))
        # vl_dsift_set_flat_window is inline. The flag follows 8 ints of geometry and 5 of cells.
        fields = ctypes.cast(rival, ctypes.POINTER(ctypes.c_int))
        assert fields[8:14] == [8, 4, 4, 4, 4, 0]
        fields[13] = 1
        extractor = pw.DenseSIFT(step=step, root=False)
        times = race(
            functools.partial(extractor, image),
            functools.partial(library.vl_dsift_process, rival, ctypes.c_void_p(image.ctypes.data)),
            rounds=50,
        )
        yield f"Dense SIFT against VLFeat's flat window, 300x250, step {step}", ratio(*times)


def memory(data: Path):
    with tempfile.TemporaryDirectory() as folder:
        for line in (
            ("train", data / "scene15/train", "--method", "fisher", "-o", f"{folder}/a.pw"),
            ("evaluate", f"{folder}/a.pw", data / "scene15/test"),
        ):
            took, peak = command(*line)
            yield (
                f"`partwise {line[0]}` on scene15, with `fisher`",
                f"{took:.1f} s, peak {peak:.0f} MB",
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    cv2.setNumThreads(1)
    run(__doc__, [memory, dense_sift, pipelines, scenes_others, retrieval, caltech, tables])
