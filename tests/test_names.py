"""Every public name is documented, and no name in the package means two things."""

import ast
import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest

import partwise as pw

PACKAGE = Path(pw.__file__).parent
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.name != "__init__.py"]


def public_methods(owner):
    """Inherited ones too, but not those of Python's own classes."""
    for name, method in inspect.getmembers(owner, inspect.isroutine):
        module = getattr(method, "__module__", None) or ""
        if not name.startswith("_") and module.startswith("partwise."):
            yield method


def sections_of(docstring):
    _, *pieces = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def parameters_of(target):
    if inspect.isclass(target) and (
        issubclass(target, BaseException) or getattr(target, "_is_protocol", False)
    ):
        return []
    return [name for name in inspect.signature(target).parameters if name != "self"]


def omissions(target):
    """What a docstring lacks. The fields of a result may be described as its attributes."""
    sections = sections_of(inspect.cleandoc(target.__doc__ or ""))
    entries = sections.get("Parameters", "") + sections.get("Attributes", "")
    headings = " ".join(re.findall(r"^\S[^:\n]*", entries, flags=re.MULTILINE))
    described = re.findall(r"\w+", headings)
    missing = [name for name in parameters_of(target) if name not in described]
    has_result = inspect.isroutine(target) and target.__annotations__["return"] is not None
    if has_result and not sections.keys() & {"Returns", "Yields"}:
        missing.append("Returns")
    if ">>>" not in sections.get("Examples", ""):
        missing.append("Examples")
    return missing


@pytest.mark.parametrize("name", pw.__all__)
def test_docstrings_give_parameters_result_and_example(name):
    exported = getattr(pw, name)
    targets = [exported, *public_methods(exported)] if inspect.isclass(exported) else [exported]
    assert {target.__qualname__: omissions(target) for target in targets if omissions(target)} == {}


def test_omissions_are_noticed():
    def area(width, height) -> float:
        """Multiply.

        Parameters
        ----------
        width : float
            Not the height.
        """

    assert omissions(area) == ["height", "Returns", "Examples"]


def repeated(named_paths):
    places = defaultdict(list)
    for name, path in named_paths:
        places[name].append(path.relative_to(PACKAGE).as_posix())
    return {name: paths for name, paths in places.items() if len(paths) > 1}


def test_no_two_modules_share_a_name():
    names = [(path.name, path) for path in MODULES]
    assert repeated(names) == {}


def test_no_two_classes_share_a_name():
    names = [
        (node.name.lstrip("_"), path)
        for path in MODULES
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    ]
    assert repeated(names) == {}
