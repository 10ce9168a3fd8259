"""PyTorch is the oracle of the network's features, and of the head's gradients."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from skimage import data

from partwise.methods.votes import head, loss
from partwise.methods.votes.tape import Node, Tape
from partwise.methods.votes.targets import MASK_SIDE, Objects, crop_targets
from partwise.methods.votes.working_scale import WorkingScale
from partwise.network import mobilenet, pretrained
from partwise.network.graph import Graph, Program

torch = pytest.importorskip("torch")
F = torch.nn.functional


def published_network(pixels):
    """The maker's file as it is, with its structure read from the names of its arrays."""
    file = load_file(hf_hub_download(pretrained.REPOSITORY, pretrained.FILE_NAME))
    w = {name: torch.tensor(array) for name, array in file.items()}

    def convolve(x, name, norm=None, stride=1):
        filters = w[f"{name}.weight"]
        groups = x.shape[1] // filters.shape[1]
        x = F.conv2d(x, filters, w.get(f"{name}.bias"), stride, filters.shape[2] // 2, 1, groups)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts)) if norm else x

    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x = F.hardswish(convolve((pixels / 255 - mean) / deviation, "conv_stem", "bn1", 2))
    inner = F.relu(convolve(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"))
    x = x + convolve(inner, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    maps = {}
    for name in sorted(key[:10] for key in w if key.endswith("conv_pwl.weight")):
        activate = F.relu if name < "blocks.3" else F.hardswish
        stride = 2 if name.endswith(".0") and name != "blocks.4.0" else 1
        inner = activate(convolve(x, f"{name}.conv_pw", f"{name}.bn1"))
        inner = activate(convolve(inner, f"{name}.conv_dw", f"{name}.bn2", stride))
        if f"{name}.se.conv_reduce.weight" in w:
            summary = F.relu(convolve(inner.mean((2, 3), True), f"{name}.se.conv_reduce"))
            inner = inner * F.hardsigmoid(convolve(summary, f"{name}.se.conv_expand"))
        inner = convolve(inner, f"{name}.conv_pwl", f"{name}.bn3")
        x = maps[pixels.shape[2] // inner.shape[2]] = x + inner if x.shape == inner.shape else inner
    maps[32] = F.hardswish(convolve(x, "blocks.6.0.conv", "blocks.6.0.bn1"))
    pooled = F.hardswish(convolve(maps[32].mean((2, 3), True), "conv_head"))
    return maps, F.linear(pooled.flatten(1), w["classifier.weight"], w["classifier.bias"])


def test_features_are_those_of_the_published_network():
    cat = data.chelsea()[20:276, 90:346].transpose(2, 0, 1)[None].astype(np.float32)
    expected, classes = published_network(torch.tensor(cat))
    assert 281 <= classes.argmax() <= 285  # ImageNet's cats, so the oracle itself is right

    def build():
        pixels = Graph().input("pixels", 1, 3, "height", "width")
        maps = mobilenet.describe(pixels, pretrained.load_weights())
        return pixels.graph.finish({str(stride): tensor for stride, tensor in maps.items()})

    for stride, maps in zip(mobilenet.DEPTHS, Program(build)(pixels=cat), strict=True):
        error = maps - expected[stride].numpy()
        assert error.std() < 0.02 * maps.std()  # our weights are rounded to float16


class TorchOperations:
    rectify, add = staticmethod(F.relu), staticmethod(torch.add)

    def __init__(self, layers):
        self.layers = {
            name: [torch.tensor(array, requires_grad=True) for array in layer]
            for name, layer in layers.items()
        }

    def convolve(self, layer, maps, dilation=0):
        weights, bias = self.layers[layer]
        side = 3 if dilation else 1
        filters = weights.reshape(side, side, -1, len(bias)).permute(3, 2, 0, 1)
        return F.conv2d(maps, filters, bias, 1, dilation, max(dilation, 1))

    def enlarge(self, maps):
        return F.interpolate(maps, scale_factor=2.0)


def test_the_tape_and_the_graph_agree_with_torch(rng):
    def normal(*shape, deviation=1.0):
        return rng.normal(0, deviation, shape).astype(np.float32)

    layers = {
        name: head.Layer(normal(*shape, deviation=shape[0] ** -0.5), normal(shape[1]))
        for name, shape in head.head_shapes(1, 11).items()
    }
    features = [normal(2, 12 >> k, 16 >> k, depth) for k, depth in enumerate(head.INPUT_DEPTHS)]
    planes = [maps.transpose(0, 3, 1, 2).copy() for maps in features]
    pull = normal(2, 12, 16, 11)
    oracle, tape = TorchOperations(layers), Tape(layers)
    expected = head.cast_votes(oracle, list(map(torch.tensor, planes))).permute(0, 2, 3, 1)
    (expected * torch.tensor(pull)).sum().backward()

    votes = head.cast_votes(tape, [Node(maps, frozen=True) for maps in features])
    np.testing.assert_allclose(votes.maps, expected.detach(), atol=1e-3)
    for name, gradients in tape.gradients(votes, pull).items():
        for ours, theirs in zip(gradients, oracle.layers[name], strict=True):
            np.testing.assert_allclose(ours, theirs.grad, atol=1e-3 * theirs.grad.abs().max())

    def build():
        graph = Graph()
        result = head.cast_votes(head.GraphOperations(layers), list(map(graph.constant, planes)))
        return graph.finish({"votes": result})

    np.testing.assert_allclose(Program(build)()[0].transpose(0, 2, 3, 1), votes.maps, atol=1e-3)


def test_the_loss_has_the_gradient_of_its_formula(rng):
    boxes = np.array([[10.0, 12, 50, 60], [40, 30, 110, 90]])
    masks = rng.random((2, MASK_SIDE, MASK_SIDE)) < 0.6
    objects = Objects(boxes, np.array([0, 1]), np.zeros(2, bool), masks)
    scale = WorkingScale(zoom=1, least=30, usual=40, most=80, coarse_trust=1, crop=96, jitter=0.2)
    targets = crop_targets(objects, np.eye(2, 3), scale, rng)
    content = head.VoteContent(2, outlines=True)
    votes = rng.normal(0, 0.1, (144, content.channels)).astype(np.float32)
    votes[:, head.ERRORS] -= 1.3
    ours = loss.loss_gradient(votes, targets, scale.usual, content)

    every = torch.tensor(votes, requires_grad=True)
    voting, wanted = every[targets.cells], torch.tensor(targets.distances)
    weights = torch.tensor(targets.weights) * loss.object_weight(scale.usual)
    distances = head.reach_unit(scale.usual) * voting[:, head.DISTANCES].exp() - head.CELL
    cut = torch.tensor(targets.cut)
    distances = torch.where(cut, distances.minimum(wanted), distances)
    errors = (distances - wanted).abs() / (wanted[:, :2] + wanted[:, 2:]).repeat(1, 2)
    expected = voting[:, head.ERRORS].exp()
    emphasis = (loss.USUAL_ERROR / expected.detach().clamp(*loss.EMPHASISED)) ** loss.EMPHASIS
    likelihood = ~cut * ((errors.detach() + loss.LEAST_ERROR) / expected + expected.log())
    entropy = F.cross_entropy(voting[:, 9:11], torch.tensor(targets.labels), reduction="none")
    by_cell = loss.BOX_WEIGHT * (emphasis * errors).sum(1) + loss.ERROR_WEIGHT * likelihood.sum(1)
    total = (weights * (by_cell + loss.CLASS_WEIGHT * entropy)).sum()
    rows, patches = targets.patch_rows, torch.tensor(targets.patches)
    by_patch = F.binary_cross_entropy_with_logits(voting[rows, 11:], patches, reduction="none")
    total += loss.PATCH_WEIGHT * len(voting) * (weights[rows] * by_patch.mean(1)).mean()

    def area(reaches):
        return (reaches[:, :2] + reaches[:, 2:]).clamp_min(0).prod(1)

    shared = area(distances.minimum(wanted))
    overlaps = (shared / (area(distances) + area(wanted) - shared)).detach().clamp_min(0.1)
    qualities = torch.zeros(144)
    qualities[targets.cells] = overlaps * torch.tensor(targets.centrality)
    focal = F.binary_cross_entropy_with_logits(every[:, 0], qualities, reduction="none")
    (total + (focal * (every[:, 0].sigmoid() - qualities) ** 2).sum()).backward()
    assert cut.any()
    np.testing.assert_allclose(ours, every.grad, atol=1e-4)
