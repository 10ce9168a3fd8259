"""The manual's Python examples run, and its links lead somewhere."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {
    name: blocks
    for name, path in PAGES.items()
    if (blocks := re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, among_example_files):
    names = {}
    exec("\n".join(EXAMPLES[page]), names)
    assert "pw" in names


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run(path):
    cells, names = json.loads(path.read_bytes())["cells"], {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    assert len(names["found"]) > 0


def test_links_lead_to_files():
    links = [
        (path.parent / (target or path.name), anchor)
        for path in PAGES.values()
        for target, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)", path.read_text("utf-8")
        )
    ]
    assert len(links) > 10
    assert [link for link, _ in links if not link.exists()] == []
    for link, anchor in links:
        assert not anchor or f"# {anchor}\n".replace("-", " ") in link.read_text(
            "utf-8"
        ).lower().replace("-", " ")
