"""Where the commands that search put their results. Each picture's are then forgotten."""

import io
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from partwise.cli import params
from partwise.cli.label_folder import replacing_labels
from partwise.core.dataset import Dataset, ImageLike
from partwise.core.detections import Detections
from partwise.core.errors import warn
from partwise.core.files import replacing
from partwise.core.workers import parallel_map
from partwise.imaging.decode import read_header
from partwise.io.frames import Frame, is_video, writing_video
from partwise.io.progress import Journal
from partwise.io.results import json_pieces, result_rows
from partwise.io.writers import FOLDER_FORMATS, csv_line, write_dataset
from partwise.plot.annotate import annotate, draw_counting_line, numbered_masks, save_picture
from partwise.plot.heat_overlay import overlay_heat
from partwise.quantify.cutouts import cut_out

Results = Iterator[tuple[Frame, Detections]]
RowsOf = Callable[[Frame, Detections], list[dict[str, Any]]]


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
    rows_of: RowsOf | None = None,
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
            "detections": rows_of(frame, found)
            if rows_of
            else result_rows(frame.sample, found, ids, frame.place),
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


class CsvOutput:
    """A table that replaces an earlier file only once it has something to say."""

    def __init__(self, path: Path | None, stack: ExitStack) -> None:
        self.path = path
        self._stack = stack
        self._stream: Any = None

    def add(self, titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        if not self.path:
            return
        lines = [csv_line(*row) for row in rows]
        if self._stream is None:
            self._stream = self._stack.enter_context(replacing(self.path))
            lines.insert(0, csv_line(*titles))
        self._stream.write("".join(lines).encode(errors="surrogateescape"))


def tabulating(
    results: Results, table: CsvOutput, columns_of: Callable[..., dict[str, Any]], jobs: int | None
) -> Results:
    """Add a row for each object."""

    def measured(result: tuple[Frame, Detections]) -> tuple[Frame, Detections, dict[str, Any]]:
        return *result, columns_of(result[0].image, result[1])

    for frame, found, columns in parallel_map(measured, results, jobs):
        cells = (map(_as_cell, column.tolist()) for column in columns.values())
        rows = ((frame.sample.name, frame.number, *row) for row in zip(*cells, strict=True))
        table.add(("file_name", "frame", *columns), rows)
        yield frame, found


def _as_cell(value: Any) -> Any:
    """Seven digits, whatever the unit. What could not be measured stays empty."""
    if isinstance(value, float):
        return None if math.isnan(value) else float(f"{value:.7g}") + 0.0
    return value


def save_crops(image: ImageLike, found: Detections, target: Path) -> None:
    """Each is named ``target`` and its id. A PNG file cannot hold every picture's values."""
    ids = range(1, len(found) + 1) if found.ids is None else found.ids.tolist()
    glimpses = itertools.count(1)
    for number, planes in zip(ids, cut_out(image, found), strict=True):
        path = target.with_stem(f"{target.stem}_{number or f'0.{next(glimpses)}':0>4}")
        pixels = planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)
        if planes.dtype == np.uint8 and len(planes) in (1, 3):
            save_picture(Image.fromarray(np.ascontiguousarray(pixels)), path)
            continue
        import tifffile

        kind = "rgb" if len(planes) == 3 else "minisblack"
        content = io.BytesIO()
        tifffile.imwrite(
            content, pixels, photometric=kind, planarconfig="contig" if len(planes) > 1 else None
        )
        with replacing(path.with_suffix(".tif")) as stream:
            stream.write(content.getvalue())


@dataclass(frozen=True)
class Illustrator:
    """For each kind of picture that is wanted, the file that belongs to each source."""

    classes: Sequence[str]
    drawn: dict[Path, Path]
    masked: dict[Path, Path]
    heated: dict[Path, Path]
    cropped: dict[Path, Path]
    heat_of: Callable[[Any], Any] | None
    parts: bool
    line: Sequence[float] | None

    def _illustrate(self, result: tuple[Frame, Detections]) -> tuple[Frame, Detections, Any]:
        frame, found = result
        picture = None
        image = frame.sample.image
        source = frame.source or Path()
        if source in self.drawn:
            picture = annotate(image, found, self.classes, parts=self.parts)
            if self.line:
                draw_counting_line(picture, self.line)
            if not is_video(source):
                save_picture(picture, _numbered(self.drawn[source], frame))
        if source in self.masked:
            numbers = numbered_masks(found, read_header(image).size)
            save_picture(numbers, _numbered(self.masked[source], frame))
        if source in self.heated and self.heat_of:
            heat = overlay_heat(image, self.heat_of(image))
            save_picture(heat, _numbered(self.heated[source], frame))
        if source in self.cropped:
            save_crops(image, found, _numbered(self.cropped[source], frame))
        return frame, found, picture if is_video(source) else None

    def passing(self, results: Results, jobs: int | None) -> Results:
        if not (self.drawn or self.masked or self.heated or self.cropped):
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
