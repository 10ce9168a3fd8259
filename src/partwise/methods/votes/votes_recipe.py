"""The outline of training: read the data's scale and symmetries, learn, calibrate, and finish."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from partwise.core.boxes import turned_corners
from partwise.core.dataset import Dataset, Sample, are_dots
from partwise.core.errors import log
from partwise.core.workers import parallel_map
from partwise.detect.candidates import Candidates
from partwise.detect.options import SearchOptions
from partwise.detect.scoring import ClassRule, Suspect, rule_from_boxes
from partwise.detect.turning import EIGHTHS, Turning, are_tall, have_turned_boxes, lie_every_way
from partwise.imaging.decode import read_header
from partwise.imaging.octaves import Octaves
from partwise.methods.votes.bands import count_groups
from partwise.methods.votes.head import VoteContent
from partwise.methods.votes.second_look_training import CloseUps, false_positives
from partwise.methods.votes.view_supply import ViewSupply
from partwise.methods.votes.views import CropPlanner
from partwise.methods.votes.votes_training import HeadTrainer
from partwise.methods.votes.voting_network import VotingNetwork
from partwise.methods.votes.working_scale import choose_scale
from partwise.network.pretrained import load_weights
from partwise.training.calibration import (
    Trial,
    calibrate,
    choose_threshold,
    curve_of_trials,
    evened_curve,
    list_suspects,
)
from partwise.training.mirroring import decide_mirroring
from partwise.training.preparation import prepare

if TYPE_CHECKING:
    from partwise.methods.votes.votes_detector import VotingDetector

_VIEWS_A_PICTURE = 36
_VIEWS_RANGE = 1024, 2048  # in all
_VIEWS_FOR_ANGLES = 1.5  # times as many, where the head learns every angle
_FIXED_COST = 0.3  # the share of a usual view's time that a smaller one does not save
_VIEWS_A_ROUND = 128  # of three bands; it bounds the memory
_LEAST_ROUNDS = 8  # so that calibration falls late in training
_FULL_RATE = 0.3  # the share of training after which the rate falls to 0
_FOLDS = 6  # of which one is held out
_MOST_HELD_OUT = 40  # pictures
_SPARE_SHARE = 1 / 3  # of a class's objects, which may be held out
_CALIBRATION = 0.65  # the share of training after which the held-out pictures are tried, and join
_LATE_EMPHASIS = 2  # times as often as the others are they shown from then on
_MINED_PICTURES = 16  # besides the held-out ones, whose false positives the second look learns
_COUNTED_PICTURES = 50  # besides the held-out ones, whose counts help to choose the thresholds
_LEAST_CUT = -0.5  # the raw score under which no threshold is likely
_EXPECTED_CUT = -0.15  # the raw score from which detections usually count


class TrainedVotes(NamedTuple):
    voter: VotingNetwork
    classes: list[str]
    rules: list[ClassRule]
    thresholds: list[float]
    suspects: list[Suspect]
    turning: Turning


def train_votes(settings: "VotingDetector", dataset: Dataset, jobs: int | None) -> TrainedVotes:
    data = prepare(dataset, settings.seed)
    network = load_weights(settings.network)
    # The added stages know upright boxes alone.
    turned = have_turned_boxes(data.samples) and not settings.stages
    samples = [sample if turned else replace(sample, corners=None) for sample in data.samples]
    classes = list(data.extents)
    outlined_classes = Dataset(sample for sample in samples if sample.outlines).counts()
    outlines = len(outlined_classes) == len(classes)
    planner = _plan_crops(settings, samples, turned)
    content = VoteContent(len(classes), planner.turned, outlines)
    supply = ViewSupply(planner, network, classes, count_groups(data.bands), content, jobs)
    trainer = HeadTrainer(supply, settings.seed, jobs)
    boxes, angles = zip(*(sample.turned_boxes for sample in samples), strict=True)
    rule = rule_from_boxes(boxes, vote=False, angles=angles if planner.turned else None)
    untrained = VotingNetwork(
        network,
        {},
        planner.scale,
        data.bands,
        len(classes),
        outlines,
        rule.max_iou,
        rule.max_cover,
        _shape_of_boxes(planner),
    )

    usual_views = settings.views or _count_views(len(samples), planner.turned)
    views = round(usual_views / (_FIXED_COST + (1 - _FIXED_COST) * planner.view_area))
    rounds = max(math.ceil(views * supply.groups / _VIEWS_A_ROUND), _LEAST_ROUNDS)
    rates = np.minimum(np.linspace(1, 0, rounds + 1) / (1 - _FULL_RATE), 1).tolist()
    held_out = _hold_out(samples)
    tried = [samples[number] for number in held_out]
    others = [number for number in range(len(samples)) if number not in held_out]

    def train_rounds(numbers: range, pictures: list[int], title: str) -> VotingNetwork:
        def train_round(number: int) -> None:
            first_and_last = rates[number], rates[number + 1]
            trainer.train_round(pictures, math.ceil(views / rounds), first_and_last)

        list(parallel_map(train_round, numbers, 1, title))
        return replace(untrained, layers=trainer.trained_layers())

    early_rounds = round(_CALIBRATION * rounds)
    early_voter = train_rounds(range(early_rounds), others, "Learning votes")
    search = partial(_search, early_voter)
    early_found = list(parallel_map(search, tried, jobs))
    look = None
    if len(classes) > 1:
        mined = others[:: len(others) // _MINED_PICTURES + 1]
        found = [*early_found, *parallel_map(search, [samples[number] for number in mined], jobs)]
        mistakes = {
            number: false_positives(samples[number], candidates)
            for number, candidates in zip(held_out + mined, found, strict=True)
        }
        close_ups = CloseUps(
            planner, network, classes, supply.groups, mistakes, usual_views, settings.seed, jobs
        )
        early_voter = replace(early_voter, look=close_ups.learn(without=held_out))
        look = close_ups.learn()
        del close_ups  # before more views take memory
    everything = others + held_out * _LATE_EMPHASIS
    voter = train_rounds(range(early_rounds, rounds), everything, "Learning from all pictures")

    counted = [samples[number] for number in others[:: len(others) // _COUNTED_PICTURES + 1]]
    found = list(parallel_map(partial(_search, voter, least=_LEAST_CUT), counted, jobs, "Counting"))
    voter = replace(voter, look=look)
    by_class = _try_out(early_voter, classes, tried, early_found, jobs)
    rule, thresholds = _calibrate(by_class, _try_out(voter, classes, counted, found, jobs), rule)
    rules = [rule] * len(classes)
    suspects = list_suspects(tried, classes, rules, by_class) if tried else []
    return TrainedVotes(voter, classes, rules, thresholds, suspects, _turning(planner))


def _count_views(pictures: int, turned: bool) -> int:
    views = np.clip(_VIEWS_A_PICTURE * pictures, *_VIEWS_RANGE)
    return int(views * _VIEWS_FOR_ANGLES if turned else views)


def _plan_crops(settings: "VotingDetector", samples: list[Sample], turned: bool) -> CropPlanner:
    scale = choose_scale(samples, len(Dataset(samples).counts()))
    rotate: str = settings.rotate
    if rotate == "auto":
        rotate = "any" if turned else "quarter" if lie_every_way(samples) else "none"
    turns = {"none": "no turns", "quarter": "quarter turns", "any": "any turn"}[rotate]
    log.info(f"Working at {scale.zoom:.2g} times the pictures' size, with {turns}.")
    return CropPlanner(samples, scale, decide_mirroring(settings.mirror, samples), rotate, turned)


def _shape_of_boxes(planner: CropPlanner) -> Literal["upright", "dots", "wide", "tall"]:
    if planner.turned:
        return "tall" if are_tall(planner.samples) else "wide"
    return "dots" if are_dots(planner.samples) else "upright"


def _turning(planner: CropPlanner) -> Turning:
    if planner.turned:
        return "predicted"
    return (
        "any" if planner.rotate == "any" or lie_every_way(planner.samples, EIGHTHS) else "upright"
    )


def _hold_out(samples: Sequence[Sample]) -> list[int]:
    """Some pictures from all over the data set, which leave most objects of each class."""
    totals = Dataset(samples).counts()
    spare = {label: _SPARE_SHARE * count for label, count in totals.items()}
    wanted = min(math.ceil(len(samples) / _FOLDS), _MOST_HELD_OUT)
    held_out: list[int] = []
    for number in np.random.default_rng(0).permutation(len(samples)).tolist():
        counts = Dataset([samples[number]]).counts()
        if len(held_out) < wanted and all(count <= spare[label] for label, count in counts.items()):
            held_out.append(number)
            spare |= {label: spare[label] - count for label, count in counts.items()}
    return sorted(held_out)


def _search(voter: VotingNetwork, sample: Sample, least: float = -np.inf) -> Candidates:
    picture = Octaves.of(sample.image)
    return voter.propose(SearchOptions(threshold=0), picture, np.array([least]), 1)


def _try_out(
    voter: VotingNetwork,
    classes: Sequence[str],
    samples: Sequence[Sample],
    found: Sequence[Candidates],
    jobs: int | None,
) -> list[list[Trial]]:
    """Take the second look at what was found, and give each class's trial in each picture."""

    def try_out(sample: Sample, peaks: Candidates) -> list[Trial]:
        if voter.look:
            peaks = voter.look_again(Octaves.of(sample.image), peaks, 1)
        size = read_header(sample.image).size
        trials = []
        for label, name in enumerate(classes):
            named = peaks[peaks.labels == label]
            corners = turned_corners(named.boxes, named.turns) if voter.content.turned else None
            boxes = named.bounding_boxes(size)
            trials.append(Trial.judge(boxes, named.scores, sample, name, corners))
        return trials

    searched = list(zip(samples, found, strict=True))
    by_picture = list(parallel_map(lambda pair: try_out(*pair), searched, jobs))
    return [[trials[label] for trials in by_picture] for label in range(len(classes))]


def _calibrate(
    held_out: list[list[Trial]], seen: list[list[Trial]], rule: ClassRule
) -> tuple[ClassRule, list[float]]:
    """From each class's trials. One head scores all classes, so they share a sigmoid.

    Pictures that the head has seen flatter its scores, but they steady the counts.
    """
    nothing = Trial.judge(np.empty((0, 4)), np.empty(0), Sample(np.zeros((1, 1))), "")
    pooled = [nothing, *(trial for trials in held_out for trial in trials)]
    rule, threshold = calibrate(rule, pooled, _EXPECTED_CUT)
    cut = rule.raw_score(threshold) if len(held_out) > 1 else _EXPECTED_CUT
    return rule, [
        choose_threshold(rule, curve_of_trials([nothing, *new]), cut, evened_curve(new + known))
        for new, known in zip(held_out, seen, strict=True)
    ]
