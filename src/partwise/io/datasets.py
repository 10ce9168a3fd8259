"""`read_dataset`: one entry for every annotation format, which is told by its content."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from partwise.core.dataset import Dataset
from partwise.core.errors import PartwiseError, require, warn
from partwise.core.files import PathLike
from partwise.imaging.decode import PICTURE_SUFFIXES
from partwise.imaging.dot_size import with_dot_sizes
from partwise.io import cvat, yolo
from partwise.io.coco import read_coco, read_results
from partwise.io.dot_files import pair_with_dot_pictures, read_dot_pictures, read_dot_tables
from partwise.io.dota import find_dota, read_dota
from partwise.io.folders import (
    SPLITS,
    class_name,
    files_in,
    list_files,
    read_backgrounds,
    read_crops,
    require_folder,
    split_name,
    subfolders,
)
from partwise.io.imglab import read_imglab
from partwise.io.label_maps import warn_of_unlabelled, without_label_maps
from partwise.io.labelme import is_labelme, read_labelme
from partwise.io.masks import are_masks, attach_masks, pair_with_masks, read_masked, turned_by_masks
from partwise.io.tables import Table, open_table, read_table, why_no_table
from partwise.io.text import (
    files_of,
    format_of,
    glimpse,
    numbered_lines,
    parse_json,
    parse_xml,
    parses,
)
from partwise.io.voc import find_annotations, find_splits, read_voc, read_voc_split

_TABLES = (".csv", ".tsv")
_SETTINGS = yolo.SETTINGS_SUFFIXES
ANNOTATION_SUFFIXES = frozenset({".json", ".jsonl", ".xml", ".txt", *_TABLES, *_SETTINGS})
_SIDECARS = frozenset({".txt", ".json", ".xml", ".mat", ".npy", ".h5", *_TABLES})
_DOT_TITLES = re.compile(rb"(?i)\bx\W+y\b|axis-0")
Reader = Callable[[Path | None], Dataset]  # given the folder of the pictures, if it was named


def read_dataset(
    path: PathLike,
    *,
    images: PathLike | None = None,
    split: str | None = None,
    labels: Iterable[str] | None = None,
    negatives: PathLike | None = None,
    dot_size: float | None = None,
    turned: bool = False,
) -> Dataset:
    """Read labelled pictures. Only the pictures' sizes are read now, unless dots need a size.

    Parameters
    ----------
    path : str or Path
        A file or a folder of COCO, Pascal VOC, YOLO, DOTA, LabelMe, CVAT, imglab, Open Images or
        CSV labels; a folder of pictures with PNG masks or dots; a folder of class folders; or a
        flat folder of crops.
    images : str or Path, optional
        The folder of the pictures, where they do not lie near the annotations.
    split : str, optional
        Such as "train". By default VOC, YOLO, CVAT and CSV labels are read whole.
    labels : iterable of str, optional
        Keep only these classes.
    negatives : str or Path, optional
        A folder of pictures that hold none of the objects.
    dot_size : float, optional
        The diameter in pixels of objects that are marked by dots. Default: told from the pictures.
    turned : bool, default False
        Take a turned box from each object's mask.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> pw.read_dataset("train.json").counts()
    {'flag': 28}
    >>> pw.read_dataset("scenes", labels=["cross"]).counts()
    {'cross': 6}
    """
    source = Path(path)
    folder, backgrounds = (Path(name) if name else None for name in (images, negatives))
    try:
        require(source.exists(), f"{source}: no such file or folder.")
        if folder:
            require_folder(folder)
        if split:
            splits = list_splits(source, backgrounds)
            name = split if split in splits else split_name(split)
            require(
                name in splits,
                f"{source}: there is no split {split!r}. "
                + (f"It has: {', '.join(splits)}." if splits else "It has no splits."),
            )
            dataset = splits[name](folder)
        else:
            dataset = _read(source, backgrounds, folder)
    except OSError as error:
        raise PartwiseError(
            f"{error.filename or source}: cannot be read: {error.strerror}."
        ) from error
    require(dataset, f"{source}: {f'the split {split!r}' if split else 'it'} names no pictures.")
    require(
        any(not sample.path or sample.path.is_file() for sample in dataset),
        f"{source}: none of its pictures was found; the first would be {dataset[0].path}. "
        "Name their folder with --images.",
    )
    dataset = attach_masks(dataset)
    _note_spellings(dataset)
    if labels:
        dataset = dataset.only([labels] if isinstance(labels, str) else labels)
    require(
        dot_size is None or any(sample.dots is not None for sample in dataset),
        f"{source}: its labels are no dots, so they need no size.",
    )
    samples = with_dot_sizes(dataset, dot_size)
    if turned:
        require(
            any(sample.outlines for sample in samples),
            f"{source}: it has no masks to turn boxes by.",
        )
        samples = list(map(turned_by_masks, samples))
    dataset = Dataset(samples, dataset.category_ids)
    return _with_backgrounds(dataset, backgrounds) if backgrounds else dataset


def _with_backgrounds(dataset: Dataset, folder: Path) -> Dataset:
    backgrounds = read_backgrounds(folder)
    empty = {sample.path.resolve() for sample in backgrounds if sample.path}
    for sample in dataset:
        require(
            not (len(sample.boxes) and sample.path and sample.path.resolve() in empty),
            f"{folder}: negatives must hold no object, but {sample.name} here has labelled ones.",
        )
    return dataset + backgrounds


def _note_spellings(dataset: Dataset) -> None:
    usual: dict[str, str] = {}
    for name in sorted({name for sample in dataset for name in sample.labels.tolist()}):
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
        if (first := usual.setdefault(letters or name, name)) != name:
            warn(f"The classes {first!r} and {name!r} differ only in spelling. Both are kept.")


def list_splits(source: Path, negatives: Path | None = None) -> dict[str, Reader]:
    """The parts of a data set by name: its lists, its files, its folders, or a column's values."""
    splits = _splits_as_spelled(source, negatives)
    usual = [split_name(name) for name in splits]
    return {
        name if usual.count(name) == 1 else spelled: splits[spelled]
        for name, spelled in zip(usual, splits, strict=True)
    }


