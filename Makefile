PYTHON ?= python3
BIN := .venv/bin
NEWEST := .venv-newest

.PHONY: setup demo test test-newest lint

setup: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/lasvad demo

# Most tests are too small to gain from threads, so each of two processes takes one.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# A new environment each time. uv ignores pip's settings, so no local constraint holds a release back.
test-newest:
	rm -rf $(NEWEST)
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet uv
	$(NEWEST)/bin/uv pip install --quiet --python $(NEWEST) --no-config --upgrade --resolution highest --editable ".[dev]"
	$(NEWEST)/bin/pytest

# The four folders install under the name `lasvad`; the link shows them to mypy under that name.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typecheck && ln -sfn ../.. build/typecheck/lasvad
	$(BIN)/mypy -p lasvad.data -p lasvad.models -p lasvad.extract -p lasvad.pipeline
