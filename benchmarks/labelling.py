"""A script plays the user of `partwise label`, from the true labels. Keep the machine idle.

It accepts what is right, and corrects the rest. Each box drawn, suggestion rejected or accepted
alone, and each key that finishes a picture is one action. It looks at a new picture for
PARTWISE_SECONDS, by default 2, and its actions take no time. A person gives the model far longer.
"""

import os
import shutil
import tempfile
import threading
import time
import uuid
import warnings
from pathlib import Path

import numpy as np
from accuracy import split
from common import photographs, run, seconds
from PIL import Image

import partwise as pw
from partwise.core.overlaps import overlapping
from partwise.label.edits import Finish, Put, Reject
from partwise.label.label_file import LabelFile
from partwise.label.project import Project
from partwise.label.server import LabelServer
from partwise.label.session import Session

SETS = os.environ.get("PARTWISE_SETS", "").split() or ("nuclei", "parked_planes", "pedestrians")
LOOKING = float(os.environ.get("PARTWISE_SECONDS", 2))


def _session(folder: Path) -> Session:
    project = Project(folder, LabelFile(folder / "labels.json"))
    return Session(project, pw.VotingDetector(), folder / "labels.pw")


def _put(box) -> Put:
    return Put(uuid.uuid4().hex, "object", tuple(map(float, box)))


def _wait(session: Session, number: int) -> float:
    """Seconds until the picture has suggestions that have learned from every change."""
    start = time.perf_counter()
    while not session.picture(number)["learned"]:
        assert time.perf_counter() < start + 60, session.assistant.status
        time.sleep(0.05)
    return time.perf_counter() - start


def _correct(session: Session, number: int, truth: np.ndarray) -> int:
    """Finish a picture in the cheaper of two ways, and return the actions that it took."""
    picture = session.picture(number)
    threshold = picture["state"]["threshold"]
    shown = [one["box"] for one in picture["suggestions"] if one["score"] >= threshold]
    boxes = np.reshape(shown, (-1, 4))
    pairs = overlapping(boxes, truth, 0.5).best_pairing()
    wrong, missed = np.delete(boxes, pairs.left, axis=0), np.delete(truth, pairs.right, axis=0)
    edits = [*map(_put, boxes[pairs.left]), *map(_put, missed)]
    session.edit(number, [*edits, *(Reject(tuple(box)) for box in wrong.tolist()), Finish(True)])
    # Reject the wrong ones and accept the rest, or accept the right ones and reject the rest.
    return min(len(wrong), len(pairs.left)) + len(missed) + 1


def actions(data: Path):
    for name in SETS:
        samples = split(data, name)[0]
        with tempfile.TemporaryDirectory() as folder:
            for sample in samples:
                Path(folder, sample.path.name).symlink_to(sample.path.resolve())
            session = _session(Path(folder))
            by_path = {sample.path.resolve(): sample.boxes for sample in samples}
            truths = [by_path[path] for path in session.project.paths]
            truths = [boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= 1] for boxes in truths]
            objects = sum(map(len, truths))
            number = next(k for k, boxes in enumerate(truths) if len(boxes) >= 3)
            for box in truths[number][:3]:
                time.sleep(1.5)  # drawing it
                session.edit(number, [_put(box)])
            first, waits = _wait(session, number), []
            truths[number] = truths[number][3:]
            count = 3 + _correct(session, number, truths[number])
            while (number := session.state(number)["next"]) is not None:
                waits.append(_wait(session, number))
                time.sleep(max(LOOKING - waits[-1], 0))
                session.picture(number)
                count += _correct(session, number, truths[number])
            session.assistant.close()
        yield (
            f"{name}: actions for {objects} boxes in {len(truths)} pictures",
            f"{count}, {1 - count / objects:.0%} fewer; first suggestions after {first:.1f} s; "
            f"learned after {np.median(waits):.1f} s, at most {max(waits):.1f} s",
        )


def large_folder(_: Path):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(10_000):
            Image.new("L", (8, 8)).save(Path(folder, f"{number}.png"))
        took = seconds(lambda: _session(Path(folder)).picture(0))
    yield "Opening a folder of 10,000 pictures, after Python's start", f"{took:.1f} s"


_DRAG = """async () => {
  const canvas = document.querySelector("canvas");
  canvas.setPointerCapture = () => {};
  const send = (kind, at) =>
    canvas.dispatchEvent(new PointerEvent(kind, { clientX: at, clientY: at, shiftKey: true }));
  send("pointerdown", 100);
  const start = performance.now();
  for (let frame = 0; frame < 120; frame++) {
    send("pointermove", 110 + frame);
    await new Promise(requestAnimationFrame);
  }
  return 120000 / (performance.now() - start);
}"""
_TURN = """async () => {
  const [name, start] = [document.querySelector("#name"), performance.now()];
  const before = name.textContent;
  document.querySelector("#following").click();
  while (name.textContent === before || !name.textContent.includes("jpg")) {
    await new Promise(requestAnimationFrame);
  }
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""


def page(data: Path):
    """In headless Chromium without a GPU, at 1280x720, while the model learns."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        for number, photograph in enumerate(photographs(data, (1600, 1200), 8)):
            Image.fromarray(photograph).save(Path(folder, f"{number}.jpg"))
        session = _session(Path(folder))
        corners = np.random.default_rng(0).uniform(0, (1570, 1170), (2000, 2))
        session.edit(0, [_put([*corner, *corner + 30]) for corner in corners])
        server = LabelServer(session)
        threading.Thread(target=server.run, daemon=True).start()
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.goto(server.link)
        tab.wait_for_timeout(3000)
        yield "Dragging among 2,000 marks", f"{tab.evaluate(_DRAG):.0f} frames a second"
        tab.reload()
        turns = [tab.wait_for_timeout(1500) or tab.evaluate(_TURN) for _ in range(7)]
        yield "Showing the next picture, 1600x1200", f"{np.median(turns) / 1e3:.2f} s"
        server.stop()
        session.assistant.close()


if __name__ == "__main__":
    warnings.simplefilter("ignore", pw.PartwiseWarning)
    run(__doc__, [actions, large_folder, page])
