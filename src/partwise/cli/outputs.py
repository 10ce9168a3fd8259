"""Where `detect` and `propose` put their results. Each picture's are written and then forgotten."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partwise.cli import params
from partwise.cli.label_folder import replacing_labels
from partwise.core.dataset import Dataset
from partwise.core.detections import Detections
from partwise.core.errors import warn
from partwise.core.files import replacing
from partwise.core.workers import parallel_map
from partwise.imaging.decode import read_header
from partwise.io.frames import Frame, is_video, writing_video
from partwise.io.progress import Journal
from partwise.io.results import json_pieces, result_rows
from partwise.io.writers import FOLDER_FORMATS, csv_line, write_dataset
from partwise.plot.annotate import annotate, numbered_masks, save_picture
from partwise.plot.heat_overlay import overlay_heat

Results = Iterator[tuple[Frame, Detections]]


def category_ids(pictures: Dataset, classes: Sequence[str]) -> dict[str, Any]:
    """The ids of a COCO input, and unused ones for classes that it lacks."""
    ids = dict(pictures.category_ids)
    for label in classes:
        if label not in ids and pictures and pictures[0].image_id is not None:
            numbers = [number for number in ids.values() if isinstance(number, int)]
            ids[label] = 1 + max(numbers, default=0)
            warn(
                f"The annotation file has no category {label!r}; its rows get category_id "
                f"{ids[label]}."
            )
    return ids


def _numbered(path: Path, frame: Frame) -> Path:
    return path if frame.number is None else path.with_stem(f"{path.stem}-{frame.number:06}")


def write_results(
    results: Results,
    format: str,
    output: Path | None,
    classes: Sequence[str],
    ids: dict[str, Any],
    journal: Journal | None = None,
) -> None:
    """A run that read nothing does not replace earlier results."""
    first = list(itertools.islice(results, 1))
    if output and not first and not (journal and journal.resumed):
        warn(f"No picture could be searched, so {output} was not written.")
        return
    results = itertools.chain(first, results)
    entries = (
        {
            "file_name": frame.sample.name,
            **frame.place,
            "detections": result_rows(frame.sample, found, ids, frame.place),
        }
        for frame, found in results
    )
    if format == "jsonl":
        with journal.writing() if journal else _printing() as add:
            for entry in entries:
                add(entry)
    elif format == "json":
        params.write_text(
            json_pieces(row for entry in entries for row in entry["detections"]), output
        )
    else:
        assert output
        samples = (
            found.as_sample(
                frame.sample.image,
                name=str(_numbered(Path(frame.sample.name), frame)),
                image_id=frame.sample.image_id,
            )
            for frame, found in results
        )
        place = replacing_labels(output) if format in FOLDER_FORMATS else nullcontext(output)
        with place as target:
            write_dataset(samples, target, format, classes=classes, category_ids=ids)


@contextmanager
def _printing() -> Iterator[Callable[[dict[str, Any]], None]]:
    yield lambda entry: print(json.dumps(entry), flush=True)


class Tally:
    """The number of objects of each class, in all and, in a CSV file, in each picture."""

    def __init__(self, classes: Sequence[str], path: Path | None, stack: ExitStack) -> None:
        self.classes = classes
        self.pictures = 0
        self.objects = Counter[str]()
        self._path = path
        self._stack = stack
        self._stream: Any = None

    def add(self, name: str, number: int | None, labels: Iterable[str]) -> None:
        counts = Counter(labels)
        self.pictures += 1
        self.objects += counts
        if self._path:
            lines = [csv_line(name, number, label, counts[label]) for label in self.classes]
            if self._stream is None:
                self._stream = self._stack.enter_context(replacing(self._path))
                lines.insert(0, csv_line("file_name", "frame", "label", "count"))
            self._stream.write("".join(lines).encode(errors="surrogateescape"))

    def passing(self, results: Results) -> Results:
        for frame, found in results:
            self.add(frame.sample.name, frame.number, found.labels.tolist())
            yield frame, found


@dataclass(frozen=True)
class Illustrator:
    """For each kind of picture that is wanted, the file that belongs to each source."""

    classes: Sequence[str]
    drawn: dict[Path, Path]
    masked: dict[Path, Path]
    heated: dict[Path, Path]
    heat_of: Callable[[Any], Any] | None

    def _illustrate(self, result: tuple[Frame, Detections]) -> tuple[Frame, Detections, Any]:
        frame, found = result
        picture = None
        image = frame.sample.image
        source = frame.source or Path()
        if source in self.drawn:
            picture = annotate(image, found, self.classes)
            if not is_video(source):
                save_picture(picture, _numbered(self.drawn[source], frame))
        if source in self.masked:
            numbers = numbered_masks(found, read_header(image).size)
            save_picture(numbers, _numbered(self.masked[source], frame))
        if source in self.heated and self.heat_of:
            heat = overlay_heat(image, self.heat_of(image))
            save_picture(heat, _numbered(self.heated[source], frame))
        return frame, found, picture if is_video(source) else None

    def passing(self, results: Results, jobs: int | None) -> Results:
        if not (self.drawn or self.masked or self.heated):
            yield from results
            return
        done = parallel_map(self._illustrate, results, jobs)
        for source, group in itertools.groupby(done, lambda result: result[0].source):
            with ExitStack() as stack:
                add = None
                if source and source in self.drawn and is_video(source):
                    add = stack.enter_context(writing_video(self.drawn[source]))
                for frame, found, picture in group:
                    if add:
                        add(picture, frame.place["time"])
                    yield frame, found