def _splits_as_spelled(source: Path, negatives: Path | None) -> dict[str, Reader]:
    suffix = source.suffix.lower()
    if source.is_dir():
        if (settings := yolo.find_settings(source)) and (splits := yolo.splits_of(settings)):
            return splits
        parts = _parts_of(source)
        if len(parts) == 1 and (inner := list_splits(_only_part(source, parts), negatives)):
            return inner
        return {name: partial(_read, path, negatives) for name, path in parts.items()}
    if suffix in _SETTINGS:
        return yolo.splits_of(source)
    if suffix in _TABLES and (table := open_table(source)):
        return {name: partial(read_table, table, split=name) for name in table.splits()}
    if suffix == ".xml" and format_of(source) == "cvat":
        root = parse_xml(source)
        names = cvat.subsets_of(root)
        return {name: partial(cvat.read_cvat, source, root, subset=name) for name in names}
    return {}


def _parts_of(folder: Path) -> dict[str, Path]:
    if lists := find_splits(folder):
        return lists
    files = _whole_sets(folder)
    # With a file for each split, train/ and test/ only hold the pictures.
    for base in (folder, *subfolders(folder, "labels")) if len(files) < 2 else ():
        folders = {path.name: path for path in subfolders(base)}
        names = set(map(split_name, folders))
        if "train" in names and names & {"val", "test"}:
            return folders
    stems = [path.stem for path in files]
    return {path.stem if stems.count(path.stem) == 1 else path.name: path for path in files}


def _whole_sets(folder: Path) -> list[Path]:
    """Files that each label many pictures. Beside Pascal VOC, they count as its by-products."""
    places = [folder, *subfolders(folder, "annotations")]
    sets = []
    for path in (path for place in places for path in files_in(place, ".xml", ".json")):
        format = format_of(path)
        if format == "voc":
            return []
        is_unreadable_split = format is None and split_name(path.stem) in SPLITS
        if format in ("coco", "cvat", "imglab") or is_unreadable_split:
            sets.append(path)
    tables = (path for place in places for path in files_in(place, *_TABLES))
    return sets or list(filter(_is_table, tables))


def _dot_tables(folder: Path) -> list[Table]:
    """Those that each belong to one picture. A faulty one is reported."""
    tables = []
    for path in list_files(folder, frozenset(_TABLES)):
        try:
            tables.append(open_table(path))
        except PartwiseError:
            if _DOT_TITLES.search(glimpse(path)):
                raise
    return [table for table in tables if table and table.is_of_one_picture]


def _is_table(path: Path) -> bool:
    """A faulty file counts if it names pictures, so that its fault is reported."""
    try:
        table = open_table(path)
        return table is not None and not table.is_of_one_picture
    except PartwiseError:
        return _names_pictures(path)


