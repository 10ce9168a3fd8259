PYTHON ?= python3
VENV ?= .venv
DATA ?= data
BIN := $(VENV)/bin

.PHONY: demo test lint oracle docs install-check lowest-check field counting matching accuracy speed classification faces weak structures scale wide labelling

demo: $(VENV)/.base
	$(BIN)/partwise demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadscope
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 --dist loadfile -m kernels

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With PyTorch installed, `make test` also checks the network and its gradients against it.
oracle: $(VENV)/.dev
	$(BIN)/pip install -q -e ".[torch]"

# The manual and the API reference, in site/. A broken link or docstring fails the build.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build

# Install the committed code as users do, from a wheel and from a git URL, and run it elsewhere.
install-check: $(VENV)/.dev
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/python -m build --wheel --outdir "$$scratch"; \
	$(PYTHON) -m venv "$$scratch/venv"; cd "$$scratch"; \
	venv/bin/pip install -q partwise-*.whl; \
	venv/bin/partwise demo; \
	venv/bin/pip install -q --force-reinstall --no-deps "git+file://$(CURDIR)"; \
	venv/bin/partwise detect partwise-demo/face.pw partwise-demo/portraits.jpg | grep -q '"face"'

# Run the demo, a video and the readers' tests on the lowest versions that pyproject.toml allows.
lowest-check:
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	grep -oE '"[a-z0-9-]+>=[0-9.]+"' pyproject.toml | tr -d '"' | sed 's/>=/==/' > "$$scratch/lowest.txt"; \
	$(PYTHON) -m venv "$$scratch/venv"; cd "$$scratch"; \
	venv/bin/pip install -q --no-compile -c lowest.txt "$(CURDIR)[video,heic]" pytest hypothesis; \
	venv/bin/partwise demo; \
	venv/bin/pytest -q $(addprefix "$(CURDIR)"/tests/,test_decode.py test_tiff.py test_video.py)

field counting matching accuracy speed classification faces weak structures scale wide labelling: $(VENV)/.rivals
	$(BIN)/python benchmarks/$@.py $(DATA)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install -q -e ".[dev,opencv]"
	touch $@

$(VENV)/.docs: $(VENV)/.base
	$(BIN)/pip install -q -e ".[docs]"
	touch $@

$(VENV)/.rivals: $(VENV)/.base
	$(BIN)/pip install -q -e ".[rivals]"
	touch $@
