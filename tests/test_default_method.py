"""What ``train`` picks, with the pretrained network and without it."""

import os
import subprocess
import sys

import pytest
from PIL import Image
from scenes import scenes, write_coco

import partwise as pw
from partwise.cli import train_command
from partwise.cli.main import main
from partwise.core.methods import CLASSIFIERS
from partwise.network import pretrained


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Holds labels.json, and the class folders classes/."""
    monkeypatch.chdir(tmp_path)
    write_coco(tmp_path, scenes(4))
    for label in ("flag", "cross"):
        (tmp_path / "classes" / label).mkdir(parents=True)
        for number, sample in enumerate(scenes(3, labels=(label,))):
            Image.fromarray(sample.image).save(f"classes/{label}/{number}.png")
    return tmp_path


@pytest.fixture
def chosen(folder, monkeypatch):
    """Gives the detector, or the classifier's name and network, that a line would train."""
    choices = []
    monkeypatch.setattr(train_command, "_train_detector", lambda model, *_: choices.append(model))
    monkeypatch.setattr(
        train_command,
        "train_classifier",
        lambda _, __, method, *___, network: choices.append((method, network and str(network))),
    )

    def choose(line):
        assert main(["train", "-o", "new.pw", *line.split()]) == 0
        return choices.pop()

    return choose


@pytest.fixture
def offline(folder):
    """Runs a command in a process that has no weights, and may not ask the hub for them."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "empty")}
    environment["HF_HUB_CACHE"] = str(folder / "empty/hub")

    def run(line, check=""):
        program = f"import sys; from partwise.cli.main import main; status = main({line.split()})"
        command = [sys.executable, "-c", f"{program}\n{check}\nsys.exit(status)"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def unavailable(monkeypatch):
    def fail():
        raise pw.NetworkUnavailableError("Use --network.")

    monkeypatch.setattr(pretrained, "_fetch", fail)


@pytest.mark.parametrize(
    ("options", "method", "reason"),
    [
        ("", "votes", "most accurate"),
        ("--no-mirror --seed 3 --set stages=outline", "votes", "most accurate"),
        ("--features hog31", "dpm", "--features"),
        ("--published", "dpm", "--published"),
        ("--set seed=1 --set parts=6", "dpm", "--set parts"),
        ("--set C=0.01", "dpm", "--set C"),
        ("--layout", "dpm", "--layout"),
        ("--part top=0,0,1,0.5", "components", "named parts"),
    ],
)
def test_options_of_hand_made_methods_choose_them(chosen, capsys, options, method, reason):
    model = chosen(f"labels.json {options}")
    assert getattr(model, "detector", model).method == method
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "Using" in line]
    assert f"--method {method}" in line
    assert reason in line


def test_options_reach_the_method(chosen):
    model = chosen("labels.json --rotate quarter --network weights --set views=64")
    assert (model.rotate, model.network, model.views) == ("quarter", "weights", 64)
    assert chosen("classes --network weights") == (CLASSIFIERS[0], "weights")
    assert chosen("classes --published") == ("fisher", None)
    assert pw.LearnedLayout().detector.method == "dpm"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("labels.json --method hog --network weights", "--method hog takes no --network"),
        ("labels.json --set parts=6 --network weights", "--method dpm takes no --network"),
        ("labels.json --method votes --published", "takes no --published"),
        ("labels.json --method votes --features hog31", "no setting 'features'"),
        ("labels.json --set view=64", "--method votes has no setting 'view'"),
        ("labels.json --rotate half", "'half'"),
        ("classes --rotate any", "--rotate is for detectors"),
        ("labels.json --network weights", "its SHA-256 is not"),
        ("labels.json --network images", "no such file"),
    ],
)
def test_refusals(folder, capsys, line, message):
    (folder / "weights").mkdir()
    (folder / "weights/model.safetensors").write_bytes(b"other weights")
    assert main(["train", "-o", "new.pw", *line.split()]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (folder / "new.pw").exists()


def test_without_weights_hand_made_methods_stand_in(chosen, unavailable, capsys):
    assert chosen("labels.json --seed 2").method == "dpm"
    assert chosen("classes") == ("fisher", None)
    assert capsys.readouterr().err.count("needs no pretrained network. Use --network.") == 2


@pytest.mark.parametrize("options", ["--method votes", "--rotate quarter", "--set views=64"])
def test_without_weights_votes_that_were_asked_for_are_refused(
    folder, unavailable, capsys, options
):
    assert main(["train", "labels.json", "-o", "new.pw", *options.split()]) == 2
    assert capsys.readouterr().err.endswith("error: Use --network.\n")


def test_without_weights_compare_goes_on(folder, unavailable, capsys):
    assert main(["compare", "labels.json", "--method", "votes", "--method", "hog"]) == 0
    out = capsys.readouterr().out
    assert "\nhog " in out
    assert "votes was left out: Use --network." in out


@pytest.mark.parametrize(("data", "method"), [("labels.json", "votes"), ("classes", "network")])
def test_compare_reads_the_named_weights(folder, capsys, data, method):
    assert main(["compare", data, "--method", method, "--network", "images"]) == 2
    assert "model.safetensors: no such file" in capsys.readouterr().err


def test_offline_training_says_so_in_one_line(offline):
    result = offline("train labels.json -o new.pw")
    assert (result.returncode, pw.load("new.pw").method) == (0, "dpm")
    (line,) = [line for line in result.stderr.splitlines() if "could not be fetched" in line]
    assert "--method dpm" in line
    assert "--network" in line


@pytest.mark.parametrize("line", ["detect votes.pw images", "demo"])
def test_detecting_and_the_demo_never_touch_the_hub(offline, trained, line):
    trained("votes").save("votes.pw")
    result = offline(line, "assert 'huggingface_hub' not in sys.modules")
    assert result.returncode == 0, result.stderr
    assert "Found" in result.stderr


def test_check_estimates_the_default_first(folder):
    assert list(pw.check_dataset("labels.json").training) == ["votes", "dpm", "hog"]
