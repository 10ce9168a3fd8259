"""``partwise label``"""

import contextlib
import threading
import webbrowser
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from partwise.cli import params
from partwise.cli.claims import claim_model
from partwise.cli.console import counted, say
from partwise.core.errors import require
from partwise.core.methods import DEFAULT_DETECTOR, DETECTORS, class_of
from partwise.core.ownership import guard


def label(
    pictures: Annotated[Path, Argument(metavar="PICTURES", help="A folder of pictures.")],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="LABELS.json", help="The labels to write, or go on with."),
    ],
    start: Annotated[
        Path | None, Option("--from", metavar="DATA", help="Start from labels of any format.")
    ] = None,
    images: params.Images = None,
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="The final model. Default: LABELS.pw."),
    ] = None,
    method: Annotated[str, Option(metavar="NAME", help="Of the final model.")] = DEFAULT_DETECTOR,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Default: a free one.")] = 0,
    browser: Annotated[bool, Option("--browser/--no-browser", help="Open the link.")] = True,
    network: params.Network = None,
    jobs: params.Jobs = None,
) -> None:
    """Label pictures in the browser, with suggestions from a model that learns along."""
    require(
        find_spec("starlette") and find_spec("uvicorn"),
        'Labelling needs Starlette and Uvicorn. In a clone of partwise: pip install ".[label]"',
    )
    from partwise.io.datasets import read_dataset
    from partwise.label.label_file import LabelFile
    from partwise.label.project import Project
    from partwise.label.server import LabelServer
    from partwise.label.session import Session

    require(method in DETECTORS, f"There is no method {method!r}; choose {', '.join(DETECTORS)}.")
    require(output.suffix.lower() == ".json", f"{output}: the labels' name must end in .json.")
    require(pictures.is_dir(), f"{pictures}: no such folder.")
    if start is None:
        params.refuse_unused("{} needs --from.", images=images)
    guard().reads([start])
    guard().claim(output, recognise=lambda _: True)  # the file itself knows whose it is
    file = LabelFile(output, read_dataset(start, images=images) if start else None)
    project = Project(pictures, file)
    claim_model(model := model or output.with_suffix(".pw"))
    if start:
        project.save()
        require(not project.save_error, project.save_error)
    settings = {"network": str(network)} if network and method == "votes" else {}
    session = Session(project, class_of(method)(**settings), model, network, jobs)
    server = LabelServer(session, port)
    done = sum(labels.done for labels in project.worked_on().values())
    say(f"{counted(len(project.paths), 'picture')}, {done} done. Open this link; Ctrl+C stops.")
    print(server.link, flush=True)
    if browser:
        threading.Thread(target=webbrowser.open, args=(server.link,), daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        server.run()
    session.assistant.close()
    if project.save_error:
        project.save()
    require(not project.save_error, f"The last changes are not saved. {project.save_error}")
