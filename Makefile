PYTHON ?= python3
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEV := .venv/$(BIN)
DEMO := .venv-demo/$(BIN)
RADIOGRAPH := from pydicom.data import get_testdata_file as find; print(find('RG1_UNCR.dcm', download=False))

.PHONY: demo test lint benchmark

# The base package alone, without torch, on a real radiograph.
demo: .venv-demo/installed
	$(DEMO)/lunglens screen "$$($(DEMO)/python -c "$(RADIOGRAPH)")"

test: .venv/installed
	$(DEV)/python -m pytest

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

benchmark: .venv/installed
	$(DEV)/python -m pip install --quiet --editable ".[benchmark]"
	$(DEV)/python -m benchmarks

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	$(DEMO)/python -m pip install --quiet --editable . pydicom-data
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/python -m pip install --quiet --editable ".[train,serve,cluster,dev]"
	touch $@