def _names_pictures(path: Path) -> bool:
    content = glimpse(path).lower()
    return any(suffix.encode() in content for suffix in PICTURE_SUFFIXES)


def _read(source: Path, negatives: Path | None, images: Path | None) -> Dataset:
    if not source.is_dir():
        return _read_file(source, images)
    if settings := yolo.find_settings(source):
        return yolo.read_settings(settings, images)
    if not _whole_sets(source) and (files := find_annotations(source)):
        return read_voc(files, images)
    if parts := _parts_of(source):
        return _read(_only_part(source, parts), negatives, images)
    if files := files_of("labelme", list_files(source, frozenset({".json"}))):
        return read_labelme(files, images)
    if files := find_dota(source):
        return _noting_the_rest(read_dota(files, images), source)
    if tables := _dot_tables(source):
        return _noting_the_rest(read_dot_tables(tables, images), source)
    if yolo.holds_yolo(source):
        return yolo.read_yolo(source, images)
    pairs = pair_with_masks(source, besides=negatives)
    if are_masks(pairs):
        return read_masked(pairs, class_name(source))
    if dotted := pair_with_dot_pictures(source):
        return read_dot_pictures(dotted)
    if files := [path for path in files_in(source, ".json") if format_of(path) == "results"]:
        return _read_json(_only_part(source, {path.name: path for path in files}), images)
    _refuse_unread_labels(source)
    return read_crops(source, besides=negatives)


def _noting_the_rest(dataset: Dataset, folder: Path) -> Dataset:
    """Name the folder's pictures that have no file of labels."""
    taken = {sample.path.absolute() for sample in dataset if sample.path}
    pictures = list_files(folder)
    others = [path for path in pictures if path.absolute() not in taken]
    if skipped := without_label_maps(others, folder, among=pictures):
        warn_of_unlabelled(skipped)
    return dataset


def _only_part(source: Path, parts: dict[str, Path]) -> Path:
    require(
        len(parts) == 1,
        f"{source}: it holds several sets ({', '.join(list(parts)[:4])}). Name the one to read, "
        "by its path or with --split.",
    )
    return next(iter(parts.values()))


def _refuse_unread_labels(folder: Path) -> None:
    """Scenes with labels in a format that is not read must not pass for crops."""
    advice = "If the pictures near it are tight crops, move it away."
    for table in files_in(folder, *_TABLES):
        open_table(table)  # for its fault, if it has one
        raise PartwiseError(f"{why_no_table(table)}. {advice}")
    stems = {path.stem for path in list_files(folder)}
    beside = [path for path in list_files(folder, _SIDECARS) if path.stem in stems]
    documents = files_in(folder, ".json", ".xml")
    doubtful = [path for path in documents if _names_pictures(path) or not parses(path)]
    for path in [*beside, *doubtful]:
        raise PartwiseError(f"{path}: if this holds labels, their format is not known. {advice}")


def _read_file(path: Path, images: Path | None) -> Dataset:
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(200).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
    if suffix == ".jsonl":
        rows = [parse_json(path, line) for _, line in numbered_lines(path)]
        return read_results(path, rows, images)
    if suffix in _SETTINGS:
        return yolo.read_settings(path, images)
    if start == b"<" or suffix == ".xml":
        root = parse_xml(path)
        read = {"dataset": read_imglab, "annotations": cvat.read_cvat}.get(root.tag)
        return read(path, root, images) if read else read_voc([path], images)
    if suffix == ".json" or (start in (b"{", b"[") and suffix not in _TABLES):
        return _read_json(path, images)
    require(
        suffix in ANNOTATION_SUFFIXES, f"{path}: not a file of labels in a format that is known."
    )
    if any(above.name.lower() == "imagesets" for above in path.absolute().parents):
        return read_voc_split(path, images)
    if table := open_table(path):
        is_own = table.is_of_one_picture
        return read_dot_tables([table], images) if is_own else read_table(table, images)
    if suffix in _TABLES:
        raise PartwiseError(why_no_table(path))
    if find_dota(path):
        return read_dota([path], images)
    return yolo.read_yolo(path, images)


def _read_json(path: Path, images: Path | None) -> Dataset:
    document = parse_json(path)
    if is_labelme(document):
        return read_labelme([path], images)
    if isinstance(document, list):
        return read_results(path, document, images)
    require(
        isinstance(document, dict) and "images" in document,
        f"{path}: not a COCO annotation file, which has images, annotations and categories.",
    )
    return read_coco(path, document, images)
