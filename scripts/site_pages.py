"""MkDocs hooks for the pages that are not in docs/: the README, notebooks and API reference."""

import ast
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
# Each exported name goes under the first title that lists a package which holds it.
SECTIONS = {
    "Matching and proposals": ("methods.shapes", "methods.objectness", "search"),
    "Detectors": ("methods", "stages", "detect", "core.detections", "core.soft_mask"),
    "Measurements and tracks": ("quantify",),
    "Classification and retrieval": ("classify", "encode", "learn"),
    "Features": ("features",),
    "Evaluation and figures": ("evaluate", "report", "plot"),
    "Data and files": ("io", "imaging", "core.dataset"),
    "Errors": ("core", "network.pretrained"),
}


def exported_modules():
    """The module of each name in the package's stub."""
    stub = ast.parse((ROOT / "src/partwise/__init__.pyi").read_text("utf-8"))
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    return {alias.name: node.module for node in imports for alias in node.names}


def section_of(module):
    return next(title for title, packages in SECTIONS.items() if module.startswith(packages))


def on_config(config):
    pages = {title: [] for title in SECTIONS}
    for name, module in sorted(exported_modules().items()):
        pages[section_of(module)].append({name: f"reference/{name}.md"})
    config.nav.append({"API reference": [{title: pages[title]} for title in SECTIONS]})


def on_files(files, config):
    readme = (ROOT / "README.md").read_text("utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    for path in ROOT.glob("notebooks/*.ipynb"):
        files.append(File.generated(config, f"notebooks/{path.name}", abs_src_path=str(path)))
    for name, module in exported_modules().items():
        page = f"::: partwise.{module}.{name}"
        files.append(File.generated(config, f"reference/{name}.md", content=page))


def on_page_markdown(markdown, **_):
    return markdown.replace("](../notebooks/", "](notebooks/")
