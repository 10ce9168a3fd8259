"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from PIL import Image
from scenes import scenes, write_coco

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {
    name: blocks
    for name, path in PAGES.items()
    if (blocks := re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch, training_set, two_flags):
    monkeypatch.chdir(tmp_path)
    write_coco(tmp_path, training_set, "train.json")
    write_coco(tmp_path, scenes(3, seed=1), "test.json")
    Image.fromarray(two_flags.image).save("photo.png")
    names = {}
    exec("\n".join(EXAMPLES[page]), names)
    assert "pw" in names


def test_links_lead_to_files():
    links = [
        path.parent / target
        for path in PAGES.values()
        for target in re.findall(r"\]\((?!https:)([^)#]+)", path.read_text("utf-8"))
    ]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []
