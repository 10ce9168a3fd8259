"""The detector whose votes come from the cells of a small pretrained network."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta

from partwise.core.dataset import Dataset
from partwise.core.model_file import ModelFile
from partwise.detect.base import Detector, Proposer
from partwise.detect.options import SearchOptions
from partwise.methods.votes import head
from partwise.methods.votes.bands import count_groups
from partwise.methods.votes.head import Layer
from partwise.methods.votes.second_look import SecondLook
from partwise.methods.votes.vote_masks import VoteOutlining
from partwise.methods.votes.voting_network import VotingNetwork
from partwise.methods.votes.working_scale import WorkingScale
from partwise.network.pretrained import read_weights, write_weights


@dataclass(kw_only=True, eq=False)
class VotingDetector(Detector):
    """Let each cell of a frozen network vote for the box that it lies in.

    This is Hough voting with a learned codebook. A small head turns the features of a cell ``x``
    into a vote: a confidence, a class, the four edges ``v(x)`` of a box, the error ``b(x)`` that it
    expects of each edge and, if there were masks to learn from, a patch of mask. The surest votes
    ``y`` then move to the peaks by mean-shift, edge by edge::

        y  <-  sum_x w(x) v(x) / sum_x w(x),     w(x) = max(IoU(v(x), y) - 1/2, 0) / b(x)^3

    Detections carry their ``voters``, and ``masks`` if every class had some. After turned
    boxes they have ``angles`` and ``corners``. With several classes, a second look names each.

    Parameters
    ----------
    rotate : {"auto", "none", "quarter", "any"}, default "auto"
        The turns that training pictures get. "auto" takes quarter turns if the labelled objects
        lie every way, and any turn if their boxes are turned.
    mirror : bool, optional
        Whether mirror images belong to the class. Default: unless the labels contradict it.
    views : int, optional
        How many augmented views the head learns from; time follows it. Default: by the data.
    network : str or Path, optional
        A folder that holds the pretrained network's ``model.safetensors``. Default: fetch it once
        from its maker on the Hugging Face hub. A trained model holds all that it needs.
    seed : int, default 0
        The same seed gives the same model, with any number of jobs.
    stages : tuple of {"rescore", "outline", "landmarks"}, default ()
        Further steps to learn after the method's own.

    Attributes
    ----------
    voter_ : VotingNetwork
        The network, the head, and the working scale.

    References
    ----------
    Leibe, Leonardis and Schiele, "Robust Object Detection with Interleaved Categorization and
    Segmentation", IJCV 77(1), 2008. Gall and Lempitsky, "Class-Specific Hough Forests for Object
    Detection", CVPR 2009.

    Examples
    --------
    >>> model = pw.VotingDetector(views=128).fit(pw.read_dataset("train.json"))
    >>> model.detect("photo.png", threshold=0)[:2].counts()
    {'flag': 2}
    """

    method: ClassVar[str] = "votes"

    rotate: Literal["auto", "none", "quarter", "any"] = "auto"  # type: ignore[assignment]
    mirror: bool | None = None
    views: Annotated[int, Meta(ge=16, le=1_000_000)] | None = None
    network: str | None = None
    seed: Annotated[int, Meta(ge=0)] = 0

    def _orient(self, samples: Dataset) -> Dataset:
        return samples  # training turns its views itself

    def _fit(self, samples: Dataset, jobs: int | None) -> None:
        from partwise.methods.votes.votes_recipe import train_votes

        trained = train_votes(self, samples, jobs)
        self.classes_ = trained.classes
        self.rules_ = trained.rules
        self.thresholds_ = dict(zip(trained.classes, trained.thresholds, strict=True))
        self.suspects_ = trained.suspects
        self.turning_ = trained.turning
        self._adopt(trained.voter)

    def _adopt(self, voter: VotingNetwork) -> None:
        self.voter_ = voter
        self.stages_ = (VoteOutlining(voter.content.turned),) if voter.outlines else ()

    def _proposer(self, search: SearchOptions) -> Proposer:
        return partial(self.voter_.propose, search)

    def _write(self, file: ModelFile) -> None:
        voter = self.voter_
        file.header["settings"]["network"] = None  # a path of the machine that trained it
        file.header["scale"] = file.put(voter.scale)
        file.header["voter"] = file.put(voter)
        if voter.look:
            file.header["look"] = file.part("look").put(voter.look)
        write_weights(file, voter.network)
        for name, layer in voter.layers.items():
            file.part(f"head.{name}").add(weights=layer.weights.astype(np.float16), bias=layer.bias)

    def _read(self, file: ModelFile, extractor: Any) -> None:
        apart = {
            "network": read_weights(file),
            "layers": {},
            "scale": file.get(WorkingScale, file.header["scale"]),
            "classes": len(self.classes_),
        }
        voter = file.get(VotingNetwork, file.header["voter"], apart)
        channels = voter.content.channels
        layers = {}
        for name, shape in head.head_shapes(count_groups(voter.bands), channels).items():
            stored = file.part(f"head.{name}")
            weights = stored.array("weights", np.float16, *shape).astype(np.float32)
            layers[name] = Layer(weights, stored.array("bias", np.float32, shape[1]))
        look = None
        if voter.classes > 1:
            lengths = {"groups": count_groups(voter.bands), "outcomes": voter.classes + 1}
            look = file.part("look").get(SecondLook, file.header["look"], None, **lengths)
        self._adopt(replace(voter, layers=layers, look=look))
