"""The pretrained network as an extractor and an encoder, and the optional members of extractors."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import partwise as pw
from partwise.cli.main import main
from partwise.features.dense import FeatureSpace
from partwise.features.pyramid import Pyramid, plan_tiles
from partwise.imaging.octaves import Octaves
from partwise.network import pretrained
from partwise.plot.class_activation import activation_maps

PHOTO = pw.as_image(data.astronaut()[:384, :384])


@pytest.fixture(scope="module")
def extractor():
    return pw.NetworkFeatures()


def refuse_to_fetch():
    raise pw.NetworkUnavailableError(f"No hub. {pretrained._REMEDY}")


@pytest.mark.parametrize(("cell", "stride"), [(8, 8), (4, 8), (16, 16)])
def test_a_piece_with_its_halo_equals_the_whole(extractor, cell, stride):
    features = pw.NetworkFeatures(cell_size=cell, stride=stride, weights=extractor.weights)
    halo = features.halo
    whole = features(PHOTO[:, : 24 * cell, : 24 * cell])
    piece = features(PHOTO[:, 2 * cell : (3 + 2 * halo) * cell, cell : (2 + 2 * halo) * cell])
    np.testing.assert_allclose(piece[halo, halo], whole[2 + halo, 1 + halo], atol=1e-4)
    assert 0.05 < whole.std() < 0.2


def test_windows_in_a_batch_equal_the_grid(extractor):
    space = FeatureSpace(extractor)
    matrices = np.array([[[8.0, 0, 8 * left], [0, 8, 80]] for left in (10, 20)])
    windows = space.cut_windows(Octaves(PHOTO), matrices, 3, 4)
    grid = space.describe(PHOTO)
    np.testing.assert_allclose(windows, [grid[10:13, 10:14], grid[10:13, 20:24]], atol=1e-3)


def test_interpolated_scales_are_like_described_ones(extractor):
    same, smaller = extractor.describe_scales(PHOTO, [(1.0, 48, 48), (0.875, 42, 42)])
    np.testing.assert_allclose(same, extractor(PHOTO), atol=1e-6)
    described = extractor(Octaves(PHOTO).resize(0.875, 336, 336))
    assert np.corrcoef(smaller.ravel(), described.ravel())[0, 1] > 0.85


def test_a_pyramid_asks_for_half_an_octave_at_once():
    asked = []

    class Scales:
        cell_size = 8

        def __call__(self, image):
            return np.zeros((image.shape[1] // 8, image.shape[2] // 8, 1))

        def describe_scales(self, image, levels):
            asked.append(image.shape[1])
            return [np.full((rows, columns, 1), scale) for scale, rows, columns in levels]

    scales = 2 ** -(np.arange(4) / 4)
    picture, space = Octaves(PHOTO), FeatureSpace(Scales())
    pyramid = Pyramid(picture, space, plan_tiles(picture.size, space, scales, (2, 2), (0, 0)))
    values = [pyramid.grid(index)[5, 5, 0] for index in range(4)]
    assert asked == [384, 272]
    np.testing.assert_allclose(values, [1, scales[1], 1, scales[1]], rtol=1e-6)


def test_the_extractor_travels_with_its_weights(extractor, monkeypatch):
    monkeypatch.setattr(pretrained, "_fetch", refuse_to_fetch)
    copy = pickle.loads(pickle.dumps(extractor))
    np.testing.assert_array_equal(copy(PHOTO[:1, :40, :50]), extractor(PHOTO[:1, :40, :50]))
    assert copy(PHOTO[:, :5, :20]).shape == (0, 2, 40)


@pytest.mark.usefixtures("among_example_files")
class TestClassFolders:
    def test_files_hold_the_weights_but_not_their_folder(self, monkeypatch):
        Path("secret").mkdir()
        Path("secret", pretrained.FILE_NAME).write_bytes(pretrained._fetch().read_bytes())
        monkeypatch.setattr(pretrained, "_fetch", refuse_to_fetch)
        assert main(["index", "photos", "-o", "a.pwi", "--network", "secret"]) == 0
        encoder = pw.PooledNetwork(network=Path("secret"))
        pw.ImageClassifier(encoder).fit(pw.read_dataset("scenes")).save("a.pw")
        for name in ("a.pwi", "a.pw"):
            assert b"secret" not in Path(name).read_bytes()
            assert Path(name).stat().st_size < 10e6
        assert pw.load("a.pwi").search("photos/2.png")[0].path.endswith("2.png")
        assert pw.load("a.pw").predict(["scenes/flag/0.png"]).tolist() == ["flag"]

    def test_without_weights_the_index_falls_back_and_the_method_refuses(self, monkeypatch, capsys):
        monkeypatch.setattr(pretrained, "_fetch", refuse_to_fetch)
        assert main(["index", "photos", "-o", "a.pwi"]) == 0
        assert capsys.readouterr().err.count("Indexing by Fisher vectors") == 1
        assert isinstance(pw.load("a.pwi").encoder, pw.FisherVector)
        assert main(["train", "scenes", "--method", "network", "-o", "a.pw"]) == 2
        assert "--network" in capsys.readouterr().err


def test_the_activation_map_lies_on_the_class_and_sums_to_its_score():
    textures = data.brick(), data.grass()
    crops = [texture[top : top + 160, :160] for texture in textures for top in (0, 160, 320)]
    model = pw.ImageClassifier.named("network").fit(crops, ["brick"] * 3 + ["grass"] * 3)
    halves = np.hstack([texture[:160, 300:380] for texture in textures])
    brick, grass = activation_maps(model, pw.as_image(halves))
    assert brick[:, :6].mean() > 0 > brick[:, 8:].mean()
    log_odds = model.learner_.decision_function(model.encoder_.transform([halves]))
    explained = (grass - brick).mean() + np.diff(model.learner_.biases_)
    np.testing.assert_allclose(explained, log_odds, atol=1e-3)


def test_a_copy_turned_by_a_quarter_is_verified(tmp_path, monkeypatch):
    def texture(seed, rows, columns):
        noise = np.random.default_rng(seed).integers(0, 256, (rows, columns), dtype=np.uint8)
        return Image.fromarray(noise).resize((128, 128), Image.BICUBIC)

    monkeypatch.setattr("partwise.classify.index._SHORTLIST", 2)
    monkeypatch.setattr("partwise.classify.index._TURNED_SHORTLIST", 1)
    pictures = [texture(0, 32, 14), *(texture(seed, 14, 32) for seed in range(1, 6))]
    paths = [tmp_path / f"{number}.png" for number in range(6)]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path)
    index = pw.ImageIndex.build(paths)
    query = pictures[0].rotate(90)
    assert str(paths[0]) not in [hit.path for hit in index.search(query, count=2)]
    assert index.search(query, count=1, verify=True)[0].path == str(paths[0])
