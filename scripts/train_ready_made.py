"""Train the ready-made models, measure them on pictures that they have not seen, and note both."""

import argparse
import json
import sys
import warnings
from pathlib import Path

import partwise as pw

ROOT = Path(__file__).parent.parent
READY = ROOT / "src/partwise/ready"
sys.path.insert(0, str(ROOT / "benchmarks"))


def face(data: Path):
    import faces
    import validation

    model = pw.CascadeDetector().fit(faces.training_set(data))
    model.classes_ = ["face"]
    test = faces.cmu_mit(data)
    # Its held-out faces are crops, which outnumber the backgrounds as they never do in photographs.
    f1s = validation.face_f1s(data)
    model.threshold_ = max(f1s, key=f1s.get)
    return model, {
        "finds": "Upright faces seen from the front, from 29 px. The box holds the whole head.",
        "credit": "Caltech 10,000 Web Faces (Angelova, Abu-Mostafa and Perona), as cropped by "
        "James Hays, with his scenes without faces.",
        "accuracy": f"Recall {faces.recall(test, faces.detect(model, test), 50)} at 50 false "
        "detections on CMU+MIT.",
    }


def person(data: Path):
    train, test = (pw.read_dataset(data / f"pedestrians/{name}.json") for name in ("train", "test"))
    scenes = sorted((data / "backgrounds").glob("*.jpg"))[::3]
    model = pw.DeformablePartModel().fit(train + [pw.Sample(path) for path in scenes])
    mean = pw.evaluate_detector(model, test).mean
    return model, {
        "finds": "People who stand or walk, seen whole, from about 130 px tall. It outlines them "
        "too.",
        "credit": "85 pictures of Penn-Fudan (Wang, Shi, Song and Shen), and Caltech backgrounds "
        "(Weber).",
        "accuracy": f"AP50 {mean.ap50:.3f} and mask AP50 {mean.mask_ap50:.3f} on the other 85 "
        "pictures of Penn-Fudan.",
    }


def car_side(data: Path):
    import uiuc

    model = pw.HOGDetector().fit(uiuc.training_set(data))
    test = uiuc.scenes(data, many_scales=True)
    found = list(model.detect_all([scene.image for scene in test], threshold=0))
    return model, {
        "finds": "Cars seen from the side, from about 80 px long.",
        "credit": "UIUC cars (Agarwal, Awan and Roth).",
        "accuracy": f"Recall at equal error {uiuc.equal_error(test, found, True)} on UIUC's test "
        "set of many scales.",
    }


if __name__ == "__main__":
    trainers = {"face": face, "person": person, "car-side": car_side}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--only", nargs="+", choices=trainers, default=list(trainers))
    arguments = parser.parse_args()
    about = json.loads((READY / "about.json").read_bytes())
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    for name in arguments.only:
        model, about[name] = trainers[name](arguments.data)
        model.save(READY / f"{name}.pw")
    (READY / "about.json").write_text(json.dumps(about, indent=2) + "\n")
