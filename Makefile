PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint

setup: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/lasvad demo

test: setup
	$(BIN)/pytest

# The four folders install under the name `lasvad`; the link shows them to mypy under that name.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typecheck && ln -sfn ../.. build/typecheck/lasvad
	$(BIN)/mypy -p lasvad.data -p lasvad.models -p lasvad.extract -p lasvad.pipeline
