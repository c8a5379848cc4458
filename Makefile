# Everything lives in the checkout: uv in .tools, the locked environment in .venv.
# Any Python will do to install uv, which finds or fetches the one in .python-version for .venv.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

# loadscope keeps a module's tests, and a notebook's cells, on one worker, so each fixture and kernel starts once.
PYTEST := $(BIN)/pytest -q -n 2 --dist loadscope

# Without cached bytecode, every subprocess of a test would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-fast coverage lint docs lab

setup: .venv/.ready

demo: setup
	$(BIN)/flowkit demo --out reports/demo

test: setup
	$(PYTEST)

test-fast: setup
	$(PYTEST) -m "not slow"

coverage: setup
	$(PYTEST) --cov

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A full build, so that every link is resolved again. A broken link or anchor is a warning, and so fails it.
docs: setup
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir build/doctrees . build/site

lab: setup
	$(BIN)/jupyter lab notebooks

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv

.venv/.ready: pyproject.toml uv.lock .python-version | $(UV)
	$(UV) sync --frozen --all-extras
	touch $@
