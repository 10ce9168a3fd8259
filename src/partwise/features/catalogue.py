"""The built-in extractors by name, and their entries in model files."""

from collections.abc import Iterator
from typing import Any

from partwise.core.attachments import Attachment
from partwise.core.errors import PartwiseError, require
from partwise.core.model_file import ModelFile
from partwise.core.settings import settings_of
from partwise.features import interest_points as points
from partwise.features.colour_hog import ColourHOG
from partwise.features.contrast_hog import ContrastHOG
from partwise.features.dalal_triggs import DalalTriggsHOG
from partwise.features.dense import DenseExtractor
from partwise.features.dense_sift import DenseSIFT
from partwise.features.descriptors import SIFT, NormalisedPatch
from partwise.features.edge_points import EdgePoints
from partwise.features.hog31 import HOG31
from partwise.features.local import GridPatches, LocalExtractor, LocalFeatures
from partwise.features.network_features import NetworkFeatures
from partwise.features.salient_regions import KadirBrady
from partwise.network.pretrained import read_weights

DENSE: dict[str, Any] = {
    "colour-hog": ColourHOG,
    "contrast-hog": ContrastHOG,
    "hog31": HOG31,
    "dalal-triggs": DalalTriggsHOG,
    "network": NetworkFeatures,
}
SAMPLERS: dict[str, Any] = {
    "dog": points.DoG,
    "harris": points.Harris,
    "harris-laplace": points.HarrisLaplace,
    "hessian-laplace": points.HessianLaplace,
    "kadir-brady": KadirBrady,
    "dense": points.DenseSampling,
    "random": points.RandomSampling,
}
DESCRIPTORS: dict[str, Any] = {"sift": SIFT, "patch": NormalisedPatch}
_KINDS = DENSE | SAMPLERS | DESCRIPTORS | {"local": LocalFeatures, "grid-patches": GridPatches}
_KINDS |= {"dense-sift": DenseSIFT, "edge-points": EdgePoints}
_NAMES = {built_in: kind for kind, built_in in _KINDS.items()}


def dense_extractor(name: str, cell_size: int, bands: int = 3) -> DenseExtractor:
    require(name in DENSE, f"There are no features {name!r}; choose {', '.join(DENSE)}.")
    return DENSE[name](cell_size=cell_size, **({"bands": bands} if name == "colour-hog" else {}))


def local_extractor(name: str, cell_size: int, bands: int = 3) -> LocalExtractor:
    """Blocks of a dense extractor, or upright keypoints such as ``dog+harris-laplace:sift``."""
    if name == "edge-points":
        return EdgePoints()
    if name in DENSE:
        return GridPatches(grid=dense_extractor(name, cell_size, bands))
    joined, _, descriptor = name.partition(":")
    samplers = joined.split("+")
    require(
        descriptor in DESCRIPTORS and set(samplers) <= set(SAMPLERS),
        f"There are no features {name!r}; choose {', '.join(DENSE)}, edge-points, or POINTS:sift "
        f"or POINTS:patch, where POINTS joins any of {', '.join(SAMPLERS)} by +.",
    )
    return LocalFeatures(
        points=tuple(SAMPLERS[sampler]() for sampler in samplers),
        descriptor=DESCRIPTORS[descriptor](),
        upright=True,
        enlarge=joined not in ("dense", "kadir-brady"),
    )


def describe_extractor(value: Any) -> Any:
    """The entry of a model file's header. Of each piece of a user's code, only the name is kept."""
    if isinstance(value, tuple | list | range):
        return [describe_extractor(item) for item in value]
    if not callable(value):
        return value.tolist() if hasattr(value, "tolist") else value
    if type(value) not in _NAMES:
        return {"kind": "custom", "name": getattr(value, "__qualname__", type(value).__qualname__)}
    entries = {name: describe_extractor(setting) for name, setting in settings_of(value).items()}
    if isinstance(value, NetworkFeatures):
        entries["weights"] = Attachment("extractor.network", vars(value)["weights"])
    return {"kind": _NAMES[type(value)]} | entries


def restore_extractor(entry: Any, given: Any = None) -> Any:
    """Rebuild what `describe_extractor` described.

    ``given`` brings the user's code: the whole extractor, or its one custom piece.
    """
    names = _custom_names(entry)
    if names and given is None:
        raise PartwiseError(
            f"it was trained with the extractor {' and '.join(names)}. Pass that to "
            "partwise.load(path, extractor=...)"
        )
    if given is None or not isinstance(entry, dict):
        return _build(entry, iter([given] * len(names)))
    if entry["kind"] == "custom":
        return given
    pieces = _custom_pieces(given)
    if len(pieces) == len(names):
        restored = _build(entry, iter(pieces))
        is_one_piece = bool(pieces) and pieces[0] is given
        if is_one_piece or describe_extractor(restored) == describe_extractor(given):
            return restored
    remedy = "Pass the one that it was trained with" if names else "Leave out extractor="
    raise PartwiseError(f"the extractor that was passed differs from its own. {remedy}")


def _custom_names(entry: Any) -> list[str]:
    if isinstance(entry, dict):
        return [entry["name"]] if entry["kind"] == "custom" else _custom_names([*entry.values()])
    if isinstance(entry, list):
        return [name for item in entry for name in _custom_names(item)]
    return []


def _custom_pieces(value: Any) -> list[Any]:
    """The user's own callables in an extractor, in the order of its entry."""
    if type(value) in _NAMES:
        return _custom_pieces([*settings_of(value).values()])
    if isinstance(value, tuple | list):
        return [piece for item in value for piece in _custom_pieces(item)]
    return [value] if callable(value) else []


def _build(entry: Any, pieces: Iterator[Any]) -> Any:
    if isinstance(entry, list):
        return tuple(_build(item, pieces) for item in entry)
    if isinstance(entry, Attachment):
        arrays = {f"network.{name}": array for name, array in entry.arrays.items()}
        return read_weights(ModelFile("", {}, arrays))
    if not isinstance(entry, dict):
        return entry
    if entry["kind"] == "custom":
        return next(pieces)
    # Without them, opening a file would fetch weights, from a folder that the file may name.
    has_weights = isinstance(entry.get("weights"), Attachment)
    require(has_weights or entry["kind"] != "network", "the network's weights are missing")
    settings = {name: _build(item, pieces) for name, item in entry.items() if name != "kind"}
    return _KINDS[entry["kind"]](**settings)
