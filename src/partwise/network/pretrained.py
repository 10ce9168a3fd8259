"""Getting the network's weights from their maker, and keeping them in model files."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

from partwise.core.errors import PartwiseError, log, require
from partwise.core.files import PathLike
from partwise.core.model_file import ModelFile
from partwise.network.mobilenet import Weights, layer_shapes

REPOSITORY = "timm/mobilenetv3_large_100.ra_in1k"
FILE_NAME = "model.safetensors"
_SHA256 = "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85"
_FILE_BYTES = 23_000_000  # a little more than the file has
_ANSWER_SECONDS = 5  # after which the hub counts as out of reach
_BATCH_NORM_EPSILON = 1e-5
_REMEDY = (
    f"Download {FILE_NAME} from https://huggingface.co/{REPOSITORY} into a folder, and name that "
    "with --network."
)


class NetworkUnavailableError(PartwiseError):
    """The pretrained weights are not in the cache, and could not be fetched.

    Examples
    --------
    >>> issubclass(pw.NetworkUnavailableError, pw.PartwiseError)
    True
    """


def load_weights(folder: PathLike | None = None) -> Weights:
    """From a folder that holds the maker's file or, by default, from the Hugging Face hub.

    They are rounded to float16 at once, so that a saved model is exactly the trained one.
    """
    path = _fetch() if folder is None else Path(folder)
    path = path / FILE_NAME if path.is_dir() else path
    require(path.is_file(), f"{path}: no such file. {_REMEDY}")
    with path.open("rb") as file:
        content = file.read(_FILE_BYTES)
    if hashlib.sha256(content).hexdigest() != _SHA256:
        kind = NetworkUnavailableError if folder is None else PartwiseError
        raise kind(f"{path}: its SHA-256 is not that of the weights of {REPOSITORY}. {_REMEDY}")
    published = load(content)
    weights = {}
    for layer, _ in layer_shapes():
        filters, bias = _folded(published, *_published_names(layer))
        weights[f"{layer}.weight"] = filters.astype(np.float16)
        weights[f"{layer}.bias"] = bias.astype(np.float16)
    return weights


def _fetch() -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import (
        get_hf_file_metadata,
        hf_hub_download,
        hf_hub_url,
        try_to_load_from_cache,
    )

    cached = try_to_load_from_cache(REPOSITORY, FILE_NAME)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # This asks once. The download would try again for 23 s or more where nothing answers.
        address = hf_hub_url(REPOSITORY, FILE_NAME)
        get_hf_file_metadata(address, token=False, timeout=_ANSWER_SECONDS)
        log.info(f"Fetching {REPOSITORY} (22 MB, Apache 2.0) from the Hugging Face hub, once.")
        return Path(hf_hub_download(REPOSITORY, FILE_NAME, token=False))
    except Exception as error:  # the hub's client raises those of several libraries
        raise NetworkUnavailableError(
            f"The weights of {REPOSITORY} could not be fetched ({type(error).__name__}). {_REMEDY}"
        ) from error


def _published_names(layer: str) -> tuple[str, str | None]:
    """What the maker's file calls a layer, and its batch norm."""
    if layer == "stem":
        return "conv_stem", "bn1"
    if layer == "last":
        return "blocks.6.0.conv", "blocks.6.0.bn1"
    block, _, role = layer.rpartition(".")
    names: dict[str, tuple[str, str | None]] = {
        "expand": ("conv_pw", "bn1"),
        "filter": ("conv_dw", "bn2"),
        "squeeze": ("se.conv_reduce", None),
        "excite": ("se.conv_expand", None),
        "project": ("conv_pwl", "bn3"),
    }
    if block == "0.0":  # it has no expansion
        names = {"filter": ("conv_dw", "bn1"), "project": ("conv_pw", "bn2")}
    convolution, norm = names[role]
    return f"blocks.{block}.{convolution}", norm and f"blocks.{block}.{norm}"


def _folded(
    published: Weights, convolution: str, norm: str | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A convolution's filters and bias, with the batch norm that follows it."""
    filters = published[f"{convolution}.weight"]
    if norm is None:
        return filters, published[f"{convolution}.bias"]
    deviation = np.sqrt(published[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
    gain = published[f"{norm}.weight"] / deviation
    bias = published[f"{norm}.bias"] - gain * published[f"{norm}.running_mean"]
    return filters * gain[:, None, None, None], bias


def write_weights(file: ModelFile, weights: Weights) -> None:
    file.part("network").add(**weights)


def read_weights(file: ModelFile) -> Weights:
    stored = file.part("network")
    weights = {}
    for layer, shape in layer_shapes():
        weights[f"{layer}.weight"] = stored.array(f"{layer}.weight", np.float16, *shape)
        weights[f"{layer}.bias"] = stored.array(f"{layer}.bias", np.float16, shape[0])
    return weights
